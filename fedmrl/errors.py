"""Errors whose message is meant for the user: each names the thing, the cause and the way out."""

from pydantic import ValidationError


class FedMRLError(Exception):
    """A failure that needs no traceback. The command prints it and exits with code 1."""


class InputError(FedMRLError):
    """The user's input is wrong and nothing was changed. The command exits with code 2."""


class BadUpdate(FedMRLError):
    """Weights from a peer cannot be used."""


class Diverged(FedMRLError):
    """Local training produced values that are not finite."""


def invalid(where: str, error: ValidationError) -> InputError:
    """One line for all that pydantic found wrong with the settings that came from `where`."""
    problems = [
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))
        for problem in error.errors()
    ]
    return InputError(f"{where}: {'; '.join(problems)}")
