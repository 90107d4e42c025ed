"""The way in: from what a user names as their data to the reader for it."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fedmrl.data.arrays import read_npz
from fedmrl.data.budget import UNLIMITED, Budget
from fedmrl.data.images import read_images
from fedmrl.data.listing import entries, files_under, is_csv
from fedmrl.data.named import NAMED_SETS, read_named
from fedmrl.data.options import ReadOptions
from fedmrl.data.pixels import PHOTO_SIDE, SUFFIXES
from fedmrl.data.reading import Reading, Request, checked, derive_task
from fedmrl.data.samples import Dataset
from fedmrl.errors import InputError
from fedmrl.task import TaskSpec, name_key

NO_OPTIONS = ReadOptions()
PHOTO_MEAN, PHOTO_STD = (124.0, 116.0, 104.0), (58.0, 57.0, 57.0)
"""ImageNet's, for a task described without data."""


def read(
    source: str | Path,
    task: TaskSpec | None = None,
    options: ReadOptions = NO_OPTIONS,
    *,
    state: Path | None = None,
    budget: Budget = UNLIMITED,
) -> Dataset:
    """The samples in `source`, read as `task` says or, without one, with a task derived from them.

    The folder `state` keeps decoded images and remembers which samples are held out, so that none changes sides as
    the data grows. An image folder has one in the cache by default.
    """
    if task:
        _refuse_contradictions(options, task, "the task")
    reading = reader_for(source)(Request(Path(source), options, task, state, budget))
    return reading.as_dataset(task or derive_task([reading]))


def read_each(folder: str | Path, options: ReadOptions = NO_OPTIONS) -> dict[str, Dataset]:
    """One data set for each CSV file, `.npz` or subfolder in `folder`, all of one task."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder}: not a folder. One client is made of each file or subfolder in a folder.")
    readings: dict[str, Reading] = {}
    for entry in entries(folder):
        if entry.is_dir() or is_csv(entry.name) or entry.name.lower().endswith(".npz"):
            name = entry.name if entry.is_dir() else Path(entry.name.removesuffix(".gz")).stem
            if name in readings:
                raise InputError(f"{entry.path}: has the same name as {readings[name].path}. Rename one of them.")
            layout = next((reading.layout for reading in readings.values()), None)
            readings[name] = reader_for(entry.path)(Request(Path(entry.path), options, layout))
    if not readings:
        raise InputError(f"{folder}: holds no CSV file, .npz or subfolder to make a client of.")
    first, *others = readings.values()
    task = derive_task([first, *(other for other in others if other.layout.shape == first.layout.shape)])
    return {name: reading.as_dataset(task) for name, reading in readings.items()}


def describe(like: str | Path | None, classes: Sequence[str] | None, options: ReadOptions = NO_OPTIONS) -> TaskSpec:
    """The task of a new federation: like some data or a saved `check --json`, or from `classes` alone for photos."""
    if like is None:
        if options.label or options.window:
            raise InputError(
                "A federation on CSV data needs its columns and their scale. "
                "Pass --like with one device's file, or with the output of `fedmrl check --json` there."
            )
        if not classes:
            raise InputError("Say what the federation learns: --like DATA, or --classes a,b,c for photos.")
        side = options.image_size or PHOTO_SIDE
        photos = {"kind": "image", "shape": (side, side, 3), "mean": PHOTO_MEAN, "std": PHOTO_STD}
        task = checked(TaskSpec, "--classes", **photos, flip=bool(options.flip), classes=classes)
    else:
        task = (
            _saved_task(Path(like), options) if Path(like).suffix.lower() == ".json" else read(like, None, options).task
        )
    if classes:
        listed = set(map(name_key, classes))
        if missing := [name for name in task.classes if name_key(name) not in listed]:
            raise InputError(f"{like}: has the class {missing[0]!r}, which --classes lacks. List every class.")
        task = checked(TaskSpec, "--classes", **{**task.model_dump(), "classes": classes})
    if len(task.classes) < 2:
        raise InputError(
            f"A federation needs two classes or more, not just {task.classes[0]!r}. List all in --classes."
        )
    return task


def locate(source: str | Path) -> str:
    """`source` in a form that means the same from any working directory."""
    return str(source) if _is_named(source) else str(Path(source).resolve())


def reader_for(source: str | Path) -> Callable[[Request], Reading]:
    """Refuses at once what is missing, empty or of no known kind."""
    path = Path(source)
    if _is_named(source):
        return read_named
    if not path.exists():
        raise InputError(f"{source}: no such file or folder, and not a named data set ({', '.join(NAMED_SETS)}).")
    if path.is_dir():
        files = files_under(path)
        tables = [name for name in files if is_csv(name)]
        images = sum("/" in name and name[name.rfind(".") :].lower() in SUFFIXES for name in files)
        if len(tables) > images:
            return partial(_read_tables, files=tables)
        if not any("/" in name for name in files):
            raise InputError(f"{source}: holds no data. It needs a subfolder of images for each class, or CSV files.")
        return partial(read_images, files=files)
    if path.suffix.lower() == ".npz":
        return read_npz
    if is_csv(path.name) or path.suffix.lower() == ".txt":
        return partial(_read_tables, files=[""])
    raise InputError(f"{source}: not a folder, a .csv or an .npz. From a spreadsheet, save it as CSV UTF-8.")


def _is_named(source: str | Path) -> bool:
    """The user's own file or folder goes before a named set."""
    return str(source) in NAMED_SETS and not Path(source).exists()


def _read_tables(request: Request, files: list[str]) -> Reading:
    from fedmrl.data.tables import read_tables  # pandas is slow to load, and only CSV needs it

    return read_tables(request, files)


def _saved_task(path: Path, options: ReadOptions) -> TaskSpec:
    try:
        fields = dict(json.loads(path.read_bytes())["task"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as the output of `fedmrl check --json` ({error}).") from None
    task = checked(TaskSpec, path, **fields)
    changes = options.model_dump(include={"flip", "label", "stride", "time", "group"}, exclude_none=True)
    if options.image_size and task.kind == "image":
        changes["shape"] = (options.image_size, options.image_size, task.shape[2])
    task = checked(TaskSpec, path, **(fields | changes))
    _refuse_contradictions(options, task, str(path))
    return task


def _refuse_contradictions(options: ReadOptions, task: TaskSpec, holder: str) -> None:
    if options.image_size and (task.kind, task.shape[:2]) != ("image", (options.image_size,) * 2):
        raise InputError(f"--image-size is {options.image_size}, but {holder} takes {task.in_words()}. Leave it out.")
    if options.window and (task.kind, task.shape[0]) != ("series", options.window):
        raise InputError(f"--window is {options.window}, but {holder} takes {task.in_words()}. Leave it out.")
