import pytest
import torch
from torch.nn import functional as F

from fedmrl.models.stages import ReluPool, SmallMapStage


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 16, 28, 28), (1, 5, 4, 6), (2, 3, 7, 8)])
@pytest.mark.parametrize("ties", [False, True])
def test_pooling_gives_each_gradient_to_one_largest_input(dtype, shape, ties):
    torch.manual_seed(0)
    x = (torch.randn(shape).round() if ties else torch.randn(shape)).to(dtype).requires_grad_()
    ours, theirs = ReluPool()(x), F.max_pool2d(F.relu(x), 2)
    gradient = torch.randn_like(theirs)
    [back] = torch.autograd.grad(ours, x, gradient)

    def per_window(values):
        return F.avg_pool2d(values.double(), 2, divisor_override=1)

    assert torch.equal(ours, theirs)
    assert torch.equal(per_window(back != 0), (theirs > 0).double())
    assert torch.equal(per_window(back), (gradient * (theirs > 0)).double())
    assert torch.equal(per_window(x * (back != 0)), theirs.double())


@pytest.mark.parametrize("shape", [(5, 16, 14, 14), (1, 16, 14, 14), (3, 16, 9, 12)])
def test_the_interleaved_convolution_makes_the_same_sums(shape):
    torch.manual_seed(0)
    stage = SmallMapStage(16, 8, 5).bfloat16()
    for weight in stage.parameters():
        weight.data = torch.randint(-1, 2, weight.shape).bfloat16()  # small whole numbers, so nothing is rounded
    x = torch.randint(-1, 2, shape).bfloat16()

    assert torch.equal(stage.train()(x), stage.eval()(x))
