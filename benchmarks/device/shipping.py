"""CNN-1's mix-large at batch 1, on one thread: python -m benchmarks.device.shipping [--recipe paper]"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.device.commands import run
from export import OnnxModel, export_model
from fedmrl.recipes import DEFAULT_RECIPE
from simulator import load_client

TURNS, CALLS = 9, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default=DEFAULT_RECIPE)
    parser.add_argument("--run", type=Path, help="keep the trained model here, and reuse it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        out = arguments.run or folder / "run"
        federation = ["--data", "cifar10", "--clients", 2, "--partition", "iid", "--rounds", 2, "--models", "cnn-1"]
        run("simulate", *federation, "--recipe", arguments.recipe, "--epochs", 1, "--out", out)
        learner, data = load_client(out, "0")
        torch.set_num_threads(1)
        files = {
            name: export_model(learner, data, folder / f"{name}.onnx", "mix-large", int8=name == "int8")
            for name in ("fp32", "int8")
        }
        x, predictor = data.test.inputs(slice(1)), learner.predictor("mix-large")
        runners = {name: (OnnxModel(built.content, threads=1).logits, x) for name, built in files.items()}
        times: dict[str, list[float]] = {name: [] for name in ("torch", *files)}
        with torch.inference_mode():
            for _ in range(TURNS):
                for name, (function, batch) in ({"torch": (predictor, torch.from_numpy(x))} | runners).items():
                    start = time.perf_counter()
                    for _ in range(CALLS):
                        function(batch)
                    times[name].append((time.perf_counter() - start) / CALLS)
        eager = statistics.median(times["torch"])
        print(f"eager torch: {1000 * eager:.3f} ms")
        for name, built in files.items():
            seconds = statistics.median(times[name])
            print(
                f"{name}: {1000 * seconds:.3f} ms, {eager / seconds:.2f}x torch; {built.size / 1e6:.2f} MB, "
                f"{files['fp32'].size / built.size:.2f}x smaller; {built.test:.2f}% on {len(data.test):,} test images"
            )
        Image.fromarray(np.asarray(x[0])).resize((4032, 3024)).save(folder / "photo.jpg")
        shell = statistics.median(run("predict", folder / "fp32.onnx", folder / "photo.jpg").seconds for _ in range(5))
        print(f"fedmrl predict on a 12-megapixel photo: {shell:.2f} s")


if __name__ == "__main__":
    main()
