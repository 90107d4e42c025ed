"""Named arrays with a JSON description, as safetensors bytes. Nothing is ever pickled."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

Weights = dict[str, np.ndarray]

ABOUT = "__about__"


def describe(about: Any) -> np.ndarray:
    """The description travels as a tensor of bytes, because safetensors reads its own metadata only from files."""
    return np.frombuffer(json.dumps(about, separators=(",", ":")).encode(), np.uint8).copy()


def description(tensor: np.ndarray) -> Any:
    return json.loads(tensor.tobytes())


def pack(arrays: Weights, about: Any) -> bytes:
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(dense | {ABOUT: describe(about)})


def unpack(content: bytes) -> tuple[Weights, Any]:
    arrays = safetensors.numpy.load(content)
    return arrays, description(arrays.pop(ABOUT))


def is_statistic(name: str) -> bool:
    """Whether a tensor is measured by a normalisation layer, and not trained."""
    return name.endswith((".running_mean", ".running_var", ".num_batches_tracked"))


GROUPS = ("weights", "statistics")
"""Trained weights and normalisation statistics differ in scale, so each has its own norm."""

Norms = dict[str, float]
"""By group."""


def group_of(name: str) -> str:
    return "statistics" if is_statistic(name) else "weights"


def floats(weights: Weights) -> Weights:
    """All but the counters, in name order."""
    return {name: weights[name] for name in sorted(weights) if weights[name].dtype.kind == "f"}


def norms(weights: Weights) -> Norms:
    squares = dict.fromkeys(GROUPS, 0.0)
    for name, array in floats(weights).items():
        squares[group_of(name)] += float(np.square(array, dtype=np.float64).sum())
    return {group: square**0.5 for group, square in squares.items()}


def scaled(weights: Weights, factors: Norms) -> Weights:
    return {name: array * factors[group_of(name)] for name, array in weights.items()}


def clipped(weights: Weights, limits: Norms) -> Weights:
    """Each group shrunk to its limit, if its norm is above that."""
    return scaled(weights, {group: limits[group] / max(norm, limits[group]) for group, norm in norms(weights).items()})


def flatten(weights: Weights) -> np.ndarray:
    return np.concatenate([array.ravel() for array in floats(weights).values()])


def unflatten(vector: np.ndarray, like: Weights) -> Weights:
    """The change that `flatten` made this vector of. Its counters are zero."""
    change, start = {name: np.zeros_like(array) for name, array in like.items()}, 0
    for name, array in floats(like).items():
        change[name][...] = vector[start : (start := start + array.size)].reshape(array.shape)
    return change
