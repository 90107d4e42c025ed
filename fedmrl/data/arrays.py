"""Samples in an `.npz`: `train_x` and `train_y`, and optionally `validation_*`, `test_*`, `classes` and `task`."""

import io
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import ValidationError

from fedmrl.data.budget import Budget
from fedmrl.data.pixels import PHOTO_SIDE, THUMBNAIL_SIDE, fitted
from fedmrl.data.reading import Reading, Request, checked, distinct_classes, divided
from fedmrl.data.samples import Dataset, Samples
from fedmrl.data.splits import OPEN, TEST, TRAIN, VALIDATION, deal, fingerprints, scramble, told_apart
from fedmrl.errors import InputError, invalid
from fedmrl.files import write_atomic
from fedmrl.task import MAX_CLASSES, MAX_IMAGE_SIDE, MIN_IMAGE_SIDE, Layout, TaskSpec

SPLIT_NAMES = {TRAIN: "train", VALIDATION: "validation", TEST: "test"}


def write_npz(dataset: Dataset, path: Path) -> None:
    """Save `dataset` so that reading it gives the same task, samples and splits."""
    arrays = {"classes": np.array(dataset.task.classes), "task": np.array(dataset.task.model_dump_json())}
    for name, samples in dataset.splits.items():
        arrays |= {f"{name}_x": samples.inputs(), f"{name}_y": samples.y}
    save_arrays(arrays, path)


def save_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    write_atomic(path, buffer.getvalue())


def read_npz(request: Request, *, fixed_order: bool = False) -> Reading:
    """With `fixed_order` the file never changes, so a sample is known by its place and none needs hashing."""
    path = request.path
    arrays = _load(path, request.budget)
    present = [split for split, name in SPLIT_NAMES.items() if f"{name}_x" in arrays]
    inputs = [_inputs(path, f"{SPLIT_NAMES[split]}_x", arrays) for split in present]
    if any((x.shape[1:], x.dtype) != (inputs[0].shape[1:], inputs[0].dtype) for x in inputs):
        raise InputError(f"{path}: its splits hold samples of different shapes or types.")
    classes, labels = _labels(path, [SPLIT_NAMES[split] for split in present], arrays)
    if not len(inputs[0]):
        raise InputError(f"{path}: train_x is empty.")

    stated = _stated_task(path, arrays, request)
    layout = stated or _layout(request, inputs[0])
    if inputs[0].ndim == 4 and inputs[0].shape[1:] != layout.shape:
        request.budget.require(sum(x.nbytes + len(x) * math.prod(layout.shape) for x in inputs), path)
    parts = {split: Samples.of(_fit(x, layout), y) for split, x, y in zip(present, inputs, labels, strict=True)}
    if len(parts) < len(SPLIT_NAMES):
        train = parts[TRAIN]
        keys = scramble(train.rows) if fixed_order else told_apart(fingerprints(inputs[0]))
        dealt = deal(keys, train.y, keys, np.full(len(keys), OPEN), request.state, held_out=set(parts))
        for split, samples in enumerate(divided(train, dealt)):
            if split == TRAIN or split not in parts:
                parts[split] = samples
    splits = [parts[split] for split in SPLIT_NAMES]
    return Reading(path, layout, splits, classes, [str(path)] * len(classes), stated_task=stated)


def _load(path: Path, budget: Budget) -> dict[str, np.ndarray]:
    wanted = ["classes", "task", *(f"{name}_{axis}" for name in SPLIT_NAMES.values() for axis in "xy")]
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file) as archive:
            if "train_x" not in archive:
                raise InputError(f"{path}: has no array train_x (it has {', '.join(archive.files) or 'none'}).")
            budget.require(1.1 * sum(member.file_size for member in members.infolist()), path)
            return {name: archive[name] for name in wanted if name in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as an .npz of plain arrays ({error}).") from None


def _inputs(path: Path, name: str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    x = arrays[name]
    if x.dtype == np.uint8 and x.ndim in (3, 4) and x.shape[3:] in ((), (1,), (3,)) and 0 not in x.shape[1:]:
        return x if x.ndim == 4 else x[..., None]
    if (x.ndim == 2 and x.dtype.kind in "biuf") or (x.ndim == 3 and x.dtype.kind == "f"):
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        if not np.isfinite(x).all():
            raise InputError(f"{path}: {name} has missing or infinite values. Remove those samples or fill them in.")
        return x
    raise InputError(
        f"{path}: {name} is {x.dtype} of shape {x.shape}. Images are uint8, N x H x W or N x H x W x 3; "
        "windows are floats, N x steps x channels; rows are N x columns."
    )


def _labels(path: Path, names: list[str], arrays: dict[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    for name in names:
        count = len(arrays[f"{name}_x"])
        if f"{name}_y" not in arrays or arrays[f"{name}_y"].shape not in ((count,), (count, 1)):
            raise InputError(f"{path}: {name}_y must hold one label for each of the {count:,} samples in {name}_x.")
    parts = [arrays[f"{name}_y"].ravel() for name in names]
    values, codes = np.unique(np.concatenate(parts), return_inverse=True)
    if len(values) > MAX_CLASSES:
        raise InputError(f"{path}: has {len(values):,} different labels, over the limit of {MAX_CLASSES:,} classes.")
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise InputError(f"{path}: labels must be whole numbers or names, and none may be missing.")
    if "classes" in arrays and values.dtype.kind in "biuf":
        classes, indices = arrays["classes"].ravel().astype(str).tolist(), values.astype(np.int64)
        for index in indices[(indices < 0) | (indices >= len(classes))][:1]:
            raise InputError(f"{path}: label {index} is not an index into its {len(classes)} classes.")
    else:
        classes, indices = distinct_classes(values.astype(str).tolist())
    return classes, np.split(indices[codes], np.cumsum([len(part) for part in parts])[:-1])


def _stated_task(path: Path, arrays: dict[str, np.ndarray], request: Request) -> TaskSpec | None:
    if "task" not in arrays or request.layout or request.options.image_size or request.options.flip is not None:
        return None
    try:
        return TaskSpec.model_validate_json(str(arrays["task"]))
    except ValidationError as error:
        raise invalid(f"{path}: task", error) from None


def _layout(request: Request, x: np.ndarray) -> Layout:
    if x.ndim < 4:
        return checked(Layout, request.path, kind="series" if x.ndim == 3 else "table", shape=x.shape[1:])
    if request.layout and request.layout.kind == "image":
        return request.layout
    sides = x.shape[1:3]
    if size := request.options.image_size:
        sides = (size, size)
    elif min(sides) < MIN_IMAGE_SIDE:
        sides = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    elif max(sides) > MAX_IMAGE_SIDE:
        sides = (PHOTO_SIDE, PHOTO_SIDE)
    return Layout(kind="image", shape=(*sides, x.shape[3]), flip=bool(request.options.flip))


def _fit(x: np.ndarray, layout: Layout) -> np.ndarray:
    if x.ndim < 4 or x.shape[1:] == layout.shape:
        return x
    resized = np.empty((len(x), *layout.shape), np.uint8)
    for place, image in enumerate(x):
        resized[place] = fitted(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), layout.shape)
    return resized
