"""The commands from data to a shipped model: check, export and predict."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmrl.data.options import ReadOptions
from fedmrl.errors import InputError
from fedmrl_cli.data_options import DATA_HELP, reads_data
from fedmrl_cli.plain_text import print_table, printable

if TYPE_CHECKING:
    from export.variants import Built
    from fedmrl.data.samples import Dataset
    from fedmrl.learner import Learner

app = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
@reads_data
def check(data: Annotated[str, typer.Argument(help=DATA_HELP)], reading: ReadOptions, as_json: AsJson = False) -> None:
    """Show what is read from DATA: classes, counts, shape, and which files are skipped and why."""
    from fedmrl.data import read, report

    dataset = read(data, None, reading)
    found = report(dataset)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    task = dataset.task
    print(f"{sum(found['samples'].values()):,} {task.in_words()} in {len(task.classes):,} classes")
    if task.columns:
        print(printable(f"columns: {', '.join(task.columns)}"))
    counts = [*found["classes"].items(), ("(all)", found["samples"])]
    print_table([("class", *found["samples"]), *((name, *row.values()) for name, row in counts)])
    for file, reason in dataset.skipped:
        print(printable(f"skipped {file}: {reason}"))


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DEVICE", help="A device's folder, or a simulation's.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .onnx file to write.")] = None,
    variant: Annotated[str, typer.Option(help="auto, mix-large, mix-small, single-large or single-small.")] = "auto",
    int8: Annotated[bool, typer.Option("--int8", help="Quantise, calibrating on the device's data.")] = False,
    latency_ms: Annotated[float | None, typer.Option(min=0, help="The most that one sample may take here.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Print each variant's accuracy, size and time.")] = False,
    client: Annotated[str | None, typer.Option(help="For a simulation: the client to export.")] = None,
) -> None:
    """Write a trained model as one ONNX file, checked against torch."""
    if output is None and not compare:
        raise InputError("Name the file to write with -o FILE.onnx, or look first with --compare.")
    learner, data, own_bound = _load(folder, client)
    import export

    if compare:
        _print_files(export.compare(learner, data, int8=int8))
    if output:
        bound = own_bound if latency_ms is None and variant == "auto" else latency_ms
        built = export.export_model(learner, data, output, variant, int8=int8, latency_ms=bound)
        if not compare:
            _print_files([built])
        print(f"Wrote {built.variant} to {output}")
        if plain := built.fp32:
            changes = [f"{plain.size / built.size:.2f}x smaller", f"{plain.latency_ms / built.latency_ms:.2f}x as fast"]
            if plain.test is not None and built.test is not None:
                changes.append(f"{built.test - plain.test:+.1f} points on {len(data.test):,} test samples")
            print(f"int8 against fp32: {', '.join(changes)}")


def _load(folder: Path, client: str | None) -> "tuple[Learner, Dataset, float | None]":
    """A client, and the latency bound that it joined with."""
    from simulator import is_run, load_client

    if is_run(folder):
        if client is None:
            raise InputError(f"{folder}: is a simulation. Say which client to export with --client.")
        return *load_client(folder, client), None
    if client is not None:
        raise InputError(f"{folder}: is not a simulation's folder, which --client is for.")
    from edge_client.device_folder import trained_settings

    settings = trained_settings(folder)
    from edge_client import load_device

    return *load_device(folder), settings.options.latency_ms


def _print_files(files: "list[Built]") -> None:
    rows = [("variant", "precision", "validation %", "test %", "kB", "ms a sample")]
    for built in (each for file in files for each in (file.fp32, file) if each):
        validation, test = ("-" if score is None else f"{score:.1f}" for score in (built.validation, built.test))
        rows.append(
            (built.variant, built.precision, validation, test, f"{built.size // 1000:,}", f"{built.latency_ms:.3f}")
        )
    print_table(rows, left=2)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="A file from `fedmrl export`.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, CSV files, or folders of them.")],
    as_json: AsJson = False,
    time: Annotated[str | None, typer.Option(help="CSV: the time column, if it is not named as in training.")] = None,
    group: Annotated[str | None, typer.Option(help="CSV: the recording column, likewise.")] = None,
) -> None:
    """Print a line for each image, row or window: its name, class and confidence, between tabs."""
    import export

    predictions = export.predict(model, inputs, time=time, group=group)
    if as_json:
        found = ({"name": p.name, "class": p.label, "confidence": round(p.confidence, 4)} for p in predictions)
        print("[\n" + ",\n".join(map(json.dumps, found)) + "\n]")
        return
    for prediction in predictions:
        print(f"{printable(prediction.name)}\t{prediction.label}\t{prediction.confidence:.4f}")
