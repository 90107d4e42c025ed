"""Real devices for the fault checks: each has a small share of the digits and its own private model."""

from pathlib import Path

import simulator
from benchmarks.fleet.rig import FEDMRL
from fedmrl.data import ReadOptions, read, read_each, write_npz
from fedmrl.data.samples import Dataset
from simulator.folder import RunFolder

MODELS = {"ann": "cnn-2", "bob": "cnn-5", "cy": "tiny"}


def share_out(folder: Path, shares: int = 12) -> dict[str, Dataset]:
    """Writes `folder/data/NAME.npz` for each device. The more `shares`, the less each one holds."""
    (folder / "data").mkdir()
    for name, share in zip(MODELS, simulator.partition(read("digits"), "dirichlet:0.5", shares, 0), strict=False):
        write_npz(share, folder / "data" / f"{name}.npz")
    return read_each(str(folder / "data"), ReadOptions())


def client(folder: Path, name: str, line: str) -> list[object]:
    """The command for one device, set to give the same bits as the simulator."""
    data = folder / "data" / f"{name}.npz"
    options = ["--model", MODELS[name], "--threads", 1, "--precision", "fp32", "--device", "cpu"]
    return [*FEDMRL, "client", folder / name, "--data", data, "--invite", line, *options]


def simulated(folder: Path, rounds: int, **settings: object) -> RunFolder:
    """The same federation in the simulator."""
    same = {"data": folder / "data", "partition": "files", "models": tuple(MODELS.values()), "precision": "fp32"}
    simulator.simulate(simulator.Settings(rounds=rounds, **same, **settings), folder / "run", device="cpu", workers=1)
    return RunFolder(folder / "run")
