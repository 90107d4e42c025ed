"""CSV files as samples: one a row, or windows of a sensor stream."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedmrl.data.csv_file import CsvFile
from fedmrl.data.listing import has_split_folders
from fedmrl.data.options import ReadOptions
from fedmrl.data.reading import Reading, Request, checked, distinct_classes, divided
from fedmrl.data.samples import Samples
from fedmrl.data.splits import FOLDER_SPLITS, OPEN, TRAIN, deal, fingerprints, scramble, told_apart
from fedmrl.data.windows import (
    as_windows,
    leaking,
    mean_interval,
    same_rate,
    stream_order,
    stretch_starts,
    window_starts,
)
from fedmrl.errors import InputError
from fedmrl.task import Layout

PARSER_BYTES, BYTES_PER_ROW, BYTES_PER_SAMPLE = 30_000_000, 60, 120
"""Memory at the peak of reading, beside two copies of the values."""
PIECES = 7
"""A class with a single recording has it cut into this many, so that some can be held out."""


@dataclass(frozen=True)
class Cut:
    """One file's rows in the order of time, and where its samples start."""

    values: np.ndarray
    lines: np.ndarray
    starts: np.ndarray
    recordings: np.ndarray
    """For each sample, a number that it shares with those of its recording."""
    labels: np.ndarray
    spellings: list[str]
    interval: float | None = None


def cut(file: CsvFile, layout: Layout) -> Cut:
    """Training and prediction both come through here. With no label in `layout`, none is read."""
    series = layout.kind == "series"
    rows = file.read(layout.columns, layout.label, layout.time if series else None, layout.group)
    values, lines, times = rows.values, rows.lines, rows.times
    classes, class_of = distinct_classes(rows.labels.spellings if rows.labels else [])
    labels = class_of[rows.labels.codes] if rows.labels else np.zeros(len(values), np.int64)
    groups = distinct_classes(rows.groups.spellings)[1][rows.groups.codes] if rows.groups else None
    if not series:
        starts = np.arange(len(values))
        return Cut(values, lines, starts, starts if groups is None else groups, labels, classes)

    if (order := stream_order(times, groups)) is not None:
        values, lines, labels = values[order], lines[order], labels[order]
        times, groups = (None if column is None else column[order] for column in (times, groups))
    stretches = stretch_starts(times, groups, labels)
    starts, stretch_of = window_starts(stretches, len(values), layout.shape[0], layout.stride or layout.shape[0])
    recordings = stretch_of if groups is None else groups[starts]
    interval = mean_interval(times, stretches) if times is not None and len(starts) else None
    if interval and layout.interval and not same_rate(interval, layout.interval):
        raise InputError(
            f"{file.path}: has a row every {interval:g} by its column {layout.time!r}, but the task has one every "
            f"{layout.interval:g}, so its windows would span another length of time. Log at the task's rate, or "
            "resample the file. If only the unit differs, give its times in seconds or milliseconds."
        )
    return Cut(values, lines, starts, recordings, labels[starts], classes, interval)


def unlabelled(path: Path, layout: Layout, time: str | None, group: str | None) -> tuple[np.ndarray, ...]:
    """For prediction: an array, the samples' places in it, and the first and last line of each.

    The task's time and recording columns count where the file has them. Labels play no part.
    """
    file = CsvFile(path, layout.columns)
    time, group = (
        named or (usual if usual and usual in file else None)
        for named, usual in ((time, layout.time), (group, layout.group))
    )
    part = cut(file, layout.model_copy(update={"label": None, "time": time, "group": group}))
    if layout.kind == "table":
        return part.values, part.starts, part.lines, part.lines
    if not len(part.starts):
        raise InputError(f"{path}: {too_short(layout)}.")
    window = layout.shape[0]
    return as_windows(part.values, window), part.starts, part.lines[part.starts], part.lines[part.starts + window - 1]


def too_short(layout: Layout) -> str:
    return f"has no {layout.shape[0]} rows on end, for one window, without a gap in time or a new recording or label"


def read_tables(request: Request, files: list[str]) -> Reading:
    """`files` are relative to the request's path; a lone file is `""`."""
    paths = [request.path / name for name in files]
    layout = _with_roles(request.layout, request) if request.layout else _layout(paths[0], request.options)
    meter = _memory_meter(request, layout)
    cuts = []
    for path in paths:
        cuts.append(cut(CsvFile(path, [*layout.columns, layout.label or ""], meter), layout))
        layout = layout.model_copy(update={"interval": layout.interval or cuts[-1].interval})
    if not any(len(part.starts) for part in cuts):
        raise InputError(f"{request.path}: {too_short(layout)}. Check --window, --time and --group.")

    classes, class_of = distinct_classes(name for part in cuts for name in part.spellings)
    origins: dict[int, str] = {}
    labels, starts, recordings, given = [], [], [], []
    own_splits = has_split_folders(files)
    rows = spellings = 0
    for name, path, part in zip(files, paths, cuts, strict=True):
        labels.append(class_of[spellings + part.labels])
        starts.append(rows + part.starts)
        recordings.append(rows + part.recordings)
        split = FOLDER_SPLITS.get(name.partition("/")[0].lower(), OPEN) if own_splits else OPEN
        given.append(np.full(len(part.starts), split, np.int8))
        for label, first in zip(*np.unique(labels[-1], return_index=True), strict=True):
            origins.setdefault(label, f"{path}, line {part.lines[part.starts[first]]}")
        rows, spellings = rows + len(part.values), spellings + len(part.spellings)

    values = cuts[0].values if len(cuts) == 1 else np.concatenate([part.values for part in cuts])
    window = layout.shape[0] if layout.kind == "series" else 1
    x = as_windows(values, window) if layout.kind == "series" else values
    samples = Samples(x, np.concatenate(starts), np.concatenate(labels))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(fingerprints(values))])
    keys = told_apart(running[samples.rows + window] - running[samples.rows])
    units = _units(keys, samples.y, np.concatenate(recordings))
    dealt = deal(keys, samples.y, units, np.concatenate(given), request.state)
    splits = divided(samples, np.where(leaking(samples.rows, dealt, window), OPEN, dealt))
    if not len(splits[TRAIN]):
        raise InputError(f"{request.path}: all of its samples are held out, and none is left to train on. Add some.")
    places = [origins.get(label, str(request.path)) for label in range(len(classes))]
    skipped = [(str(path), too_short(layout)) for path, part in zip(paths, cuts, strict=True) if not len(part.starts)]
    return Reading(request.path, layout, splits, classes, places, skipped)


def _memory_meter(request: Request, layout: Layout) -> Callable[[int], None]:
    """Refuses as soon as the rows read so far could not be finished within the budget."""
    per_row = 2 * 4 * len(layout.columns) + BYTES_PER_ROW + BYTES_PER_SAMPLE / (layout.stride or 1)
    need = PARSER_BYTES

    def count(rows: int) -> None:
        nonlocal need
        need += round(rows * per_row)
        request.budget.require(need, request.path)

    return count


def _units(keys: np.ndarray, y: np.ndarray, recordings: np.ndarray) -> np.ndarray:
    """What is held out as one: a recording, known by its first sample."""
    first = np.full(recordings.max() + 1, len(keys))
    np.minimum.at(first, recordings, np.arange(len(keys)))
    units = keys[first[recordings]]
    some_unit = np.zeros(y.max() + 1, np.uint64)
    some_unit[y] = units
    others = np.bincount(y[units != some_unit[y]], minlength=len(some_unit))
    for label in np.flatnonzero(others == 0):
        members = np.flatnonzero(y == label)
        pieces = np.arange(len(members)) * PIECES // max(len(members), 1)
        units[members] = scramble(keys[members[np.searchsorted(pieces, pieces)]])
    return units


def _with_roles(layout: Layout, request: Request) -> Layout:
    """A device's files may name their label, time and recording columns otherwise than the task does."""
    if not layout.columns:
        raise InputError(f"{request.path}: is CSV, but the task takes {layout.in_words()} and names no columns.")
    return layout.model_copy(
        update=request.options.model_dump(include={"label", "stride", "time", "group"}, exclude_none=True)
    )


def _layout(path: Path, options: ReadOptions) -> Layout:
    if options.stride and not options.window:
        raise InputError("--stride is the step between windows, so it needs --window.")
    roles = [name for name in (options.label, options.time, options.group, *options.ignore) if name]
    file = CsvFile(path, roles)
    if not options.label:
        raise InputError(
            f"{path}: say with --label which column holds the class. It has: {', '.join(file.header[:40])}."
        )
    taken = {file.place(name) for name in roles}
    # A column without a name is a saved row index or a trailing separator.
    columns = [name for place, name in enumerate(file.header) if name and name != "Unnamed: 0" and place not in taken]
    if not columns:
        raise InputError(f"{path}: has no column left for the model's input.")
    return checked(
        Layout,
        path,
        kind="series" if options.window else "table",
        shape=(options.window, len(columns)) if options.window else (len(columns),),
        columns=columns,
        stride=(options.stride or options.window // 2) if options.window else None,
        **options.model_dump(include={"label", "time", "group"}),
    )
