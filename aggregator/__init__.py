"""The aggregator: `init` makes a federation's folder, `Federation` manages one, and `serve` runs it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aggregator.federation import Federation
    from aggregator.founding import init
    from aggregator.server import serve

__all__ = ["Federation", "init", "serve"]
_HOMES = {"Federation": "federation", "init": "founding", "serve": "server"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
