"""Small learnable data in the forms that users keep."""

import numpy as np
from PIL import Image

from fedmrl.data import ReadOptions

COLOURS = {"cat": (200, 40, 40), "dog": (40, 200, 40), "fox": (40, 40, 200)}
STREAM = ReadOptions(label="activity", window=16, stride=8, time="time", group="recording")


def photo_folder(root, classes=("cat", "dog"), numbers=range(14), size=(40, 30)):
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            noise = np.random.default_rng([number, *name.encode()]).integers(-30, 30, (size[1], size[0], 3))
            pixels = COLOURS.get(name.lower(), (128, 128, 128)) + noise
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root


def sensor_rows(recordings=14, length=64, seed=0):
    """A header and rows. Pressure is in pascals, so nothing works without normalisation."""
    rng = np.random.default_rng(seed)
    rows = [["recording", "time", "tilt", "pressure", "activity"]]
    for recording in range(recordings):
        moving = recording % 2
        for step in range(length):
            tilt = moving * np.sin(step) + rng.normal(0, 0.1)
            pressure = 101325 + 30 * moving + rng.normal(0, 5)
            rows.append([recording, f"{step * 0.02:.2f}", f"{tilt:.3f}", f"{pressure:.1f}", ("rest", "walk")[moving]])
    return rows


def write_csv(path, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


def contents(dataset):
    """Each split as a set of (sample, class name)."""
    return {
        split: {(x.tobytes(), dataset.task.classes[y]) for x, y in zip(samples.inputs(), samples.y, strict=True)}
        for split, samples in dataset.splits.items()
    }
