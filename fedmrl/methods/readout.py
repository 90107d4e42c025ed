"""Every inference variant is one linear map over the features of one or both extractors."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedmrl.task import TaskSpec

Features = dict[str, Tensor]
"""By the name of the model that extracted them."""


@dataclass(frozen=True)
class Readout:
    weights: dict[str, Tensor]
    """A classes-by-features matrix for each model that the variant uses."""
    bias: Tensor

    def __call__(self, features: Features) -> Tensor:
        return sum((features[part] @ weight.T for part, weight in self.weights.items()), self.bias)

    def shifted(self, logits: Tensor) -> "Readout":
        return Readout(self.weights, self.bias + logits)


def weighted_sum(readouts: Sequence[Readout], shares: Tensor) -> Readout:
    weights: dict[str, Tensor] = {}
    for readout, share in zip(readouts, shares, strict=True):
        for part, weight in readout.weights.items():
            weights[part] = weights.get(part, 0) + share * weight
    return Readout(weights, shares @ torch.stack([readout.bias for readout in readouts]))


class Predictor(nn.Module):
    """A variant by itself on the CPU: raw samples of the task's shape in, logits out."""

    mean: Tensor
    std: Tensor

    def __init__(self, task: TaskSpec, extractors: dict[str, nn.Module], readout: Readout) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(task.mean))
        self.register_buffer("std", torch.tensor(task.std))
        self.extractors = nn.ModuleList(copy.deepcopy(extractors[part]) for part in readout.weights)
        weight = torch.cat(list(readout.weights.values()), dim=1)
        self.header = nn.Linear(weight.shape[1], weight.shape[0])
        self.header.load_state_dict({"weight": weight, "bias": readout.bias})
        self.to("cpu", memory_format=torch.contiguous_format).requires_grad_(False).eval()  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        x = (x.float() - self.mean) / self.std
        if x.ndim > 2:  # onnxruntime 1.20 takes a transposition that moves nothing for a real one
            x = x.movedim(-1, 1)
        return self.header(torch.cat([extractor(x) for extractor in self.extractors], dim=1))
