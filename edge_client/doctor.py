"""Tests all that a device needs, changes nothing that it has learnt, and says how to fix each fault."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from edge_client.device_folder import DATA_FOLDER, LEARNER_FILE, Settings, load_settings, resolve_options
from edge_client.options import DeviceOptions
from edge_client.probe import Finding, probe
from edge_client.profile import MB
from fedmrl.data.sources import read
from fedmrl.errors import FedMRLError

SPARE_DISK = 200 * MB
"""Enough for the zoo's largest model, its ONNX file, and the draft that replaces each."""


def diagnose(folder: Path, options: DeviceOptions, invitation: str | None = None) -> Iterator[Finding]:
    """Before a device has joined, `options` must name its data, and `invitation` is tried without being spent."""
    settings = load_settings(folder)
    yield _data(folder, options, settings)
    yield _disk(folder)
    yield from probe(folder, invitation)


def _data(folder: Path, given: DeviceOptions, settings: Settings | None) -> Finding:
    try:
        options = resolve_options(folder, given)
        task, state = (settings.task, folder / DATA_FOLDER) if settings else (None, None)
        data = read(str(options.data), task, options.reading, state=state)
    except FedMRLError as error:
        return Finding("data", False, str(error))
    detail = f"{data.task.in_words()}: " + ", ".join(f"{len(part):,} {name}" for name, part in data.splits.items())
    if data.skipped:
        detail += f". {len(data.skipped):,} files are skipped, which `fedmrl check` lists"
    if not len(data.validation):
        return Finding("data", False, f"{detail}. That is too few to judge a model by: add samples or recordings.")
    return Finding("data", True, detail)


def _disk(folder: Path) -> Finding:
    place = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not place.is_dir() or not os.access(place, os.W_OK):
        return Finding("disk", False, f"{place} cannot be written. Choose another folder, or give this user access.")
    learner = folder / LEARNER_FILE
    need = 4 * learner.stat().st_size + 10 * MB if learner.exists() else SPARE_DISK
    free = shutil.disk_usage(place).free
    if free < need:
        return Finding("disk", False, f"only {free // MB} MB are free at {place}. Make room for {need // MB} MB.")
    return Finding("disk", True, f"{free // MB:,} MB free")
