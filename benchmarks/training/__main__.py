"""Print how many samples a second each system trains, and the ratios: `make benchmark`."""

import argparse
import os
import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.training.measure import measure
from benchmarks.training.work import PARTICIPATION, Timing, Work
from fedmrl.hardware import Hardware

OTHER_SHAPES = {
    "batch 10": {"batch_size": 10},
    "batch 512": {"batch_size": 512},
    "10 clients": {"clients": 10},
    "500 clients": {"clients": 500},
    "Dirichlet 0.1": {"partition": "dirichlet:0.1"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100", help="any data of 32x32 colour images")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--samples", type=int, default=120_000, help="timed for each system; a third in other shapes")
    parser.add_argument("--main-only", action="store_true", help="skip the other shapes")
    options = parser.parse_args()

    cores, precision = len(os.sched_getaffinity(0)), Hardware.choose(options.device).precision
    print(f"{_processor(options.device)}, {cores} cores; ours trains in {precision}")
    print(f"Python {platform.python_version()},", ", ".join(f"{n} {version(n)}" for n in ("torch", "flwr", "ray")))
    workers = cores if options.device == "cpu" else torch.cuda.device_count()

    usual = Work(data=options.data, samples=options.samples, device=options.device)
    actors = _best_actors(replace(usual, samples=usual.samples // 6), cores)

    for epochs in options.epochs:
        work = replace(usual, epochs=epochs)
        print(f"\n{epochs} epochs a round: samples a second, last loss, and how many times as fast ours is", flush=True)
        # A shared machine drifts, so ours is timed both before and after Flower.
        before = measure("ours", work, workers=workers, precision=precision)
        flower = measure("flower", work, workers=actors)
        ours = Timing.pooled([before, measure("ours", work, workers=workers, precision=precision)])
        _row(f"ours, {workers} workers", ours)
        _row(f"Flower, {actors} actors", flower, ours)
        _row(f"plain PyTorch, {cores} processes", measure("plain", work, workers=cores), ours)
        _row("ours, 1 worker", measure("ours", work, workers=1, precision=precision), ours)
        exact = measure("ours", work, workers=workers, precision="fp32")
        _row("ours held to fp32", exact, ours)
        _row("Flower against ours held to fp32", flower, exact)
        for name, changes in {} if options.main_only else OTHER_SHAPES.items():
            other = replace(work, samples=work.samples // 3, **changes)
            ours = measure("ours", other, workers=workers, precision=precision)
            busy = min(actors, round(other.clients * PARTICIPATION))  # idle actors' cores go to the others as threads
            _row(f"{name}: Flower", measure("flower", other, workers=busy), ours)


def _best_actors(work: Work, cores: int) -> int:
    speeds = {count: measure("flower", work, workers=count).speed for count in {max(1, cores // 2), cores, cores + 1}}
    print("\nFlower by its number of actors:", ", ".join(f"{n}: {speed:,.0f}" for n, speed in sorted(speeds.items())))
    return max(speeds, key=speeds.__getitem__)


def _row(name: str, timing: Timing, ours: Timing | None = None) -> None:
    ratio = f"{ours.speed / timing.speed:7.2f}x" if ours else ""
    print(f"  {name:<34}{timing.speed:8,.0f}{timing.loss:7.2f}{ratio}", flush=True)


def _processor(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


if __name__ == "__main__":
    main()
