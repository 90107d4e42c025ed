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
