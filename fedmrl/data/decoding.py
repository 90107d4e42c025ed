"""Many image files at once, on as many threads as pay."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

BATCH = 64
LARGE_FILE_BYTES = 50_000
"""Threads pay only for files that keep the decoder busy, since only that runs outside the interpreter's lock."""
MAX_THREADS = 4

T = TypeVar("T")


def decoding_threads(allowed: int | None = None) -> int:
    return min(allowed or os.cpu_count() or 1, MAX_THREADS)


def decode_each(decode: Callable[[str], T], paths: Sequence[str], threads: int) -> Iterator[T]:
    """In the order of `paths`."""
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(paths), BATCH):
            batch, large = paths[start : start + BATCH], False
            with suppress(OSError):  # `decode` reports it
                large = any(Path(path).stat().st_size > LARGE_FILE_BYTES for path in batch[::16])
            yield from (pool.map if large else map)(decode, batch)
