"""Run named simulations, each resumable in a folder of its own. Then tabulate and plot all that the folder holds."""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from fedmrl.defences import Defences
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner
from fedmrl.recipes import recipe_for
from simulator import Settings, simulate
from simulator.clients import make_clients
from simulator.faults import FAULTS, assign_faults
from simulator.folder import RunFolder
from simulator.methods import method_for

BENCHMARK = {"data": "cifar100", "clients": 100, "participation": 0.1, "partition": "classes:10"}
RULES = ("bounded", "trimmed", "mean")
SHARE = 0.2
EPSILONS = (2, 8, 32)

# Under `edge`, fedavg trains the shared model to the same bits as fedmrl, and only single-small is compared.
RUNS: dict[str, dict[str, Any]] = {
    **{
        f"{rule}-{kind or 'clean'}": {"method": "fedavg", "averaging": rule, "faulty": kind and f"{kind}:{SHARE}"}
        for rule in RULES
        for kind in (None, *FAULTS)
    },
    **{f"epsilon-{epsilon}": {"defences": Defences(epsilon=epsilon)} for epsilon in EPSILONS},
    "standalone": {"method": "standalone"},
    "secure-clean": {"method": "fedavg", "defences": Defences(secure=True)},
    "secure-scale": {"method": "fedavg", "defences": Defences(secure=True), "faulty": f"scale:{SHARE}"},
}

Summaries = dict[str, dict[str, Any]]


def honest_accuracy(summary: dict[str, Any]) -> float:
    """Of the clients that are honest in a faulty run with this seed."""
    names = summary["client_names"]
    faulty = assign_faults(f"scale:{SHARE}", names, summary["settings"]["seed"])
    scores = zip(names, summary["client_accuracy_by_variant"], strict=True)
    return fmean(score["single-small"] for name, score in scores if name not in faulty)


def fine_tuned(run: Path) -> float:
    """The accuracy of FedAvg with fine-tuning, which would have trained the very same shared model as this run."""
    if not (kept := run / "fedavg-ft.json").exists():
        folder = RunFolder(run)
        clients, settings = make_clients(folder.settings().model_copy(update={"method": "fedavg-ft"}))
        snapshot, scores = folder.shared_model(folder.progress()).snapshot(settings.recipe), []
        hardware = Hardware.choose("cpu", settings.precision, threads=1)
        for name, client in clients.items():
            learner = Learner(
                name, client.data.task, settings.recipe, client.model, settings.seed, hardware, method_for(settings)
            )
            learner.settle(snapshot, client.data)
            scores.append(learner.evaluate(client.data.test)["single-small"])
        kept.write_text(json.dumps(fmean(scores)))
    return json.loads(kept.read_text())


def print_tables(done: Summaries) -> None:
    kinds = ("clean", *FAULTS)
    print("| honest clients' single-small |", " | ".join(kinds), "|")
    for rule in (*RULES, "secure"):
        found = (done.get(f"{rule}-{kind}") for kind in kinds)
        print(f"| {rule} |", " | ".join(f"{honest_accuracy(each):.1f}" if each else "" for each in found), "|")
    print("\n| run | accuracy | single-small | FedAvg with fine-tuning | noise multiplier | clip |")
    for name, summary in done.items():
        if spent := summary.get("privacy"):
            scores = (summary["accuracy"], summary["accuracy_by_variant"]["single-small"], summary["fine_tuned"])
            cells = [*(f"{score:.1f}" for score in scores), f"{spent['noise_multiplier']:.3f}", f"{spent['clip']:.3f}"]
            print(f"| {name} |", " | ".join(cells), "|")
        elif name == "standalone":
            print(f"| {name} | {summary['accuracy']:.1f} |")


def plot(done: Summaries, file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for key, label in [("accuracy", "FedMRL"), ("fine_tuned", "FedAvg with fine-tuning")]:
        found = {each: summary[key] for each in EPSILONS if (summary := done.get(f"epsilon-{each}"))}
        axes.plot(list(found), list(found.values()), "o-", label=label)
    for name, label, style in [("standalone", "Standalone", "--"), ("bounded-clean", "FedAvg with no privacy", ":")]:
        if name in done:
            axes.axhline(done[name]["accuracy"], color="grey", linestyle=style, label=label)
    axes.set(xscale="log", xlabel="ε (δ = 1e-5)", ylabel="Mean test accuracy, %", ylim=(0, 100))
    axes.set_xticks(EPSILONS, map(str, EPSILONS))
    axes.minorticks_off()
    axes.legend(frameon=False, ncols=2, loc="upper center")
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"names: all, {', '.join(RUNS)}")
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if unknown := set(options.names) - {"all", *RUNS}:
        parser.error(f"no such run: {', '.join(sorted(unknown))}")

    folders = {name: options.out / f"{name}-{options.rounds}-{options.seed}" for name in RUNS}
    for name in RUNS if "all" in options.names else options.names:
        run = dict(RUNS[name])
        recipe = recipe_for("edge", epochs=1, averaging=run.pop("averaging", None))
        settings = Settings(**BENCHMARK, **run, recipe=recipe, rounds=options.rounds, seed=options.seed)
        simulate(settings, folders[name], workers=options.workers)
    files = {name: folder / "summary.json" for name, folder in folders.items()}
    done = {name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}
    private = [name for name, summary in done.items() if "privacy" in summary]
    for name in private:
        done[name]["fine_tuned"] = fine_tuned(folders[name])
    print_tables(done)
    if private:
        plot(done, options.out / "privacy.png")


if __name__ == "__main__":
    main()
