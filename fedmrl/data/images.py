"""An image folder: a subfolder for each class, with or without `train/` and `test/` above them."""

import hashlib
import os
from statistics import median

import numpy as np

from fedmrl.data.image_store import ImageStore
from fedmrl.data.listing import has_split_folders
from fedmrl.data.named import cache_folder
from fedmrl.data.pixels import PHOTO_SIDE, THUMBNAIL_SIDE, shorter_side
from fedmrl.data.reading import Reading, Request, distinct_classes, divided
from fedmrl.data.samples import Samples
from fedmrl.data.splits import FOLDER_SPLITS, OPEN, TRAIN, deal
from fedmrl.errors import InputError
from fedmrl.task import MAX_CLASSES, Layout


def read_images(request: Request, files: list[str]) -> Reading:
    root = request.path
    homes, skipped = _class_folders(files)
    if (count := len({home.rpartition("/")[2] for home in set(homes.values())})) > MAX_CLASSES:
        raise InputError(f"{root}: has {count:,} class folders, over the limit of {MAX_CLASSES:,} classes.")
    layout = request.layout or _layout(request, list(homes))
    if layout.kind != "image":
        raise InputError(f"{root}: holds no CSV files, but the task takes {layout.in_words()}.")

    state = request.state or cache_folder() / "folders" / hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    pixels, entries, refused = ImageStore(state, layout.shape, request.budget).update(root, list(homes))
    skipped = {f"{root}/{name}": reason for name, reason in sorted((skipped | refused).items())}
    names = [name for name in homes if name in entries]
    if not names:
        example = "".join(f" ({name}: {reason})" for name, reason in list(skipped.items())[:1])
        raise InputError(f"{root}: no images were found in subfolders{example}. Put each class in a folder of its own.")

    folders, folder_of = np.unique([homes[name] for name in names], return_inverse=True)
    classes, folder_classes = distinct_classes(folder.rpartition("/")[2] for folder in folders)
    folder_splits = np.array([FOLDER_SPLITS.get(folder.rpartition("/")[0].lower(), OPEN) for folder in folders])
    keys = np.array([entries[name].key for name in names], np.uint64)
    samples = Samples(pixels, np.array([entries[name].row for name in names]), folder_classes[folder_of])
    splits = divided(samples, deal(keys, samples.y, keys, folder_splits[folder_of], state))
    if not len(splits[TRAIN]):
        raise InputError(f"{root}: all of its images are held out, and none is left to train on. Add some.")
    origins = [f"{root}/{folders[place]}" for place in np.unique(folder_classes, return_index=True)[1]]
    return Reading(root, layout, splits, classes, origins, list(skipped.items()))


def _class_folders(files: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """For each file its class folder, such as `cat` or `train/cat`, and the files that are in none."""
    depth = 2 if has_split_folders(files) and any(name.count("/") > 1 for name in files) else 1
    homes, strays = {}, {}
    for name in files:
        parts = name.split("/")
        if len(parts) <= depth:
            strays[name] = "not in a class folder"
        elif depth == 2 and parts[0].lower() not in FOLDER_SPLITS:
            strays[name] = "beside the train and test folders, not in one"
        else:
            homes[name] = "/".join(parts[:depth])
    return homes, strays


def _layout(request: Request, names: list[str]) -> Layout:
    side = request.options.image_size
    if side is None:
        sides = [found for name in names[:: 1 + len(names) // 25] if (found := shorter_side(request.path / name))]
        side = THUMBNAIL_SIDE if sides and median(sides) < PHOTO_SIDE else PHOTO_SIDE
    return Layout(kind="image", shape=(side, side, 3), flip=bool(request.options.flip))
