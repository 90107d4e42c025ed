"""What a worker is asked and what it answers. Bulk goes through files, so any worker can take any client."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedmrl.data.samples import Dataset, Samples
from fedmrl.task import TaskSpec
from simulator.settings import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    task: TaskSpec
    name: str
    model: str
    fault: str | None
    labels: tuple[np.ndarray, ...]
    reads: dict[str, Path]
    """`inputs` and `snapshot`, and `state` unless the client has never trained."""
    writes: dict[str, Path]
    """`state` and `update`. A job that writes nothing is the client's final scoring."""
    round: int
    validate: bool = False

    def dataset(self) -> Dataset:
        x = np.asarray(np.load(self.reads["inputs"], mmap_mode="r"))
        rows = np.split(np.arange(len(x)), np.cumsum([len(y) for y in self.labels])[:-1])
        train, validation, test = (Samples(x, own, y) for own, y in zip(rows, self.labels, strict=True))
        return Dataset(self.task, train, validation, test)


@dataclass(frozen=True)
class Result:
    seconds: float = 0.0
    diverged: bool = False
    trained: int = 0
    loss: float = 0.0
    variant: str = ""
    validation: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    parameters: int = 0
    flops: int = 0


def overwrite(file: Path, content: bytes) -> None:
    """Write over the pages that `file` has. New ones take several times as long, most of all in a virtual machine."""
    with file.open("r+b" if file.exists() else "wb") as opened:
        opened.write(content)
        opened.truncate()


def labels_of(data: Dataset) -> tuple[np.ndarray, ...]:
    return tuple(samples.y for samples in data.splits.values())


def write_inputs(data: Dataset, file: Path) -> None:
    """The samples of all three splits in one file, as `Job.dataset` maps it."""
    np.save(file, np.concatenate([samples.inputs() for samples in data.splits.values()]))
