"""Loops that torch's CPU kernels make several passes for, compiled by numba into one pass each.

numpy has no bf16, so values come as their bit patterns, in flat arrays that `flat` makes without a copy. Indices are
unsigned, because a loop that must allow for negative ones is not vectorised.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from numba import uint64
from torch import Tensor

Triple = tuple[int, int, int]

_SAME_WIDTH = {torch.bfloat16: torch.int16, torch.float32: torch.int32}
_NOBODY = 4


def suits(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in _SAME_WIDTH


def flat(tensor: Tensor) -> np.ndarray:
    """The bits of a tensor with no gaps, in the order that they lie in memory."""
    return tensor.view(_SAME_WIDTH[tensor.dtype]).numpy().ravel("K")


def load() -> None:
    """The first call of any kernel loads the compiler, which takes about 30 MB."""
    sum_of_squares(flat(torch.zeros(1)))


def _compiled(*liberties: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def compile(function: Callable[..., Any]) -> Callable[..., Any]:
        kernel = numba.njit(function, nogil=True, fastmath=set(liberties))
        with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
            kernel.enable_caching()
        return kernel

    return compile


@_compiled()
def _value(bits: np.ndarray, index: int) -> np.float32:
    """A bf16 is the upper half of a float32."""
    return np.int32(np.int32(bits[index]) << (32 - np.iinfo(bits.dtype).bits)).view(np.float32)


@_compiled("reassoc", "contract")
def sum_of_squares(bits: np.ndarray) -> float:
    total = np.float32(0)
    for index in range(len(bits)):
        total += _value(bits, index) * _value(bits, index)
    return float(total)


@_compiled("contract")
def descend(
    gradient: np.ndarray, master: np.ndarray, momentum: np.ndarray, working: np.ndarray, settings: np.ndarray
) -> None:
    """One step of `torch.optim.SGD` on the float32 `master`. A bf16 `working` becomes it, rounded to nearest even."""
    scale, rate, inertia, decay = settings[0], settings[1], settings[2], settings[3]
    for index in range(len(master)):
        velocity = inertia * momentum[index] + (scale * _value(gradient, index) + decay * master[index])
        weight = np.float32(master[index] - rate * velocity)
        momentum[index], master[index] = velocity, weight
        if np.iinfo(working.dtype).bits == 16:
            bits = weight.view(np.uint32)
            working[index] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@_compiled()
def pool(
    x: np.ndarray, y: np.ndarray, won: np.ndarray, shape: tuple[int, ...], xs: Triple, ys: Triple, relu: bool
) -> None:
    """The largest of each 2x2 window of `x` goes to `y`, and its place to `won`.

    `shape` is `y`'s, as images, rows, columns and channels. `xs` and `ys` are the strides of the first three.
    """
    images, rows, columns, channels = shape
    limits, integer = np.iinfo(x.dtype), x.dtype.type
    floor = integer(0 if relu else limits.min)
    for image in range(images):
        for row in range(rows):
            for column in range(columns):
                window = image * xs[0] + 2 * row * xs[1] + 2 * column * xs[2]
                out = image * ys[0] + row * ys[1] + column * ys[2]
                for channel in range(channels):
                    best, winner = floor, integer(_NOBODY)
                    for place in range(4):
                        bits = x[uint64(window + place // 2 * xs[1] + place % 2 * xs[2] + channel)]
                        # With the magnitudes of negative ones inverted, floats sort as their bits do.
                        rank = integer(bits ^ (bits >> limits.bits - 1 & limits.max))
                        if rank > best:
                            best, winner = rank, integer(place)
                    y[uint64(out + channel)] = best ^ (best >> limits.bits - 1 & limits.max)
                    won[uint64(out + channel)] = winner


@_compiled()
def unpool(x: np.ndarray, y: np.ndarray, won: np.ndarray, shape: tuple[int, ...], xs: Triple, ys: Triple) -> None:
    """The gradient of `pool`: each of `y` goes to the place in `x` that won, and zero to the others."""
    images, rows, columns, channels = shape
    for image in range(images):
        for row in range(rows):
            for column in range(columns):
                window = image * xs[0] + 2 * row * xs[1] + 2 * column * xs[2]
                out = image * ys[0] + row * ys[1] + column * ys[2]
                for place in range(4):
                    start = window + place // 2 * xs[1] + place % 2 * xs[2]
                    for channel in range(channels):
                        x[uint64(start + channel)] = y[uint64(out + channel)] * (won[uint64(out + channel)] == place)
