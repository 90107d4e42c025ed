import copy

import pytest
import torch
from torch import nn

from fedmrl.models.stages import Linear, MaxPool, PaperConvolutions

PRECISIONS = [torch.float32, torch.bfloat16]


def outcome(layer, x):
    """The output and every gradient, for a gradient of small whole numbers."""
    x = x.clone().requires_grad_()
    y = layer(x)
    gradient = torch.randint(-1, 2, y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], gradient)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("shape", [(3, 16, 28, 28), (1, 5, 4, 6), (2, 3, 7, 8), (4, 1, 2, 2), (2, 200, 2, 4)])
@pytest.mark.parametrize("ties", [False, True])
def test_pooling_and_its_gradient_are_exactly_torchs(dtype, shape, ties):
    torch.manual_seed(0)
    x = (torch.randint(-2, 3, shape) if ties else torch.randn(shape)).to(dtype)

    ours, theirs = outcome(MaxPool((2, 2), ceil_mode=True), x), outcome(nn.MaxPool2d(2, ceil_mode=True), x)

    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("shape", [(5, 3, 32, 32), (1, 3, 32, 32), (3, 1, 16, 24), (2, 3, 18, 21)])
def test_the_interleaved_convolutions_make_the_same_sums(dtype, shape):
    torch.manual_seed(0)
    layer = PaperConvolutions(shape[1], 8).to(dtype)
    for weight in layer.parameters():  # few and small whole numbers, so nothing is rounded
        weight.data = (torch.randint(-1, 2, weight.shape) * (torch.rand(weight.shape) < 0.2)).to(dtype)
    x = torch.randint(-1, 2, shape).to(dtype)

    ours, theirs = outcome(layer, x), outcome(copy.deepcopy(layer).eval(), x)

    assert all(tensor.any() for tensor in theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("batch", [1, 7])
def test_a_large_linear_layer_trains_as_torchs_does(batch):
    torch.manual_seed(0)
    layer, x = Linear(500, 300), torch.randn(batch, 1000)[:, ::2]

    torch.testing.assert_close(outcome(layer, x), outcome(copy.deepcopy(layer).eval(), x))
