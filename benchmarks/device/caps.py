"""One live device under a memory cap and one thread: python -m benchmarks.device.caps DATA MB [CLIENT OPTION...]"""

import sys
import tempfile
from pathlib import Path

from benchmarks.device.commands import federate

if __name__ == "__main__":
    data, cap, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        limits = ["--data", data, "--memory-mb", cap, "--threads", 1, *options]
        device = federate(Path(folder), ["--like", data, "--rounds", 3], {"capped": limits})["capped"]
    print(device.output()[1], file=sys.stderr)
    print(f"cap {cap} MB: peak {device.peak_mb:.0f} MB anonymous, {device.peak_cores:.2f} cores in the busiest second")
