"""The commands of a device's owner: client, profile and doctor."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from edge_client.options import DeviceOptions
from fedmrl.data.options import ReadOptions
from fedmrl.errors import invalid
from fedmrl_cli.data_options import DATA_HELP, reads_data
from fedmrl_cli.plain_text import print_table, printable

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DEVICE", help="The folder that holds all of this device's state.")]
Data = Annotated[str | None, typer.Option(help=DATA_HELP)]
Invite = Annotated[str | None, typer.Option(envvar="FEDMRL_INVITE", help="This device's line from `fedmrl invite`.")]


def _option(panel: str, text: str, default_of: str | None = None) -> Any:
    default = f"{DeviceOptions.model_fields[default_of].default}" if default_of else False
    return typer.Option(help=text, rich_help_panel=panel, show_default=default)


def _options(**given: Any) -> DeviceOptions:
    try:
        return DeviceOptions(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise invalid("options", error) from None


@app.command()
@reads_data
def client(
    folder: Folder,
    reading: ReadOptions,
    data: Data = None,
    invite: Invite = None,
    broker: Annotated[str | None, typer.Option(help="The broker's new URL, if it has moved.")] = None,
    model: Annotated[str | None, _option("Model", "A zoo name or FILE.py:FACTORY. By default, what fits.")] = None,
    round_seconds: Annotated[float | None, _option("Model", "Size for rounds this short.", "round_seconds")] = None,
    variant: Annotated[str | None, _option("Model", "The variant to export.", "variant")] = None,
    latency_ms: Annotated[float | None, _option("Model", "The most that the export may take for a sample.")] = None,
    alone: Annotated[bool | None, _option("Model", "At the end, also train alone and report the gain.")] = None,
    device: Annotated[str | None, _option("Limits", "auto, cpu, cuda, cuda:N or mps.", "device")] = None,
    precision: Annotated[str | None, _option("Limits", "auto, fp32 or bf16.", "precision")] = None,
    threads: Annotated[int | None, _option("Limits", "The most threads that compute. By default, one a core.")] = None,
    memory_mb: Annotated[int | None, _option("Limits", "The most memory to use. By default, what is free.")] = None,
    max_temperature: Annotated[float | None, _option("Limits", "Pause at this many °C.", "max_temperature")] = None,
    min_battery: Annotated[float | None, _option("Limits", "Pause below this percent.", "min_battery")] = None,
) -> None:
    """Take part in a federation until it ends, and leave DEVICE/NAME.onnx. Run it again to resume."""
    from edge_client.client import run_client

    options = _options(
        data=data,
        reading=reading,
        model=model,
        round_seconds=round_seconds,
        variant=variant,
        latency_ms=latency_ms,
        alone=alone,
        device=device,
        precision=precision,
        threads=threads,
        memory_mb=memory_mb,
        max_temperature=max_temperature,
        min_battery=min_battery,
    )
    print(run_client(folder, options, invite, broker))


@app.command()
def profile(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show the cores, memory and accelerator that a client would have here."""
    from edge_client.profile import read_profile

    found = read_profile()
    if as_json:
        print(json.dumps(asdict(found) | {"shared": found.coarse()}, indent=2))
        return
    rows = [
        ("system", f"{found.system} on {found.machine}"),
        ("cores", found.cores),
        ("memory", f"{found.free_mb:,} MB free of {found.memory_mb:,} MB"),
        ("accelerator", found.accelerator_name or {"cpu": "none"}.get(found.accelerator, found.accelerator)),
        ("temperature", "no sensor" if found.temperature is None else f"{found.temperature:.0f} °C"),
        ("power", "mains" if found.battery is None else f"battery at {found.battery:.0f}%"),
        ("operator sees", ", ".join(f"{name} {value}" for name, value in found.coarse().items())),
    ]
    print_table(rows, left=2)


@app.command()
@reads_data
def doctor(folder: Folder, reading: ReadOptions, data: Data = None, invite: Invite = None) -> None:
    """Test a device's data, disk, clock, broker, TLS and credentials. Spends no invitation. Exits 1 on any fault."""
    from edge_client.doctor import diagnose

    healthy = True
    for finding in diagnose(folder, _options(data=data, reading=reading), invite):
        print(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.check:<11}  {printable(finding.detail)}", flush=True)
        healthy &= finding.ok
    raise typer.Exit(0 if healthy else 1)
