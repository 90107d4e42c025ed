"""What a method is given when its client takes a turn."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fedmrl.data.samples import Samples
from fedmrl.methods.readout import Features
from fedmrl.methods.state import Tensors


@dataclass
class Turn:
    download: Tensors
    """What the server sent, on the client's device. `send` finds here what `receive` left."""
    train: Samples
    """What the client trains on. `receive` may replace it, to hold samples out."""
    validation: Samples
    progress: float
    """From 0 in the first round to 1 in the last, and after it."""
    seed: int
    """The client's own, and the same in every round."""
    extract: Callable[[Samples], tuple[Features, Tensor]]
    extracted: int = 0
    """How many samples `features` has read, for the count of FLOPs."""

    def features(self, samples: Samples) -> tuple[Features, Tensor]:
        """Each model's features for `samples`, not augmented, and their labels."""
        self.extracted += len(samples)
        return self.extract(samples)


def progress(round: int, rounds: int) -> float:
    return min((round - 1) / max(rounds - 1, 1), 1.0)


def class_means(rows: Tensor, y: Tensor) -> Tensors:
    """The `classes` that occur in `y`, in order, and the mean of the `rows` of each."""
    classes, position, counts = torch.unique(y, return_inverse=True, return_counts=True)
    sums = rows.new_zeros(len(classes), rows.shape[1]).index_add_(0, position, rows)
    return {"classes": classes, "rows": sums / counts[:, None]}
