"""The `demo` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedmrl.data.options import ReadOptions
from fedmrl_cli.data_options import DATA_HELP, reads_data
from fedmrl_cli.plain_text import print_table

if TYPE_CHECKING:
    from aggregator.records import Status

app = typer.Typer()


@app.command()
@reads_data
def demo(
    reading: ReadOptions,
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "digits",
    clients: Annotated[int, typer.Option(min=1, max=32, help="How many devices. Each is a process.")] = 4,
    rounds: Annotated[int, typer.Option(min=1)] = 10,
    recipe: Annotated[str, typer.Option(help="edge or paper.")] = "edge",
    epochs: Annotated[int | None, typer.Option(help="Local epochs a round, instead of the recipe's.")] = None,
    alone: Annotated[bool, typer.Option(help="Also train each private model alone, to show the gain.")] = True,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: Annotated[Path, typer.Option(help="The folder for all that it makes.")] = Path("fedmrl-demo"),
) -> None:
    """Run a whole federation on this machine: aggregator, broker, and devices with unlike private models."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from fedmrl.recipes import recipe_for
    from fedmrl_cli.demo_run import DemoSettings, run_demo

    settings = DemoSettings(
        data=data, reading=reading, clients=clients, recipe=recipe_for(recipe, epochs=epochs), seed=seed
    )
    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Sharing out the data", total=rounds)

        def show(status: "Status") -> None:
            text = _in_words(status, alone)
            if not console.is_terminal and text != progress.tasks[bar].description:
                print(text, file=sys.stderr)
            progress.update(bar, completed=status.round, description=text)

        summary = run_demo(out, settings, rounds, alone, show)
    _print_results(summary, alone)


def _in_words(status: "Status", alone: bool) -> str:
    if status.round >= status.rounds:
        return "Exporting" + (", and training each private model alone to compare" if alone else "")
    if not status.round:
        return "Round 1" if status.current else "Starting the aggregator, the broker and the devices"
    score = "" if status.accuracy is None else f": validation accuracy {status.accuracy:.1f}%"
    return f"Round {status.round} of {status.rounds}{score}"


def _print_results(summary: dict[str, Any], alone: bool) -> None:
    rows = [["device", "model", "accuracy", *(["alone", "gain"] if alone else []), "bytes sent", "ONNX file"]]
    for device in summary["devices"]:
        together, apart = device["accuracy"], device["alone"]
        gain = "-" if None in (together, apart) else f"{together - apart:+.1f}"
        scores = [_percent(together), *([_percent(apart), gain] if alone else [])]
        rows.append([device["name"], device["model"], *scores, f"{device['bytes_up']:,}", device["onnx"]])
    print_table(rows, left=2)
    print(f"Mean accuracy on the devices' held-out data: {_percent(summary['accuracy'])}")


def _percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}%"
