"""The `fedmrl` command. Each module of commands imports its package only when a command runs, so help is instant."""

import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedmrl.errors import FedMRLError, InputError
from fedmrl_cli import demo, device, operator, paper, research, shipping

app = typer.Typer(
    help="Federated learning for unlike edge devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (demo, operator, device, shipping, research, paper):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedmrl {version('fedmrl')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("fedmrl", "aggregator", "edge_client", "export", "simulator", "fedmrl_cli"):
        logging.getLogger(package).setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's stop is as tidy as Ctrl-C
    try:
        app()
    except FedMRLError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
