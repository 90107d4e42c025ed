"""Methods by name, or from the user's own file."""

import hashlib
import inspect
import math
import runpy
from functools import cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedmrl.errors import InputError
from fedmrl.recipes import Recipe
from fedmrl.server import Server
from simulator.settings import Settings

if TYPE_CHECKING:
    from fedmrl.methods import Method


class Row(NamedTuple):
    title: str
    home: str


METHODS = {
    "standalone": Row("Standalone", "fedmrl.methods:Standalone"),
    "lg-fedavg": Row("LG-FedAvg", "simulator.baselines.lg_fedavg:LGFedAvg"),
    "fd": Row("FD", "simulator.baselines.fd:FD"),
    "fedproto": Row("FedProto", "simulator.baselines.fedproto:FedProto"),
    "fml": Row("FML", "simulator.baselines.fml:FML"),
    "fedkd": Row("FedKD", "simulator.baselines.fedkd:FedKD"),
    "fedapen": Row("FedAPEN", "simulator.baselines.fedapen:FedAPEN"),
    "fedgh": Row("FedGH", "simulator.baselines.fedgh:FedGH"),
    "fedtgp": Row("FedTGP", "simulator.baselines.fedtgp:FedTGP"),
    "fedavg": Row("FedAvg", "fedmrl.methods:FedAvg"),
    "fedavg-ft": Row("FedAvg + fine-tuning", "simulator.baselines.fedavg_ft:FineTunedFedAvg"),
    "fedmrl": Row("FedMRL", "fedmrl.methods:FedMRL"),
    "fedmrl-no-mrl": Row("FedMRL without MRL", "simulator.baselines.ablations:WithoutMRL"),
    "fedmrl-e": Row("FedMRL with MRL-E", "simulator.baselines.ablations:EfficientMRL"),
}

PLAIN = ("fedmrl", "standalone", "fedavg")
"""These have no options and the default server, so the process that leads their rounds need not load torch."""


def title(method: str) -> str:
    return METHODS[method].title if method in METHODS else method.rpartition(":")[2]


def with_method_spelled_out(settings: Settings) -> Settings:
    """With every option's value, and for a method from a file that file's full path and checksum."""
    method, checksum = settings.method, None
    file, _, name = method.rpartition(":")
    if file:
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"method {method}: there is no file {file}.")
        method, checksum = f"{path}:{name}", hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    elif method not in METHODS:
        raise InputError(f"'{method}' is not a method. Choose one of {', '.join(METHODS)}, or FILE.py:NAME.")

    defaults = {} if method in PLAIN else _load(method, checksum).defaults
    if unknown := sorted(settings.options.keys() - defaults.keys()):
        known = f"which has {', '.join(defaults)}" if defaults else "which has none"
        raise InputError(f"'{unknown[0]}' is not a setting of the recipe or of {title(method)}, {known}.")
    options = {key: float(settings.options.get(key, value)) for key, value in defaults.items()}
    return settings.model_copy(update={"method": method, "method_checksum": checksum, "options": options})


def method_for(settings: Settings) -> "partial[Method]":
    """What builds a client's method, from settings that are spelled out."""
    return partial(_load(settings.method, settings.method_checksum), options=settings.options)


def candidates(settings: Settings) -> list[dict[str, float]]:
    """Each combination of the options that the method wants tried, or none."""
    grid = {} if settings.method in PLAIN else _load(settings.method, settings.method_checksum).candidates
    return [dict(zip(grid, map(float, values), strict=True)) for values in product(*grid.values()) if values]


def server_for(settings: Settings) -> Server:
    kind = Server if settings.method in PLAIN else _load(settings.method, settings.method_checksum).server
    return kind(settings.recipe, settings.options, settings.seed, settings.rounds)


@cache
def _load(method: str, checksum: str | None) -> "type[Method]":
    """`checksum` keeps apart the versions of a file that is edited while this process lives."""
    if method in METHODS:
        module, _, name = METHODS[method].home.partition(":")
        return getattr(import_module(module), name)
    file, _, name = method.rpartition(":")
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise InputError(f"method {method}: the file raised {type(error).__name__}: {error}") from error
    if problem := _flaw(defined.get(name), name):
        raise InputError(f"method {method}: {problem}.")
    return defined[name]


def _flaw(kind: Any, name: str) -> str | None:
    from fedmrl.methods import Method

    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        return f"the file must define {name} as a subclass of fedmrl.methods.Method"
    if not (inspect.isclass(kind.server) and issubclass(kind.server, Server)):
        return f"{name}.server must be a subclass of fedmrl.methods.CustomServer"
    for each in (kind, kind.server):
        if missing := sorted(getattr(each, "__abstractmethods__", ())):
            return f"{each.__name__} must define {' and '.join(missing)}"
    for key, value in kind.defaults.items():
        if key in Recipe.model_fields:
            return f"its option '{key}' has the name of a recipe's setting, so --set could not reach it"
        if not _is_option(value):
            return f"its option '{key}' must be a number of at least 0"
    for key, values in kind.candidates.items():
        if key not in kind.defaults or not isinstance(values, list | tuple) or not all(map(_is_option, values)):
            return f"its candidates for '{key}' must be a list of numbers for an option in its defaults"
    return None


def _is_option(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf
