"""Data sets known by name. Each is fetched once and kept as an `.npz` in the cache."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from sys import stderr

import numpy as np
from filelock import FileLock

from fedmrl.data.arrays import read_npz, save_arrays
from fedmrl.data.reading import Reading, Request
from fedmrl.errors import FedMRLError

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("FEDMRL_CACHE") or "~/.cache/fedmrl").expanduser()


def _digits() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"train_x": (digits.images * 255 / 16).round().astype(np.uint8), "train_y": digits.target}


def _torchvision(class_name: str) -> dict[str, np.ndarray]:
    from torchvision import datasets

    arrays: dict[str, np.ndarray] = {}
    with tempfile.TemporaryDirectory(dir=cache_folder()) as downloads, redirect_stdout(stderr):
        for split in ("train", "test"):
            part = getattr(datasets, class_name)(downloads, train=split == "train", download=True)
            arrays |= {f"{split}_x": np.ascontiguousarray(part.data), f"{split}_y": np.asarray(part.targets)}
    return arrays | {"classes": np.array(part.classes)}


@dataclass(frozen=True)
class NamedSet:
    fetch: Callable[[], dict[str, np.ndarray]]
    flip: bool


NAMED_SETS = {
    "digits": NamedSet(_digits, flip=False),
    "cifar10": NamedSet(partial(_torchvision, "CIFAR10"), flip=True),
    "cifar100": NamedSet(partial(_torchvision, "CIFAR100"), flip=True),
    "fashion-mnist": NamedSet(partial(_torchvision, "FashionMNIST"), flip=True),
}


def read_named(request: Request) -> Reading:
    name = str(request.path)
    path = cache_folder() / f"{name}.npz"
    if not path.exists():
        _fill_cache(name, path)
    options = request.options
    if options.flip is None:
        options = options.model_copy(update={"flip": NAMED_SETS[name].flip})
    return read_npz(replace(request, path=path, options=options, state=None), fixed_order=True)


def _fill_cache(name: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{name}.lock")):
            if not path.exists():
                log.info("Fetching %s into %s", name, path)
                save_arrays(NAMED_SETS[name].fetch(), path)
    except (OSError, RuntimeError) as error:
        raise FedMRLError(
            f"{name}: cannot be fetched ({' '.join(str(error).split())}). "
            f"Check the network, or copy {path.name} from another machine to {path}."
        ) from None
