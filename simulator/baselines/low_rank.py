"""FedKD's compression: each matrix or filter bank as the leading part of its singular value decomposition."""

import torch
from torch import Tensor

from fedmrl.methods import Tensors

_FACTORS = (":left", ":values", ":right")


def cut(tensors: Tensors, energy: float) -> Tensors:
    """Keep the fewest singular values whose squares make up the share `energy`, where that is smaller than dense."""
    kept: Tensors = {}
    for name, tensor in tensors.items():
        has_spectrum = tensor.ndim > 1 and 0 < tensor.abs().max() < torch.inf
        factors = _factors(tensor.flatten(1).cpu(), energy) if has_spectrum else ()
        if factors and sum(factor.numel() for factor in factors) < tensor.numel():
            kept |= {name + suffix: factor for suffix, factor in zip(_FACTORS, factors, strict=True)}
        else:
            kept[name] = tensor
    return kept


def whole(kept: Tensors, like: Tensors) -> Tensors:
    """Undo `cut`, into the shapes of `like`."""

    def multiplied(name: str) -> Tensor:
        left, values, right = (kept[name + suffix] for suffix in _FACTORS)
        return ((left * values) @ right).view(like[name].shape)

    return {name: kept[name] if name in kept else multiplied(name) for name in like}


def _factors(matrix: Tensor, energy: float) -> tuple[Tensor, ...]:
    """From the eigenvectors of the smaller Gram matrix, in a third of the time of a full decomposition."""
    if matrix.shape[0] > matrix.shape[1]:
        left, values, right = _factors(matrix.T, energy)
        return right.T, values, left.T
    scale = matrix.abs().max()
    unit = matrix / scale
    squares, left = (each.flip(-1) for each in torch.linalg.eigh(unit @ unit.T))
    rank = min(int((squares.cumsum(0) < energy * squares.sum()).sum()) + 1, int((squares > 0).sum()))
    values, left = squares[:rank].sqrt(), left[:, :rank]
    return left, values * scale, left.T @ unit / values[:, None]
