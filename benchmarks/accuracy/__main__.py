"""Run named simulations, each resumable in a folder of its own, and print them as a table."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.accuracy.runs import PRETRAINED, RUNS, settings_for
from fedmrl.recipes import VARIANTS
from simulator import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=RUNS)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", help="in place of cifar100")
    parser.add_argument("--clients", type=int, help="in place of 100; ten train in a round")
    parser.add_argument("--partition", help="in place of classes:10")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    cell = {key: value for key in ("data", "clients", "partition") if (value := getattr(options, key))}

    print("| run | accuracy |", " | ".join(VARIANTS), "| traffic |", flush=True)
    for name in options.names:
        settings = settings_for(name, options.epochs, rounds=options.rounds, seed=options.seed, **cell)
        folder = "-".join(map(str, [name, *cell.values(), f"{options.rounds}x{options.epochs}", options.seed]))
        summary = simulate(settings, options.out / folder.replace("/", "_"), workers=options.workers)
        traffic = f"{(summary['bytes_up'] + summary['bytes_down']) / 1e9:.2f} GB"
        _row(name, summary, slice(None), traffic)
        if PRETRAINED in settings.models:
            _row("its ResNet clients", summary, slice(settings.models.index(PRETRAINED), None, len(settings.models)))


def _row(name: str, summary: dict[str, Any], clients: slice, traffic: str = "") -> None:
    scores = summary["client_accuracy_by_variant"][clients]
    columns = [summary["client_accuracy"][clients], *([each.get(variant) for each in scores] for variant in VARIANTS)]
    known = [[score for score in column if score is not None] for column in columns]
    cells = " | ".join(f"{fmean(column):.2f}" if column else "" for column in known)
    print(f"| {name} | {cells} | {traffic} |", flush=True)


if __name__ == "__main__":
    main()
