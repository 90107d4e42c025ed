"""The convolution and pooling stages of the paper's CNNs, with faster ways for a CPU to train them."""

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


class SmallMapStage(nn.Module):
    """A convolution without padding, then `ReluPool`, for maps only a few pixels wide."""

    def __init__(self, channels: int, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution, self.pool = nn.Conv2d(channels, width, kernel), ReluPool()

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and x.dtype == torch.bfloat16):
            return self.pool(self.convolution(x))
        # oneDNN calls a kernel for each row of each image, and short rows starve it. With the images' columns
        # interleaved, the batch is one wide image, on which a dilated convolution makes the very same sums.
        batch, channels, height, _ = x.shape
        wide = x.permute(2, 3, 0, 1).contiguous().view(1, height, -1, channels).permute(0, 3, 1, 2)
        wide = F.conv2d(wide, self.convolution.weight, self.convolution.bias, dilation=(1, batch))
        _, channels, height, _ = wide.shape
        pooled = self.pool(wide.permute(0, 2, 3, 1).reshape(1, height, -1, batch * channels).permute(0, 3, 1, 2))
        return pooled.squeeze(0).unflatten(0, (batch, channels))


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
