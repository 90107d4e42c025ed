"""Named tensors: out of a model, into one, and to and from the codec's arrays."""

from collections.abc import Container

import torch
from torch import Tensor, nn

from fedmrl.errors import InputError
from fedmrl.tensors import Weights

Tensors = dict[str, Tensor]


def as_arrays(tensors: Tensors) -> Weights:
    """On a CPU they may share memory with `tensors`."""
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def as_tensors(arrays: Weights, device: torch.device | str = "cpu") -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def count_parameters(tensors: Tensors) -> int:
    """Class indices and counters are left out."""
    return sum(tensor.numel() for tensor in tensors.values() if tensor.is_floating_point())


def copy_into(model: nn.Module, stored: Tensors, optional: Container[str] = ()) -> None:
    """Rows for classes that `stored` does not know start at zero."""
    for name, tensor in model.state_dict().items():
        source = stored.get(name)
        if source is None and name in optional:
            continue
        by_class = name == "prior" or name.split(".")[-2:-1] == ["header"]
        if source is not None and by_class and len(source) < len(tensor):
            tensor = tensor.zero_()[: len(source)]
        if source is None or source.shape != tensor.shape:
            raise InputError(f"the stored weights do not fit the model at {name}. Was the model's definition changed?")
        tensor.copy_(source)
