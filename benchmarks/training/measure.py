"""One system on one piece of work, in a fresh process. Flower and Ray see no network but loopback."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module

from benchmarks.training.work import Timing, Work

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
NO_TELEMETRY = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}

_MARK = "timing: "


def measure(system: str, work: Work, **options: int | str) -> Timing:
    """`system` is the module beside this one whose `measure` does the work."""
    command = [sys.executable, "-m", __spec__.name, json.dumps([system, asdict(work), options])]
    isolated = LOOPBACK_ONLY if system == "flower" else []
    done = subprocess.run([*isolated, *command], env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
    for line in done.stdout.splitlines():
        if line.startswith(_MARK):
            return Timing(**json.loads(line.removeprefix(_MARK)))
    raise SystemExit(f"{system} failed:\n{done.stderr[-4000:]}")


if __name__ == "__main__":
    system, work, options = json.loads(sys.argv[1])
    timing = import_module(f"{__package__}.{system}").measure(Work(**work), **options)
    print(_MARK + json.dumps(asdict(timing)))
