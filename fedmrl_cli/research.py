"""The researcher's commands."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from fedmrl.data.options import ReadOptions
from fedmrl.defences import Defences
from fedmrl.errors import InputError
from fedmrl.recipes import DEFAULT_RECIPE, Recipe, recipe_for
from fedmrl_cli.data_options import DATA_HELP, reads_data
from fedmrl_cli.defence_options import Averaging, Delta, Epsilon, PrivacyClip, Secure, SecureMinimum

app = typer.Typer()

METHOD_HELP = (
    "fedmrl, standalone, lg-fedavg, fd, fedproto, fml, fedkd, fedapen, fedgh, fedtgp, fedavg, fedavg-ft, "
    "fedmrl-no-mrl, fedmrl-e, or your own as FILE.py:NAME."
)
Device = Annotated[str, Option(help="auto, cpu, mps, cuda, or a list such as cuda:0,cuda:1.")]
Workers = Annotated[int | None, Option(help="Processes. One per core, or up to four per GPU, by default.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster.")]


@app.command()
@reads_data
def simulate(
    reading: ReadOptions,
    data: Annotated[str, Option(help=DATA_HELP)],
    out: Annotated[Path, Option(help="The folder that holds the run. The same command resumes it.")],
    method: Annotated[str, Option(help=METHOD_HELP)] = "fedmrl",
    recipe: Annotated[str, Option(help="edge, or paper for FedMRL as published.")] = DEFAULT_RECIPE,
    clients: Annotated[int | None, Option(help="Ten, or one for each file, by default.")] = None,
    participation: Annotated[float | None, Option(help="The share of clients in a round. Ten by default.")] = None,
    partition: Annotated[str, Option(help="classes:K, dirichlet:A, iid or files.")] = "dirichlet:0.5",
    rounds: int = 100,
    epochs: Annotated[int | None, Option(help="Local epochs in a round. The recipe's by default.")] = None,
    batch_size: int | None = None,
    lr: float | None = None,
    d1: Annotated[int | None, Option(help="The width of the shared model's features.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting of the recipe or the method.")
    ] = None,
    models: Annotated[str, Option(help="Private models, dealt to clients in turn: names or FILE.py:FACTORY.")] = "",
    dropout: Annotated[float, Option(help="The chance that a selected client fails to report.")] = 0.0,
    faulty: Annotated[
        str | None, Option(metavar="KIND:SHARE", help="Make some clients faulty: scale, sign-flip or label-flip.")
    ] = None,
    averaging: Averaging = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    privacy_clip: PrivacyClip = None,
    secure: Secure = False,
    secure_minimum: SecureMinimum = None,
    paper_metrics: Annotated[
        bool, Option("--paper-metrics", help="Also score every round the authors' way, and count FLOPs.")
    ] = False,
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, fp32 or bf16.")] = "auto",
    workers: Workers = None,
    ray: Ray = None,
    seed: int = 0,
) -> None:
    """Simulate a federation, and write summary.json and rounds.jsonl."""
    import simulator

    overrides = {"epochs": epochs, "batch_size": batch_size, "lr": lr, "d1": d1, "averaging": averaging}
    overrides |= dict(map(_change, changes or ()))
    options = {key: overrides.pop(key) for key in list(overrides) if key not in Recipe.model_fields}
    settings = simulator.Settings(
        data=data,
        reading=reading,
        method=method,
        options=options,
        recipe=recipe_for(recipe, **overrides),
        clients=clients,
        participation=participation,
        partition=partition,
        rounds=rounds,
        models=comma_list(models),
        precision=precision,
        seed=seed,
        dropout=dropout,
        faulty=faulty,
        defences=Defences.given(
            epsilon=epsilon, delta=delta, privacy_clip=privacy_clip, secure=secure, secure_minimum=secure_minimum
        ),
        paper_metrics=paper_metrics,
    )
    with _progress(rounds) as show:
        summary = simulator.simulate(settings, out, device=device, workers=workers, ray=ray, on_round=show)
    print(f"{'accuracy':<19}{_percent(summary['accuracy'])}")
    for variant, accuracy in summary["accuracy_by_variant"].items():
        print(f"{variant:<19}{_percent(accuracy)}")
    if authors := summary["authors_accuracy"]:
        print(f"{'best round':<19}{_percent(authors['best'])} in round {authors['best_round']}, the authors' way")
        print(f"{'last ten rounds':<19}{_percent(authors['last_ten'])}")
        print(f"{'arithmetic':<19}{summary['flops'] / 1e12:,.3f} TFLOPs")
    if spent := summary.get("privacy"):
        print(f"{'privacy':<19}epsilon {spent['epsilon']:.3g} at delta {spent['delta']:g}")
    print(f"{'traffic':<19}{summary['bytes_up'] / 1e6:,.1f} MB up, {summary['bytes_down'] / 1e6:,.1f} MB down")
    print(f"{'speed':<19}{summary['samples_per_second']:,.0f} samples a second")
    print(f"{'summary':<19}{out / 'summary.json'}")


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _change(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write it as KEY=VALUE, such as weight_decay=0.001.")
    return key.strip().replace("-", "_"), int(value) if value.isdecimal() else value


def _percent(accuracy: float | None) -> str:
    return "no test samples" if accuracy is None else f"{accuracy:.2f}%"


@contextmanager
def _progress(rounds: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A bar on a terminal. Elsewhere, such as in a log file, a line whenever there is a new accuracy."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("round"),
        MofNCompleteColumn(),
        BarColumn(),
        TimeRemainingColumn(),
        "left",
        "{task.description}",
    )
    with Progress(
        *columns,
        console=console,
        refresh_per_second=2,
        speed_estimate_period=math.inf,  # a period shorter than a round gives no estimate
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=rounds, start=False)

        def show(line: dict[str, Any]) -> None:
            if not bar.tasks[0].started:  # rounds from before a resume must not count as speed
                bar.reset(task, completed=line["round"])
            bar.update(task, completed=line["round"])
            if line["validation_accuracy"] is not None:
                latest = f"validation accuracy {_percent(line['validation_accuracy'])}"
                bar.update(task, description=latest)
                if bar.disable:
                    seconds = bar.tasks[0].time_remaining
                    left = "" if seconds is None else f"{seconds:.0f} s left, "
                    print(f"round {line['round']}/{rounds}, {left}{latest}", file=sys.stderr)

        yield show
