"""Layers that a CPU trains faster than torch's own. On a GPU, and for scoring and export, they are torch's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedmrl import kernels

_X86_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_LARGE_MATRIX = 100_000


class Linear(nn.Linear):
    """torch gives fp32 products to MKL, which on AMD processors has half the speed of oneDNN."""

    def forward(self, x: Tensor) -> Tensor:
        exact = x.is_cpu and x.dtype == self.weight.dtype == torch.float32
        if self.training and exact and _X86_LIBRARIES and self.weight.numel() > _LARGE_MATRIX:
            return super().forward(x.to_mkldnn()).to_dense()
        return super().forward(x)


class MaxPool(nn.MaxPool2d):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.kernel_size == (2, 2) and kernels.suits(x) and x.shape[2] % 2 == x.shape[3] % 2 == 0:
            return _Pool.apply(x, len(x), False, False)
        return super().forward(x)


class PaperConvolutions(nn.Module):
    """Twice a 5x5 convolution without padding, a ReLU and pooling by 2."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(channels, 16, 5), nn.Conv2d(16, width, 5)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        if not (self.training and kernels.suits(x) and height % 4 == width % 4 == 0):
            return F.relu(F.max_pool2d(self.second(F.relu(F.max_pool2d(self.first(x), 2))), 2))
        # oneDNN calls a kernel for each row of each image, and short rows starve it. With the images' columns
        # interleaved, the batch is one wide image, on which a dilated convolution makes the very same sums.
        wide = _Pool.apply(self.first(x), batch, True, True)
        wide = F.conv2d(wide, self.second.weight, self.second.bias, dilation=(1, batch))
        return _Pool.apply(wide, batch, True, False)


class _Pool(torch.autograd.Function):
    """`max_pool2d(x, 2)` of `batch` images, apart or interleaved, and perhaps a ReLU.

    torch's CPU kernel keeps a 64-bit index per output and scatters gradients one at a time, which is a fifth of a
    paper model's step.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, batch: int, relu: bool, interleave: bool) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        stacked, channels, height, width = ctx.shape = x.shape
        rows, columns = height // 2, width * stacked // batch // 2
        y = _empty((1, channels, rows, columns * batch) if interleave else (batch, channels, rows, columns), x.dtype)
        bits = kernels.flat(y)
        ctx.plan = np.empty_like(bits), (batch, rows, columns, channels), _strides(x, batch), _strides(y, batch)
        kernels.pool(kernels.flat(x), bits, *ctx.plan, relu)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x = _empty(ctx.shape, gradient.dtype)
        kernels.unpool(kernels.flat(x), kernels.flat(gradient.contiguous(memory_format=torch.channels_last)), *ctx.plan)
        return x, None, None, None


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, memory_format=torch.channels_last)


def _strides(x: Tensor, batch: int) -> kernels.Triple:
    """From one image, row and column to the next."""
    stacked, channels, height, width = x.shape
    if stacked == batch:
        return height * width * channels, width * channels, channels
    return channels, width * channels, batch * channels
