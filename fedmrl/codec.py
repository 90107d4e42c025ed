"""Weights to bytes and back, for downloads and uploads alike.

Below 32 bits, each row of a matrix or filter bank is rounded to the nearest multiples of its own step, and those are
Huffman coded, which saves about one more bit a weight. Vectors and scalars are few and sensitive, and stay exact.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from safetensors import SafetensorError

from fedmrl.errors import BadUpdate
from fedmrl.tensors import Weights, pack, unpack

MAX_WEIGHTS = 64_000_000

_CODES, _STEPS = "__codes__", "__steps__"


def encode(weights: Weights, bits: int = 32) -> bytes:
    rounded = _to_round(weights, bits)
    arrays = {name: array for name, array in weights.items() if name not in rounded}
    if rounded:
        codes, steps = zip(*(_quantise(array, bits) for array in rounded.values()), strict=True)
        huffman = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        arrays[_CODES] = np.frombuffer(huffman.compress(np.concatenate(codes).data) + huffman.flush(), np.uint8)
        arrays[_STEPS] = np.concatenate(steps)
    return pack(arrays, {name: array.shape for name, array in rounded.items()})


def decode(payload: bytes, max_weights: int = MAX_WEIGHTS) -> Weights:
    """Raises `BadUpdate` for bytes that `encode` did not make, or that would unfold to over `max_weights` values."""
    try:
        arrays, shapes = unpack(payload)
        if shapes != {}:
            arrays |= _restore(arrays.pop(_CODES), arrays.pop(_STEPS), shapes, max_weights)
    except (SafetensorError, zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadUpdate(f"the weights cannot be decoded ({error})") from None
    return arrays


def as_decoded(weights: Weights, bits: int) -> Weights:
    """What `decode` makes of `encode(weights, bits)`, without the cost of the bytes."""
    return weights | {
        name: _multiply_out(*_quantise(array, bits), array.shape) for name, array in _to_round(weights, bits).items()
    }


def _to_round(weights: Weights, bits: int) -> Weights:
    return {name: weights[name] for name in sorted(weights) if bits < 32 and weights[name].ndim > 1}


def _quantise(array: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    largest = 2 ** (bits - 1) - 1
    rows = array.reshape(len(array), -1)
    steps = np.abs(rows).max(axis=1) / np.float32(largest)
    multiples = rows / np.where(steps > 0, steps, np.float32(1))[:, None]
    multiples += np.float32(0.5)
    return np.floor(multiples).clip(-largest, largest).astype(np.int8).ravel(), steps


def _restore(deflated: np.ndarray, steps: np.ndarray, shapes: dict[str, list[int]], max_weights: int) -> Weights:
    if not all(type(side) is int and side > 0 for shape in shapes.values() for side in shape):
        raise ValueError("a shape is not a list of positive whole numbers")
    total = sum(map(math.prod, shapes.values()))
    if total > max_weights:
        raise ValueError(f"{total} values, where at most {max_weights} are expected")
    codes = np.frombuffer(zlib.decompressobj().decompress(deflated.tobytes(), total), np.int8)
    arrays = {}
    for name, shape in shapes.items():
        size, height = math.prod(shape), shape[0]
        with np.errstate(all="ignore"):
            arrays[name] = _multiply_out(codes[:size], steps[:height], shape)
        codes, steps = codes[size:], steps[height:]
    return arrays


def _multiply_out(codes: np.ndarray, steps: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return (codes.reshape(shape[0], -1) * steps.reshape(shape[0], 1)).reshape(shape)
