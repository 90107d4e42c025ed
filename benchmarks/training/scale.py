"""How soon the first round starts, and the memory of 2,000 clients: `python -m benchmarks.training.scale`."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from edge_client.profile import memory_in_use
from simulator.folder import RunFolder


def anonymous_bytes(root: psutil.Process) -> int:
    """Over a process and all below it."""
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            total += memory_in_use(process)
    return total


def watch(*options: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedmrl_cli", "simulate", "--data", "cifar100", "--out", out, *options]
        started, first_round, peak = time.perf_counter(), None, 0
        run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while run.poll() is None:
            if first_round is None and any(RunFolder(Path(out)).scratch.glob("download-*")):
                first_round = time.perf_counter() - started
            peak = max(peak, anonymous_bytes(run))
            time.sleep(0.1)
        if run.returncode or first_round is None:
            raise SystemExit(f"failed: {' '.join(command)}")
        stored = [file.stat().st_size for file in Path(out, "weights").glob("client-*")]
        print(" ".join(options))
        print(f"  first round after {first_round:.1f} s, all done after {time.perf_counter() - started:.0f} s")
        print(f"  peak anonymous memory {peak / 2**30:.2f} GiB")
        print(f"  {len(stored)} clients' states in {sum(stored) / 1e9:.1f} GB of files")


if __name__ == "__main__":
    shared = ("--recipe", "paper", "--participation", "0.1")
    watch(*shared, "--clients", "100", "--partition", "classes:10", "--rounds", "1")
    watch(*shared, "--clients", "2000", "--partition", "iid", "--rounds", "10")
