"""Writes that survive `kill -9` and power loss, and one process at a time in a state folder."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fedmrl.errors import FedMRLError, InputError


def write_atomic(path: Path, content: bytes | str, *, secret: bool = False) -> None:
    """Replace `path` whole or not at all. A `secret` file is readable by its owner alone."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if secret else 0o666), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        flush(draft)
        draft.replace(path)
        flush(path.parent)
    except OSError as error:
        raise FedMRLError(f"{path}: cannot be written ({error.strerror}). What was saved before is intact.") from error
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: Path, *, secret: bool = False) -> None:
    """With its parents, unless it exists. A `secret` one is open to its owner alone."""
    try:
        path.mkdir(0o700 if secret else 0o777, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: this folder cannot be made ({error.strerror}).") from None


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def hold_folder(folder: Path) -> Iterator[None]:
    """Be the only long-running process in `folder`. The lock ends with the process, however that ends."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another fedmrl process is using this folder. Stop that one first.") from None
    try:
        _remove_abandoned_drafts(folder)
        yield
    finally:
        lock.release()


def _remove_abandoned_drafts(folder: Path) -> None:
    """A kill during a write leaves its draft. A fresh one may belong to a short command that takes no lock."""
    for draft in folder.rglob(".*.draft"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > 60:
                draft.unlink()
