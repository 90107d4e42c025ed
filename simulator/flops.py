"""A client's arithmetic, by torch's own counter: convolutions and matrix products, at two FLOPs a multiply-add."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from fedmrl.learner import Learner, Trained

_BATCH = 8


@dataclass(frozen=True)
class SampleCost:
    """The counter would halve the speed of training, so it watches one batch and the rest is multiplication."""

    step: int
    """Forward and backward."""
    features: int

    def of(self, trained: Trained) -> int:
        return trained.trained * self.step + trained.extracted * self.features


def sample_cost(learner: Learner) -> SampleCost:
    """Restore the learner afterwards: a method's loss may change its state."""
    method, device = learner.method.eval(), learner.hardware.device  # in training, layers take paths of their own
    x = torch.zeros(_BATCH, *learner.task.shape, device=device).movedim(-1, 1)
    with FlopCounterMode(display=False) as step:
        method.loss(x, torch.zeros(_BATCH, dtype=torch.long, device=device)).backward()
    method.zero_grad()
    with FlopCounterMode(display=False) as features:
        for model in method.models().values():
            model.extractor(x)
    return SampleCost(step.get_total_flops() // _BATCH, features.get_total_flops() // _BATCH)
