"""A live round's time and bytes with and without secure aggregation, over the embedded broker with TLS.

Each device is a real `fedmrl client` with a hundredth of CIFAR-100. With --light they skip training.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean, median

import numpy as np

import aggregator
import simulator
from benchmarks.fleet.rig import FEDMRL, Rig, on_loopback, wait_for
from fedmrl.data import read, write_npz
from fedmrl.data.samples import Dataset

WARM_UP = 2


def measure(shares: list[Dataset], rounds: int, secure: bool, light: bool) -> float:
    """The median seconds from one round's close to the next."""
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
        settings = on_loopback() | {"rounds": 1000, "min_clients": len(shares), "secure": secure}
        federation = aggregator.init(rig.folder / "fed", shares[0].task, **settings)
        lines = federation.invite([f"d{number}" for number in range(len(shares))])
        rig.serve(federation)
        for number, (name, line) in enumerate(lines.items()):
            if light:
                rig.start_crowd(name, [line])
                continue
            write_npz(shares[number], data := rig.folder / f"{name}.npz")
            options = ["--model", f"cnn-{number % 5 + 1}", "--threads", 1, "--invite", line]
            rig.start(name, *FEDMRL, "client", rig.folder / name, "--data", data, *options)
        wait_for(lambda: len(federation.history()) >= WARM_UP + rounds, 900, pause=0.5)
        history = federation.history()[WARM_UP - 1 : WARM_UP + rounds]
    assert {done.updates for done in history} == {len(shares)}
    times = np.diff([done.closed_at for done in history])
    up, down = (fmean(getattr(done, way) for done in history) / len(shares) for way in ("bytes_up", "bytes_down"))
    print(
        f"{'secure' if secure else 'plain'}: {median(times):.2f} s a round ({times.min():.2f} to {times.max():.2f}); "
        f"for each device {up / 1e3:,.1f} kB up and {down / 1e3:,.1f} kB down"
    )
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--light", action="store_true")
    options = parser.parse_args()
    shares = simulator.partition(read("cifar100"), "classes:10", 100, 0)[: options.devices]
    plain, secure = (measure(shares, options.rounds, each, options.light) for each in (False, True))
    print(f"secure aggregation adds {secure - plain:.2f} s, or {100 * (secure / plain - 1):.1f}%")


if __name__ == "__main__":
    main()
