"""ReLU and 2x2 max pooling in one layer, with a training kernel for CPUs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SAME_WIDTH = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


class ReluPool(nn.Module):
    """`relu(max_pool2d(x, 2))`."""

    def forward(self, x: Tensor) -> Tensor:
        even = x.shape[2] % 2 == x.shape[3] % 2 == 0
        if self.training and x.is_cpu and x.dtype in _SAME_WIDTH and even:
            return _Tournament.apply(x)
        return F.relu(F.max_pool2d(x, 2))


class _Tournament(torch.autograd.Function):
    """Pairs of rows meet, and then pairs of columns, in whole-tensor integer operations.

    torch's CPU kernel keeps a 64-bit index per output and scatters gradients one at a time, which is a fifth of a
    paper model's step. Floats above zero sort as their bit patterns do, and the ReLU discards all others, so the
    winners can be found on integer views. A gradient's bits times a 0 or 1 are that gradient or zero.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        bits = x.permute(0, 2, 3, 1).contiguous().view(_SAME_WIDTH[x.dtype])
        rows, upper_won = _meet(bits.view(-1, 2, width * channels))
        best, left_won = _meet(rows.view(-1, 2, channels))
        best.clamp_(min=0)
        ctx.masks = upper_won, left_won, best.clamp(max=1)
        return best.view(x.dtype).view(batch, height // 2, width // 2, channels).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        upper_won, left_won, positive = ctx.masks
        batch, channels, height, width = gradient.shape
        bits = gradient.permute(0, 2, 3, 1).contiguous().view(positive.dtype).view_as(positive) * positive
        bits = _hand_back(_hand_back(bits, left_won).view_as(upper_won), upper_won)
        return bits.view(gradient.dtype).view(batch, height * 2, width * 2, channels).permute(0, 3, 1, 2)


def _meet(pairs: Tensor) -> tuple[Tensor, Tensor]:
    first, second = pairs.unbind(1)
    best = torch.maximum(first, second)
    return best, torch.ge(first, second, out=torch.empty_like(best))


def _hand_back(bits: Tensor, first_won: Tensor) -> Tensor:
    pairs = bits.new_empty(len(bits), 2, bits.shape[1])
    first, second = pairs.unbind(1)
    torch.sub(bits, torch.mul(bits, first_won, out=first), out=second)
    return pairs
