"""Activity recognition, a client for each person's CSV file: python -m benchmarks.device.sensors FOLDER OUT [PART...]

The parts are `all` and `tenth`, which simulate and resume in OUT, and `live`.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.device.commands import federate, run
from fedmrl.data import ReadOptions, Samples, read_each, write_npz

READING = ReadOptions(label="activity", window=128, stride=64, time="time", group="recording")
ROLES = [word for name, value in READING.model_dump(exclude_defaults=True).items() for word in (f"--{name}", value)]
LIVE_PEOPLE, LIVE_ROUNDS = 4, 30


def simulate(label: str, out: Path, *data: object) -> None:
    for method in ("fedmrl", "standalone"):
        run("simulate", "--data", *data, "--partition", "files", "--method", method, "--out", out / f"{label}-{method}")
        summary = json.loads((out / f"{label}-{method}" / "summary.json").read_bytes())
        print(f"{label}, {method}: {summary['accuracy']:.1f}%, worst person {min(summary['client_accuracy']):.1f}%")


def whole(people: Path, out: Path) -> None:
    simulate("all", out, people, *ROLES)


def tenth(people: Path, out: Path) -> None:
    """Every tenth training and validation window of each class. The test windows are all kept, so scores compare."""

    def thinned(samples: Samples) -> Samples:
        return samples.subset(np.sort(np.argsort(samples.y, kind="stable")[::10]))

    (folder := out / "tenth").mkdir(parents=True, exist_ok=True)
    for name, data in read_each(people, READING).items():
        write_npz(replace(data, train=thinned(data.train), validation=thinned(data.validation)), folder / f"{name}.npz")
    simulate("tenth", out, folder)


def live(people: Path, out: Path) -> None:
    """Each model then labels the raw log of a person who took no part."""
    files = sorted(people.glob("*.csv*"))
    devices = {file.name.partition(".")[0]: ["--data", file, "--threads", 1] for file in files[:LIVE_PEOPLE]}
    stranger = pd.read_csv(files[-1])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        stranger.drop(columns=READING.label).to_csv(folder / "raw.csv", index=False)
        federate(folder, ["--like", files[0], *ROLES, "--rounds", LIVE_ROUNDS], devices)
        for name in devices:
            result = json.loads((folder / name / "result.json").read_bytes())
            predictions = json.loads(
                run("predict", folder / name / result["onnx"], folder / "raw.csv", "--json").output()[0]
            )
            rows = [int(found["name"].rpartition("-")[2]) - 2 for found in predictions]
            right = np.mean(stranger[READING.label][rows] == [found["class"] for found in predictions])
            print(
                f"live, {name}: {result['model']}, {result['variant']}, {result['accuracy']:.1f}% on its own test "
                f"windows, {100 * right:.1f}% on a stranger's {len(rows)}"
            )


if __name__ == "__main__":
    parts = {"all": whole, "tenth": tenth, "live": live}
    for part in sys.argv[3:] or parts:
        parts[part](Path(sys.argv[1]), Path(sys.argv[2]))
