"""A device's data, read again whenever its files or its task change."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edge_client.device_folder import DATA_FOLDER
from edge_client.governor import Governor
from fedmrl.data.budget import Budget
from fedmrl.data.listing import files_under
from fedmrl.data.samples import Dataset
from fedmrl.data.sources import read
from fedmrl.errors import FedMRLError
from fedmrl.task import TaskSpec

log = logging.getLogger(__name__)

NAMED_SKIPS = 10
IDLE_PER_LOOK = 10
"""Looking for changes takes at most about a tenth of a device's time, however many files it has."""


class LocalData:
    def __init__(self, folder: Path, task: TaskSpec, governor: Governor) -> None:
        self._state, self._governor = folder / DATA_FOLDER, governor
        self._source = str(governor.options.data)
        self._skipped: set[tuple[str, str]] = set()
        self._stamp, self._next_look = self._look(), 0.0
        self.dataset = self._read(task)

    def refresh(self, task: TaskSpec) -> Dataset:
        """A fault in new files, such as a half-written row, does not stop a running device: it keeps what it had."""
        start = time.monotonic()
        if task == self.dataset.task and start < self._next_look:
            return self.dataset
        try:
            stamp = self._look()
            self._next_look = start + IDLE_PER_LOOK * (time.monotonic() - start)
            if stamp != self._stamp or task != self.dataset.task:
                self._stamp = stamp
                self.dataset = self._read(task)
        except FedMRLError as error:
            log.warning("Going on with the data as it was. %s", error)
            self.dataset = replace(self.dataset, task=task)
        return self.dataset

    def _look(self) -> int:
        root, stamps = Path(self._source), []
        for name in files_under(root) if root.is_dir() else [""]:
            with suppress(OSError):  # a named set is no file, and the reader reports the rest
                status = (root / name).stat()
                stamps.append((name, status.st_size, status.st_mtime_ns))
        return hash(tuple(stamps))

    def _read(self, task: TaskSpec) -> Dataset:
        budget = Budget(self._governor.threads, self._governor.room())
        dataset = read(self._source, task, self._governor.options.reading, state=self._state, budget=budget)
        self._governor.release_memory()
        new = [skip for skip in dataset.skipped if skip not in self._skipped]
        for name, reason in new[:NAMED_SKIPS]:
            log.warning("Skipped %s: %s", name, reason)
        if len(new) > NAMED_SKIPS:
            log.warning("Skipped %d more files. `fedmrl check` lists them all.", len(new) - NAMED_SKIPS)
        self._skipped.update(new)
        log.info("Data: %s", ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items()))
        return dataset
