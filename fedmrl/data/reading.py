"""What a reader found, and how that becomes a data set of a task: classes matched by name, normalisation measured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from fedmrl.data.budget import UNLIMITED, Budget
from fedmrl.data.options import ReadOptions
from fedmrl.data.samples import Dataset, Samples
from fedmrl.data.splits import TEST, TRAIN, VALIDATION
from fedmrl.errors import InputError, invalid
from fedmrl.task import Layout, TaskSpec, name_key, tidy

MEASURED_VALUES = 4_000_000
"""Normalisation is measured on about this many values, spread evenly over the training samples."""

Spec = TypeVar("Spec", bound=Layout)


@dataclass(frozen=True)
class Request:
    """What a reader is asked for. Without a `layout` it derives one from the data and the options."""

    path: Path
    options: ReadOptions
    layout: Layout | None = None
    state: Path | None = None
    budget: Budget = UNLIMITED


@dataclass(frozen=True)
class Reading:
    path: Path
    layout: Layout
    splits: Sequence[Samples]
    """Train, validation and test, with `y` counting in `classes`."""
    classes: Sequence[str]
    origins: Sequence[str]
    """For each class, a place where the user can find it."""
    skipped: Sequence[tuple[str, str]] = ()
    stated_task: TaskSpec | None = None

    def as_dataset(self, task: TaskSpec) -> Dataset:
        if (self.layout.kind, self.layout.shape) != (task.kind, task.shape):
            raise InputError(f"{self.path}: holds {self.layout.in_words()}, but the task takes {task.in_words()}.")
        places = {name_key(name): place for place, name in enumerate(task.classes)}
        indices = np.array([places.get(name_key(name), -1) for name in self.classes])
        for samples in self.splits:
            for stranger in samples.y[indices[samples.y] < 0][:1]:
                raise InputError(
                    f"{self.origins[stranger]}: {self.classes[stranger]!r} is not one of this federation's classes "
                    f"({listed(task.classes)}). Rename it, or have the operator add the class."
                )
        train, validation, test = (Samples(samples.x, samples.rows, indices[samples.y]) for samples in self.splits)
        return Dataset(task, train, validation, test, tuple(self.skipped))


def divided(samples: Samples, splits: np.ndarray) -> list[Samples]:
    return [samples.subset(np.flatnonzero(splits == split)) for split in (TRAIN, VALIDATION, TEST)]


def distinct_classes(spellings: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The classes behind `spellings`, numbers first and in order, and the class of each spelling."""
    names = [tidy(spelling) for spelling in spellings]
    chosen = {name_key(name): name for name in sorted(names, key=lambda name: (not name.endswith("."), name))}
    order = sorted(chosen, key=lambda key: (0, len(key), key) if key.isdecimal() else (1, 0, key))
    places = {key: place for place, key in enumerate(order)}
    return [chosen[key] for key in order], np.array([places[name_key(name)] for name in names], np.int64)


def derive_task(readings: Sequence[Reading]) -> TaskSpec:
    """One task for readings of one layout."""
    first = readings[0]
    if all(list(reading.classes) == list(first.classes) for reading in readings):
        if first.stated_task:
            return first.stated_task
        classes = list(first.classes)
    else:
        classes, _ = distinct_classes(name for reading in readings for name in reading.classes)
    mean, std = _normalisation([reading.splits[TRAIN] for reading in readings], first.layout.shape)
    layout = first.layout.model_dump(include=set(Layout.model_fields))
    return checked(TaskSpec, first.path, **layout, mean=mean, std=std, classes=classes)


def checked(spec: type[Spec], where: Path | str, **fields: Any) -> Spec:
    try:
        return spec(**fields)
    except ValidationError as error:
        raise invalid(str(where), error) from None


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _normalisation(parts: Sequence[Samples], shape: tuple[int, ...]) -> tuple[list[float], list[float]]:
    step = max(1, sum(map(len, parts)) * int(np.prod(shape)) // MEASURED_VALUES)
    values = np.concatenate([part.inputs(slice(None, None, step)).reshape(-1, shape[-1]) for part in parts])
    mean, std = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
    # A column that never moves here may move on other devices, and its size is the only hint of how far.
    std = np.where(std > 1e-7 * np.abs(mean), std, np.maximum(np.abs(mean), 1))
    return [float(f"{value:.8g}") for value in mean], [float(f"{value:.4g}") for value in std]
