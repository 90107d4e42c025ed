"""The aggregator: `init` makes a federation's folder, `Federation` manages one, and `serve` runs it."""

from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use

if TYPE_CHECKING:
    from aggregator.federation import Federation
    from aggregator.founding import init
    from aggregator.server import serve

__all__ = ["Federation", "init", "serve"]
__getattr__ = on_first_use(__name__, {"Federation": "federation", "init": "founding", "serve": "server"})
