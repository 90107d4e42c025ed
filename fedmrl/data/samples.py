"""Labelled samples as the readers hand them to training."""

from dataclasses import dataclass

import numpy as np

from fedmrl.task import TaskSpec


@dataclass(frozen=True)
class Samples:
    """`x[rows[i]]` is sample i and `y[i]` its class, so that subsets share one array, resident or memory-mapped."""

    x: np.ndarray
    """Any number of samples of the task's shape, not normalised: uint8 for images, otherwise float32.

    It may be a view of overlapping windows, far larger than the memory behind it: index it, never copy it whole.
    """
    rows: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Samples":
        return cls(x, np.arange(len(y)), y.astype(np.int64))

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, positions: np.ndarray) -> "Samples":
        return Samples(self.x, self.rows[positions], self.y[positions])

    def inputs(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A copy in memory of the samples at `positions`."""
        return self.x[self.rows[positions]]


@dataclass(frozen=True)
class Dataset:
    """Settings and variants are chosen on `validation`; `test` is only ever reported."""

    task: TaskSpec
    train: Samples
    validation: Samples
    test: Samples
    skipped: tuple[tuple[str, str], ...] = ()
    """What was left out: each file, and why."""

    @property
    def splits(self) -> dict[str, Samples]:
        return {"train": self.train, "validation": self.validation, "test": self.test}
