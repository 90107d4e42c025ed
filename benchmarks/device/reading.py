"""Time and memory of `fedmrl check` on made-up data: python -m benchmarks.device.reading images|photos|csv [COUNT]"""

import io
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.device.commands import run

RNG = np.random.default_rng(0)


def timed(label: str, *arguments: object) -> None:
    command = run("check", *arguments)
    print(f"{label}: {command.seconds:.1f} s, {command.peak_mb:.0f} MB; {command.output()[0].splitlines()[0]}")


def images(folder: Path, count: int = 50_000) -> None:
    for number in range(count):
        (home := folder / str(number % 10)).mkdir(exist_ok=True)
        Image.fromarray(RNG.integers(0, 64, (32, 32, 3), np.uint8)).save(home / f"{number}.png", compress_level=1)
    timed("first read", folder)
    timed("next read", folder)


def photos(folder: Path, count: int = 2000) -> None:
    """Twelve megapixels with a camera's grain. Every file is a link to one picture, but each is decoded."""
    scene = Image.fromarray(RNG.integers(30, 220, (60, 80, 3), np.uint8)).resize((4032, 3024))
    grainy, content = np.asarray(scene) + RNG.integers(0, 16, (3024, 4032, 1), np.uint8), io.BytesIO()
    Image.fromarray(grainy).save(content, "JPEG", quality=88)
    (folder / "photo").write_bytes(content.getvalue())
    for some in (count // 10, count):
        for number in range(some):
            (home := folder / str(some) / str(number % 10)).mkdir(parents=True, exist_ok=True)
            (home / f"{number}.JPG").hardlink_to(folder / "photo")
        timed(f"{some:,} photos of {content.tell() / 1e6:.1f} MB", folder / str(some))


def csv(folder: Path, count: int = 5_000_000) -> None:
    rows = np.arange(count)
    frame = pd.DataFrame(RNG.normal(size=(count, 6)).round(3), columns=list("abcdef"))
    frame = frame.assign(
        recording=rows // 1000, time=rows % 1000 / 50, activity=np.take(["sit", "walk", "run"], rows // 1000 % 3)
    )
    frame.to_csv(folder / "log.csv", index=False)
    del frame
    roles = ["--label", "activity", "--time", "time"]
    timed("as windows", folder / "log.csv", *roles, "--group", "recording", "--window", 128)
    timed("as rows", folder / "log.csv", *roles, "--ignore", "recording")
    (folder / "german.csv").write_bytes((folder / "log.csv").read_bytes().translate(bytes.maketrans(b",.", b";,")))
    timed("as windows, with decimal commas", folder / "german.csv", *roles, "--group", "recording", "--window", 128)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as os.environ["FEDMRL_CACHE"]:
        {"images": images, "photos": photos, "csv": csv}[sys.argv[1]](Path(data), *map(int, sys.argv[2:]))
