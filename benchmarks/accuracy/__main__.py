"""Run named simulations, each resumable in a folder of its own, and print them as a table."""

import argparse
from pathlib import Path
from typing import Any

from fedmrl.recipes import VARIANTS, recipe_for
from simulator import Settings, simulate

BENCHMARK = {"data": "cifar100", "clients": 100, "participation": 0.1, "partition": "classes:10"}

RUNS: dict[str, dict[str, Any]] = {
    "edge": {},
    "paper": {"recipe": recipe_for("paper", epochs=2)},
    "paper-standalone": {"recipe": recipe_for("paper", epochs=2), "method": "standalone"},
    "standalone": {"method": "standalone"},
    "standalone-shared": {"method": "standalone", "models": ["shared"]},
    "fedavg": {"method": "fedavg"},
    "no-orthogonal-step": {"recipe": recipe_for("edge", orthogonal_step=0)},
    "no-server-momentum": {"recipe": recipe_for("edge", server_momentum=0)},
    "no-own-losses": {"recipe": recipe_for("edge", own_losses=False)},
    "no-prior": {"recipe": recipe_for("edge", prior=0)},
    "no-cooldown": {"recipe": recipe_for("edge", cooldown=0)},
    "no-distillation": {"recipe": recipe_for("edge", distil=0)},
    "no-compression": {"recipe": recipe_for("edge", upload_bits=32, download_bits=32)},
    "group-norm": {"recipe": recipe_for("edge", norm="group")},
    "one-faulty": {"faulty": "scale:0.01"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=RUNS)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print("| run | accuracy |", " | ".join(VARIANTS), "| traffic |", flush=True)
    for name in options.names:
        settings = Settings(**BENCHMARK | RUNS[name], rounds=options.rounds, seed=options.seed)
        summary = simulate(settings, options.out / f"{name}-{options.rounds}-{options.seed}")
        scores = [summary["accuracy"], *map(summary["accuracy_by_variant"].get, VARIANTS)]
        cells = " | ".join("" if score is None else f"{score:.1f}" for score in scores)
        print(f"| {name} | {cells} | {(summary['bytes_up'] + summary['bytes_down']) / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
