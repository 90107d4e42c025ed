"""The batch source: samples of any rank, resident or memory-mapped, as normalised channels-first batches."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedmrl.data.samples import Samples
from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec
from fedmrl.training import augment
from fedmrl.training.augment import upload

Batch = tuple[Tensor, Tensor]

_CPU_BLOCK = 1_000_000
_GPU_BLOCK = 64_000_000
"""Values that are read and augmented together: a few batches for a CPU, and for a GPU most clients' whole epoch."""

_RESIDENT_BYTES = 1 << 30
_SCORING_VALUES = 64 * 32 * 32 * 3


class BatchSource:
    def __init__(self, samples: Samples, task: TaskSpec, device: torch.device) -> None:
        self.samples, self.task, self.device = samples, task, device
        self._values = math.prod(task.shape)
        on_gpu = device.type != "cpu"
        self._block = _GPU_BLOCK if on_gpu else _CPU_BLOCK
        fits = len(samples) * self._values * samples.x.itemsize <= _RESIDENT_BYTES
        self._resident = upload(samples.inputs(), device) if on_gpu and fits else None
        # Repeated along a whole row of an image, these vectorise; three channels at a time do not.
        repeats = math.prod(task.shape[1:-1])
        self._mean = upload(np.tile(np.array(task.mean, np.float32), repeats), device)
        self._scale = upload(np.tile(1 / np.array(task.std, np.float32), repeats), device)

    def shuffled(self, recipe: Recipe, work: float, dtype: torch.dtype, rng: np.random.Generator) -> Iterator[Batch]:
        """The augmented batches of one round. A `work` below 1 ends it after that share of its steps."""
        sizes = batch_sizes(len(self.samples), recipe.batch_size, recipe.even_batches)
        steps_left = math.ceil(work * recipe.epochs * len(sizes))
        per_block = max(1, self._block // (self._values * recipe.batch_size))
        while steps_left:
            order = np.resize(rng.permutation(len(self.samples)), sum(sizes))
            sizes = sizes[:steps_left]
            steps_left -= len(sizes)
            for first in range(0, len(sizes), per_block):
                block = sizes[first : first + per_block]
                positions, order = order[: sum(block)], order[sum(block) :]
                x = self._augmented(positions, recipe, dtype, rng).movedim(-1, 1)
                yield from zip(x.split(block), self._labels(positions).split(block), strict=True)

    def in_order(self) -> Iterator[Batch]:
        """Every sample once, in fp32 and not augmented."""
        count = len(self.samples)
        parts = math.ceil(count / max(4, _SCORING_VALUES // self._values))
        for positions in np.array_split(np.arange(count), parts) if count else ():
            yield self._normalised(self._raw(positions)).movedim(-1, 1), self._labels(positions)

    def _augmented(self, positions: np.ndarray, recipe: Recipe, dtype: torch.dtype, rng: np.random.Generator) -> Tensor:
        x = self._raw(positions)
        if self.task.kind != "image":
            return self._normalised(x)  # in fp32: bf16 would round a sensor's small movements away
        if self.task.flip:
            augment.flip_(x, rng)
        x = self._normalised(x).to(dtype)
        if recipe.erase:
            augment.erase_(x, recipe.erase, rng)
        return augment.shift(x, recipe.shift, rng)

    def _raw(self, positions: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[upload(positions, self.device)]
        return upload(np.ascontiguousarray(self.samples.inputs(positions)), self.device)

    def _labels(self, positions: np.ndarray) -> Tensor:
        return upload(self.samples.y[positions], self.device)

    def _normalised(self, x: Tensor) -> Tensor:
        return x.float().view(-1, len(self._mean)).sub_(self._mean).mul_(self._scale).view_as(x)


def padded(x: Tensor, missing: int) -> Tensor:
    """With more samples, all zero, so that batches come in few sizes.

    Kernels are compiled for each size, at about 20 ms and 10 MB a size, and every client has its own leftover.
    """
    if not missing:
        return x
    rows = x.movedim(1, -1)
    return torch.cat([rows, rows.new_zeros(missing, *rows.shape[1:])]).movedim(-1, 1)


def batch_sizes(count: int, batch_size: int, even: bool) -> list[int]:
    """One epoch's steps. BatchNorm cannot train on one sample: a leftover one joins a batch, a lone one is doubled."""
    if even:
        steps = math.ceil(count / batch_size)
        sizes = [count // steps + (step < count % steps) for step in range(steps)]
    else:
        sizes = [min(batch_size, count - start) for start in range(0, count, batch_size)]
    if batch_size > 1 and sizes[-1] == 1:
        sizes[-2:] = [max(2, sum(sizes[-2:]))]
    return sizes
