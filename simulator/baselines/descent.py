"""Plain SGD, for the small things that baselines fit on fixed features outside the training loop."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor


def shuffled(
    samples: tuple[Tensor, ...], size: int, epochs: float, rng: np.random.Generator
) -> Iterator[tuple[Tensor, ...]]:
    """Batches of the same rows from each of `samples`."""
    for _ in range(int(epochs)):
        order = torch.from_numpy(rng.permutation(len(samples[0]))).to(samples[0].device)
        yield from zip(*(each[order].split(size) for each in samples), strict=True)


def descend(loss: Tensor, weights: Iterable[Tensor], rate: float) -> None:
    weights = list(weights)
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.data.sub_(gradient, alpha=rate)
