"""The files in a user's folder, without the litter that operating systems leave among them."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedmrl.data.splits import FOLDER_SPLITS
from fedmrl.errors import InputError

LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
CSV_SUFFIXES = tuple(kind + packing for kind in (".csv", ".tsv") for packing in ("", ".gz"))


def is_csv(name: str) -> bool:
    return name.lower().endswith(CSV_SUFFIXES)


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith(".") and entry.name.lower() not in LITTER]
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}).") from None
    return sorted(kept, key=lambda entry: entry.name)


def files_under(folder: Path) -> list[str]:
    """Relative paths with `/`, in order. Links are followed, except back to a folder above them."""

    def walk(path: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        for entry in entries(path):
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name

    return list(walk(str(folder), "", frozenset()))


def has_split_folders(files: list[str]) -> bool:
    """Whether the top folders are `train`, `test` and the like. Beside `car` and `ship`, `train` is a class."""
    tops = {name.partition("/")[0].lower() for name in files if "/" in name}
    return "train" in tops and (tops == {"train"} or len(tops & FOLDER_SPLITS.keys()) > 1)
