"""Runs a check in a network namespace of its own, from which no packet can leave the machine."""

import os
import sys
from pathlib import Path

from benchmarks.training.measure import LOOPBACK_ONLY, NO_TELEMETRY


def isolate() -> None:
    """Starts this program again inside a new namespace, unless it is already there."""
    if os.environ.get("FEDMRL_ISOLATED_FROM") in (None, _namespace()):
        environment = os.environ | NO_TELEMETRY | {"FEDMRL_ISOLATED_FROM": _namespace()}
        os.execvpe(LOOPBACK_ONLY[0], [*LOOPBACK_ONLY, sys.executable, *sys.orig_argv[1:]], environment)


def _namespace() -> str:
    return str(Path("/proc/self/ns/net").stat().st_ino)
