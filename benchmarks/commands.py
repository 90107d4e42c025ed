"""Time each command and the Python call behind it, on a small and a large input: python -m benchmarks.commands"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import aggregator
import export
import simulator
from benchmarks.device.commands import federate, run
from edge_client import load_device
from fedmrl.data import describe, read

Row = tuple[str, float, float | None]
"""What was timed, with the command's seconds and the call's."""


def clocked(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def write_photos(root: Path, photos: int) -> None:
    """JPEGs of 640 x 480 in seven classes. Bytes after a picture's end make each file a sample of its own."""
    rng, pictures = np.random.default_rng(0), []
    for label in range(7):
        (root / f"class-{label}").mkdir(parents=True)
        blotches = Image.fromarray(rng.integers(0, 256, (60, 80, 3), np.uint8))
        blotches.resize((640, 480)).save(content := io.BytesIO(), "JPEG")
        pictures.append(content.getvalue())
    for number in range(photos):
        (root / f"class-{number % 7}" / f"{number}.jpg").write_bytes(pictures[number % 7] + str(number).encode())


def operator(folder: Path, size: int) -> Iterator[Row]:
    fed, names = folder / "fed", [f"pi-{number}" for number in range(size)]
    classes = [f"class-{number}" for number in range(size // 10)]
    made = clocked(lambda: aggregator.init(folder / "twin", describe(None, classes)))
    yield "init, a tenth as many classes", run("init", fed, "--classes", ",".join(classes)).seconds, made
    with aggregator.Federation(folder / "twin") as twin:
        yield "invite", run("invite", fed, *names).seconds, clocked(lambda: twin.invite(names))
        yield "status", run("status", fed).seconds, clocked(lambda: (twin.status(), twin.devices()))
        yield "revoke", run("revoke", fed, "pi-1").seconds, clocked(lambda: twin.revoke("pi-1"))
        yield "pause", run("pause", fed).seconds, clocked(twin.pause)
        yield "resume", run("resume", fed).seconds, clocked(twin.resume)
        yield "extend", run("extend", fed, 5).seconds, clocked(lambda: twin.extend(5))
        yield "rollback", run("rollback", fed, 0).seconds, clocked(lambda: twin.roll_back(0))
        yield "add-class", run("add-class", fed, "new").seconds, clocked(lambda: twin.add_classes(["new"]))
        yield "backup", run("backup", fed, folder / "one").seconds, clocked(lambda: twin.back_up(folder / "other"))


def device(folder: Path, size: int) -> Iterator[Row]:
    photos, home, file = folder / "photos", folder / "pi", folder / "model.onnx"
    write_photos(photos, size)
    yield "profile", run("profile").seconds, None
    yield "check, first read", run("check", photos).seconds, clocked(lambda: read(photos, state=folder / "state"))
    options = {"pi": ["--data", photos, "--model", "cnn-5"]}
    [client] = federate(folder, ["--like", photos, "--rounds", 1, "--epochs", 1], options).values()
    yield "client with serve, one epoch", client.seconds, None
    yield "doctor, no broker", run("doctor", home, fails=True).seconds, None
    for flags in ([], ["--int8"]):
        call = clocked(lambda: export.export_model(*load_device(home), file, "mix-large", int8=bool(flags)))  # noqa: B023
        yield " ".join(["export", *flags]), run("export", home, "--variant=mix-large", *flags, "-o", file).seconds, call
    yield "predict", run("predict", file, photos).seconds, clocked(lambda: list(export.predict(file, [photos])))


def researcher(folder: Path, size: int) -> Iterator[Row]:
    settings = {"data": "cifar10", "clients": size // 10, "rounds": 2, "partition": "iid", "participation": 0.02}
    options = [f"--{key}={value}" for key, value in settings.items()]
    call = clocked(lambda: simulator.simulate(simulator.Settings(**settings), folder / "twin"))
    yield "simulate, a tenth as many clients", run("simulate", *options, "--out", folder / "run").seconds, call
    yield "report", run("report", folder / "run").seconds, clocked(lambda: simulator.report([folder / "twin"]))
    plan = ["all", "--dry-run", "--seeds", max(1, size // 300), "--out", folder / "paper"]
    yield "reproduce --dry-run, a 300th as many seeds", run("reproduce", *plan).seconds, None


PARTS = {part.__name__: part for part in (operator, device, researcher)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sizes", type=int, nargs=2, default=[300, 9000], help="devices or photos")
    options = parser.parse_args()
    print(f"--help: {run('--help').seconds:.2f} s. Seconds at sizes {options.sizes}: command, its growth, and call")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            sittings = (PARTS[name](Path(tempfile.mkdtemp(dir=scratch)), size) for size in options.sizes)
            for small, large in zip(*sittings, strict=True):
                calls = " | ".join("" if row[2] is None else f"{row[2]:.2f}" for row in (small, large))
                print(
                    f"| {small[0]} | {small[1]:.1f} | {large[1]:.1f} | {large[1] / small[1]:.1f} | {calls} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
