"""The modules that the catalog's rows describe. Each maps a normalised, channels-first batch to feature vectors."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from fedmrl.errors import InputError
from fedmrl.models.catalog import MLP, Architecture, ConvNet, PaperCNN, Torchvision
from fedmrl.models.stages import Linear, MaxPool, PaperConvolutions


def build_extractor(architecture: Architecture, shape: tuple[int, ...], norm: str = "batch") -> nn.Module:
    """`shape` is one sample's, channels last."""
    match architecture:
        case PaperCNN():
            return _paper_cnn(architecture, shape)
        case ConvNet():
            return _conv_net(architecture, shape, norm)
        case MLP():
            return _perceptron(shape[0], *architecture.hidden, architecture.features)
        case Torchvision():
            return _torchvision(architecture, shape)


def _perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (Linear(*pair), nn.ReLU())))


class PaperExtractor(nn.Sequential):
    """No layer of it lets one sample of a batch affect another."""


def _paper_cnn(row: PaperCNN, shape: tuple[int, ...]) -> nn.Module:
    sides = [((side - 4) // 2 - 4) // 2 for side in shape[:2]]
    if min(sides) < 1:
        raise InputError(f"the paper's CNNs need images of at least 16x16 pixels, not {shape[1]}x{shape[0]}.")
    # Images larger than the paper's are averaged down to about its 5x5 map, or the first linear layer would be huge.
    window = (max(sides[0] // 5, 1), max(sides[1] // 5, 1))
    flat = row.channels * (sides[0] // window[0]) * (sides[1] // window[1])
    return PaperExtractor(
        PaperConvolutions(shape[2], row.channels),
        nn.AvgPool2d(window) if max(window) > 1 else nn.Identity(),
        _FlattenChannelsLast(),
        *_perceptron(flat, row.hidden, row.features),
    )


class _FlattenChannelsLast(nn.Module):
    """Flatten in the order that the values lie in memory, which costs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _conv_net(row: ConvNet, shape: tuple[int, ...], norm: str) -> nn.Module:
    *sides, channels = shape
    image = len(sides) == 2
    size, channels = (3, channels) if image else (5, 2 * channels)

    def extent(length: int, across: int = 1) -> tuple[int, int]:
        return (length if image else across, length)

    def block(width: int, kernel: int, stride: int = 1, shrink: int = 1) -> nn.Sequential:
        # Pooling comes before the normalisation and the activation, which then have a quarter of the work.
        return nn.Sequential(
            nn.Conv2d(channels, width, extent(kernel), extent(stride), extent((kernel - 1) // 2, 0), bias=False),
            MaxPool(extent(shrink), ceil_mode=True) if shrink > 1 else nn.Identity(),
            nn.BatchNorm2d(width) if norm == "batch" else nn.GroupNorm(math.gcd(width, 4), width),
            nn.SiLU(),
        )

    layers: list[nn.Module] = [] if image else [_LevelAndTremor()]
    for kind, width in row.layers:
        if kind == "stem":
            layers.append(block(width, size + 1, stride=2, shrink=min(sides) // 48 if image else 1))
        elif kind == "res":
            layers.append(_Residual(block(channels, size)))
        else:
            layers.append(block(width, size, shrink=2 if kind == "down" else 1))
        channels = width or channels
    return nn.Sequential(*layers, block(row.features, 1), _GlobalAverage())


class _LevelAndTremor(nn.Module):
    """Each channel of a series, and beside it its swing about the window's mean on a log scale.

    Sitting and standing differ by movements a hundredth the size of walking's, which the level alone hides. The result
    is an image one pixel high, because only the 2-D kernels work on channels-last memory without copying it.
    """

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        swing = x - x.mean(1, keepdim=True)
        tremor = swing.sign() * (100 * swing.abs()).log1p() / 2
        return torch.cat([x, tremor], dim=2).unsqueeze(1).permute(0, 3, 1, 2)


class _Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class _GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1, -2).mean(1)


def _torchvision(row: Torchvision, shape: tuple[int, ...]) -> nn.Module:
    import torchvision  # takes a second to load, and most devices never need it

    model = torchvision.models.get_model(row.name)
    setattr(model, row.header, nn.Identity())
    return model if shape[2] == 3 else nn.Sequential(nn.Conv2d(shape[2], 3, 1), model)
