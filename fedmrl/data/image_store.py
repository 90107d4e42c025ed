"""Images decoded once: their pixels in one memory-mapped file, and an index of where each came from."""

import hashlib
import json
import logging
import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from fedmrl.data.budget import Budget
from fedmrl.data.decoding import decode_each, decoding_threads
from fedmrl.data.pixels import Unreadable, load_image
from fedmrl.errors import FedMRLError
from fedmrl.files import flush, write_atomic

log = logging.getLogger(__name__)

FORMAT = 1


class Entry(NamedTuple):
    stamp: str
    """The file's size and time of change."""
    key: int
    """From the file's first content, so that neither renaming nor retouching makes it another sample."""
    row: int


class ImageStore:
    def __init__(self, folder: Path, shape: tuple[int, ...], budget: Budget) -> None:
        self._threads = decoding_threads(budget.threads)
        self._memory = budget.memory / self._threads
        self._folder = folder / "x".join(map(str, shape))
        self._shape = shape
        self._row_bytes = int(np.prod(shape))
        self._pixels = self._new_file()
        self._entries: dict[str, Entry] = {}

    def update(self, root: Path, names: list[str]) -> tuple[np.ndarray, dict[str, Entry], dict[str, str]]:
        """Hold exactly the files `names` under `root`. Gives the pixels, their entries, and why others were refused."""
        stamps, refused = {}, {}
        for name in names:
            try:
                status = os.stat(f"{root}/{name}")  # noqa: PTH116 (a Path for each file would double a warm read)
                stamps[name] = f"{status.st_size}:{status.st_mtime_ns}"
            except OSError as error:
                refused[name] = f"cannot be read ({error.strerror})"
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            with FileLock(self._folder / ".lock"):
                self._load()
                earlier = self._entries
                self._keep({name: entry for name, entry in earlier.items() if stamps.get(name) == entry.stamp})
                new = {name: stamp for name, stamp in stamps.items() if name not in self._entries}
                refused |= self._append(root, new, earlier)
                return self._mapped(), self._entries, refused
        except OSError as error:
            raise FedMRLError(f"{self._folder}: decoded images cannot be kept here ({error.strerror}).") from None

    def _new_file(self) -> Path:
        return self._folder / f"{secrets.token_hex(4)}.pixels"

    def _mapped(self) -> np.ndarray:
        shape = (len(self._entries), *self._shape)
        return np.memmap(self._pixels, np.uint8, "r", shape=shape) if self._entries else np.empty(shape, np.uint8)

    def _load(self) -> None:
        """A store that is missing, damaged or of another format is simply built again."""
        try:
            index = json.loads((self._folder / "index.json").read_bytes())
            pixels = self._folder / index["pixels"]
            if index["format"] == FORMAT and pixels.stat().st_size >= len(index["entries"]) * self._row_bytes:
                self._pixels = pixels
                self._entries = {name: Entry(*entry) for name, entry in index["entries"].items()}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass

    def _save(self) -> None:
        flush(self._pixels)
        index = {"format": FORMAT, "pixels": self._pixels.name, "entries": self._entries}
        write_atomic(self._folder / "index.json", json.dumps(index))
        for stale in set(self._folder.glob("*.pixels")) - {self._pixels}:
            stale.unlink()

    def _keep(self, kept: dict[str, Entry]) -> None:
        """Forget deleted photos. They go by way of a new file, since another process may have mapped the old one."""
        if len(kept) == len(self._entries):
            self._entries = kept
            return
        old, self._pixels = self._mapped(), self._new_file()
        with self._pixels.open("wb") as file:
            file.writelines(old[entry.row].tobytes() for entry in kept.values())
        self._entries = {name: entry._replace(row=row) for row, (name, entry) in enumerate(kept.items())}
        self._save()

    def _append(self, root: Path, new: dict[str, str], earlier: dict[str, Entry]) -> dict[str, str]:
        refused, count, reported = {}, len(self._entries), time.monotonic()
        decoded = decode_each(self._decode, [f"{root}/{name}" for name in new], self._threads)
        try:
            with self._pixels.open("ab") as file:
                file.truncate(count * self._row_bytes)
                for done, (name, result) in enumerate(zip(new, decoded, strict=True)):
                    if isinstance(result, str):
                        refused[name] = result
                        continue
                    pixels, key = result
                    file.write(pixels)
                    key = earlier[name].key if name in earlier else key
                    self._entries[name] = Entry(new[name], key, len(self._entries))
                    if time.monotonic() > reported + 5:
                        log.info("Decoded %s of %s new images", f"{done:,}", f"{len(new):,}")
                        reported = time.monotonic()
        finally:  # an interrupted read keeps what it has done
            if len(self._entries) > count:
                self._save()
        return refused

    def _decode(self, path: str) -> tuple[bytes, int] | str:
        try:
            pixels = load_image(path, self._shape, self._memory)
            return pixels.tobytes(), int.from_bytes(hashlib.sha256(Path(path).read_bytes()).digest()[:8], "big")
        except Unreadable as error:
            return error.reason
        except OSError as error:
            return f"cannot be read ({error.strerror})"
