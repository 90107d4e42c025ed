"""A pretended CUDA device, so that a tensor in the wrong place fails a test on any machine.

Its tensors lie in ordinary memory and the CPU's kernels compute them. They only answer as CUDA's do when asked where
they are, and refuse what CUDA's refuse. So it shows nothing about a GPU's own kernels, memory or speed.
"""

from contextlib import contextmanager
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
_PLACE = {Tensor.device.__get__: GPU, Tensor.is_cpu.__get__: False, Tensor.is_cuda.__get__: True}
_ACROSS_DEVICES = {Tensor.copy_, Tensor.data.__set__, Tensor.view_as, Tensor.expand_as}
_ACROSS_DEVICES |= {torch._has_compatible_shallow_copy_type}


def is_on_gpu(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "on_gpu")


def _placed(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_gpu = True
    return result


def _moved(tensor, to_gpu):
    if is_on_gpu(tensor) == to_gpu:
        return tensor
    return _placed(tensor.clone()) if to_gpu else tensor.clone()


def _converted(tensor, *args, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = is_on_gpu(tensor)
    if device is not None:
        to_gpu = is_on_gpu(args[0]) if args and isinstance(args[0], Tensor) else device.type == "cuda"
    moved = _moved(tensor, to_gpu).to(dtype or tensor.dtype, memory_format=layout or torch.preserve_format)
    return _placed(moved) if to_gpu else moved


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is Tensor.to:
            return _converted(*args, **kwargs)
        if function in (Tensor.cpu, Tensor.pin_memory):
            return _moved(args[0], to_gpu=False)
        if function is torch._C._nn._parse_to or function is torch.device:
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            made = function(*args, **kwargs | {"device": CPU})
            return _moved(made, torch.device(kwargs["device"]).type == "cuda")

        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if function in _ACROSS_DEVICES or not any(map(is_on_gpu, tensors)):
            return function(*args, **kwargs)
        if function in _PLACE:
            return _PLACE[function]
        if function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert a cuda:0 tensor to numpy")
        if function in (Tensor.__getitem__, Tensor.__setitem__):  # a GPU's tensor takes indices from the CPU
            tensors = [each for each in (args[0], *args[2:]) if isinstance(each, Tensor)]
        if any(each.ndim and not is_on_gpu(each) for each in tensors):
            raise RuntimeError(f"{function.__name__} found two devices, cuda:0 and cpu")
        return _placed(function(*args, **kwargs))


@contextmanager
def pretended_gpu():
    autocast = torch.autocast
    driver = {"set_device": Mock(), "synchronize": Mock(), "manual_seed": Mock(), "empty_cache": Mock()}
    driver |= {"get_device_capability": lambda _: (9, 0), "get_device_name": lambda _: "pretended"}
    with (
        patch.multiple(torch.cuda, **driver),
        patch("fedmrl.hardware.available_devices", lambda: [str(GPU)]),
        patch("torch.autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)),
        _Placement(),
    ):
        yield
