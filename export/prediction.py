"""Classes for a user's files, which are prepared by the same code as the training data was."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from export.onnx_model import OnnxModel
from fedmrl.data.decoding import decode_each, decoding_threads
from fedmrl.data.listing import files_under, is_csv
from fedmrl.data.pixels import Unreadable, load_image
from fedmrl.errors import InputError

log = logging.getLogger(__name__)

Batch = tuple[list[str], np.ndarray]


@dataclass(frozen=True)
class Prediction:
    name: str
    """An image's path, or a CSV file's with the line or lines of the sample: `log.csv:2-129`."""
    label: str
    confidence: float


def predict(
    model: OnnxModel | str | Path, inputs: Iterable[str | Path], *, time: str | None = None, group: str | None = None
) -> Iterator[Prediction]:
    """One prediction for each image, row or window in `inputs`, which are files and folders.

    `time` and `group` name those CSV columns where the files call them otherwise than the training data did.
    """
    model = model if isinstance(model, OnnxModel) else OnnxModel(model)
    paths = [Path(source) for source in inputs]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
    images = model.task.kind == "image"
    # Photos that are named one after another, as by a shell's `*`, are batched as a folder's are.
    for _, together in groupby(paths, lambda path: (images and not path.is_dir()) or object()):
        empty, (path, *others) = True, together
        for names, x in _images(model, path, *others) if images else _tables(model, path, time, group):
            empty, logits = False, model.logits(x)
            confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            for name, index, confidence in zip(names, logits.argmax(1).tolist(), confidences.tolist(), strict=True):
                yield Prediction(name, model.task.classes[index], confidence)
        if empty:
            raise InputError(f"{path}: holds nothing for this model, which takes {model.task.in_words()}.")


def _images(model: OnnxModel, first: Path, *others: Path) -> Iterator[Batch]:
    """A broken file in a folder is skipped and named, as in training. One that was asked for by name is an error."""
    folder = first.is_dir()

    def load(file: str) -> tuple[str, np.ndarray] | None:
        try:
            return file, load_image(file, model.task.shape)
        except Unreadable as error:
            if not folder:
                raise
            log.warning("Skipped %s", error)
            return None

    files = [first / name for name in files_under(first)] if folder else [first, *others]
    loaded = filter(None, decode_each(load, list(map(str, files)), decoding_threads()))
    while batch := list(islice(loaded, model.batch_size)):
        yield [file for file, _ in batch], np.stack([pixels for _, pixels in batch])


def _tables(model: OnnxModel, path: Path, time: str | None, group: str | None) -> Iterator[Batch]:
    from fedmrl.data.tables import unlabelled  # pandas is slow to load, and only CSV needs it

    if not model.task.columns:
        raise InputError(f"{path}: this model was trained on arrays, so it names no CSV columns. Use `OnnxModel`.")
    for file in [path / name for name in files_under(path) if is_csv(name)] if path.is_dir() else [path]:
        x, starts, first_lines, last_lines = unlabelled(file, model.task, time, group)
        for start in range(0, len(starts), model.batch_size):
            part = slice(start, start + model.batch_size)
            spans = zip(first_lines[part].tolist(), last_lines[part].tolist(), strict=True)
            yield [f"{file}:{a}" if a == b else f"{file}:{a}-{b}" for a, b in spans], x[starts[part]]
