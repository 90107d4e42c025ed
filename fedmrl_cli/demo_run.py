"""The demo's federation: the real aggregator, broker and devices, each a process, on one data set shared out."""

import json
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

import aggregator
from aggregator.records import DeviceState, Status
from edge_client.device_folder import RESULT_FILE
from edge_client.profile import cores
from fedmrl.data import locate, read, write_npz
from fedmrl.data.options import ReadOptions
from fedmrl.errors import InputError
from fedmrl.files import hold_folder, make_folder, write_atomic
from fedmrl.models.catalog import models_for
from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec
from fedmrl_cli.children import Children, free_ports
from simulator import partition
from simulator.summary import write_summary

PARTITION = "dirichlet:0.5"
_IMAGE_MODELS = ("tiny", "cnn-5", "cnn-3", "cnn-1", "cnn-4", "cnn-2")


class DemoSettings(BaseModel):
    """All that a rerun in the same folder must repeat."""

    model_config = ConfigDict(frozen=True)

    data: str
    reading: ReadOptions
    clients: int
    recipe: Recipe
    seed: int

    @property
    def names(self) -> list[str]:
        return [f"device-{number}" for number in range(1, self.clients + 1)]


def run_demo(
    out: Path, settings: DemoSettings, rounds: int, alone: bool, show: Callable[[Status], None]
) -> dict[str, Any]:
    """Returns the summary, whose `devices` has each device's result."""
    settings = settings.model_copy(update={"data": locate(settings.data)})
    _check_folder(out, settings)
    data = read(settings.data, None, settings.reading)
    shares = partition(data, PARTITION, settings.clients, settings.seed)
    if not all(len(share.train) for share in shares):
        raise InputError(f"{settings.data}: is too small to give each of {settings.clients} devices a share.")
    make_folder(out / "data")
    recipe = settings.recipe
    with hold_folder(out):
        write_atomic(out / "demo.json", settings.model_dump_json(indent=2))
        for name, share in zip(settings.names, shares, strict=True):
            write_npz(share, out / "data" / f"{name}.npz")
        fixed: dict[str, Any] = {
            "recipe": recipe.name,
            "epochs": recipe.epochs,
            "batch_size": recipe.batch_size,
            "seed": settings.seed,
        }
        with aggregator.init(out / "federation", data.task, **fixed) as federation:
            port, http_port = free_ports(2)
            federation.change(
                rounds=rounds, min_clients=settings.clients, deadline=3600, port=port, http_port=http_port
            )
            _run_processes(out, federation, dict(zip(settings.names, _models(data.task), strict=False)), alone, show)
            return _summarise(out, federation, settings)


def _check_folder(out: Path, settings: DemoSettings) -> None:
    if (out / "demo.json").is_file():
        was, now = json.loads((out / "demo.json").read_text()), settings.model_dump(mode="json")
        if differing := [key for key in now if was.get(key) != now[key]]:
            raise InputError(
                f"{out}: holds a demo with another {' and '.join(differing)}. Delete it, or name another --out."
            )
    elif out.exists() and (out.is_file() or {entry.name for entry in out.iterdir()} - {"data", ".lock"}):
        raise InputError(f"{out}: already holds something else. Name a new or an empty folder as --out.")


def _models(task: TaskSpec) -> "cycle[str]":
    return cycle(_IMAGE_MODELS if task.kind == "image" else models_for(task))


def _run_processes(
    out: Path, federation: aggregator.Federation, models: dict[str, str], alone: bool, show: Callable[[Status], None]
) -> None:
    invitations = federation.invite(list(models), replace=True)
    with Children(out / "logs") as children:
        children.start("aggregator", "serve", federation.folder)
        for name, model in models.items():
            children.start(
                name,
                *("client", out / name, "--data", out / "data" / f"{name}.npz", "--model", model),
                *("--threads", max(1, cores() // len(models)), "--alone" if alone else "--no-alone"),
                FEDMRL_INVITE=invitations[name],
            )
        while children.running() - {"aggregator"}:
            show(federation.status())
            for device in federation.devices():
                if device.state == DeviceState.FAILED:
                    raise children.failure(device.name)
            time.sleep(0.25)
        while federation.status().states.keys() - {DeviceState.FINISHED, DeviceState.OFFLINE} and children.running():
            time.sleep(0.1)
        show(federation.status())


def _summarise(out: Path, federation: aggregator.Federation, settings: DemoSettings) -> dict[str, Any]:
    history, sent = federation.history(), {device.name: device.bytes_up for device in federation.devices()}
    devices = []
    for name in settings.names:
        result = json.loads((out / name / RESULT_FILE).read_text())
        file = (out / name / result["onnx"]).replace(out / result["onnx"])
        devices.append(result | {"name": name, "bytes_up": sent[name], "onnx": str(file)})
    write_atomic(out / "rounds.jsonl", "".join(f"{record.model_dump_json()}\n" for record in history))
    return write_summary(
        out / "summary.json",
        test_scores=[device["accuracy_by_variant"] for device in devices],
        variants=[device["variant"] for device in devices],
        bytes_up=sum(record.bytes_up for record in history),
        bytes_down=sum(record.bytes_down for record in history),
        samples=sum(record.samples or 0 for record in history) * settings.recipe.epochs,
        seconds=sum(record.seconds for record in history),
        settings=settings.model_dump(mode="json") | {"rounds": len(history), "partition": PARTITION},
        devices=devices,
    )
