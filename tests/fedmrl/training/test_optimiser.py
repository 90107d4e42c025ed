import copy
import weakref

import pytest
import torch
from torch import nn

from fedmrl import kernels
from fedmrl.recipes import recipe_for
from fedmrl.training.optimiser import Optimiser


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("clip", [0.5, 1000])
@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "as on a GPU"])
def test_steps_are_those_of_torchs_sgd(dtype, clip, compiled, monkeypatch):
    monkeypatch.setattr(kernels, "suits", lambda tensor: compiled)
    torch.manual_seed(0)
    recipe = recipe_for("paper", clip=clip, weight_decay=0.1)
    part = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Linear(70, 9)).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(part)
    part[1].weight.data = torch.ones(10)[::2]  # a user's weight may have gaps
    reference = torch.optim.SGD(twin.parameters(), 0.05, recipe.momentum, weight_decay=recipe.weight_decay)

    with Optimiser(part, 0.05, recipe, dtype) as optimiser:
        for _ in range(3):
            for ours, theirs in zip(part.parameters(), twin.parameters(), strict=True):
                theirs.grad = torch.randn(ours.shape).to(ours.dtype).float()
                (ours * theirs.grad).sum().backward()
            nn.utils.clip_grad_norm_(twin.parameters(), clip)
            reference.step()
            optimiser.step()
        working = part[2].weight.detach().clone()

    torch.testing.assert_close(part.state_dict(), twin.state_dict())
    assert torch.equal(working, part[2].weight.to(dtype))


def test_an_optimisers_memory_is_freed_without_a_garbage_collection():
    optimiser = Optimiser(nn.Linear(3, 2), 0.05, recipe_for("paper"), torch.bfloat16)
    still_there = weakref.ref(optimiser)

    del optimiser

    assert still_there() is None
