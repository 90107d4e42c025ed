"""The zoo as a table. It needs no torch; `fedmrl.models.zoo` builds what a row describes."""

import re
from dataclasses import dataclass
from pathlib import Path

from fedmrl.errors import InputError
from fedmrl.task import TaskSpec


@dataclass(frozen=True)
class PaperCNN:
    """Two 5x5 convolutions, to 16 and to `channels`, then linear layers to `hidden` and to `features`."""

    channels: int
    hidden: int
    features: int = 500


@dataclass(frozen=True)
class ConvNet:
    """Normalised convolutions over images or series, then a pointwise one to `features` and a global average."""

    layers: tuple[tuple[str, int], ...]
    features: int


@dataclass(frozen=True)
class MLP:
    hidden: tuple[int, ...]
    features: int


@dataclass(frozen=True)
class Torchvision:
    """A torchvision classifier with random weights, less its attribute `header`."""

    name: str
    header: str


Architecture = PaperCNN | ConvNet | MLP | Torchvision

PAPER_CNNS = {
    "cnn-1": PaperCNN(32, 2000),
    "cnn-2": PaperCNN(16, 2000),
    "cnn-3": PaperCNN(32, 1000),
    "cnn-4": PaperCNN(32, 800),
    "cnn-5": PaperCNN(32, 500),
}


def parse_layout(layout: str, features: int = 1) -> PaperCNN | ConvNet:
    """One of the paper's CNNs by name, or layers such as `stem48 res down80`.

    `stemN` halves the input with a strided convolution to N channels, `convN` is a convolution to N channels, `downN`
    is one followed by pooling, and `res` is a residual one.
    """
    if layout in PAPER_CNNS:
        return PaperCNN(PAPER_CNNS[layout].channels, PAPER_CNNS[layout].hidden, features)
    if not re.fullmatch(r"stem[1-9]\d{0,2}( (res|(conv|down)[1-9]\d{0,2})){0,16}", layout):
        raise ValueError(f"'{layout}' is neither cnn-1 to cnn-5 nor a layout such as 'stem48 res down80 conv96'")
    return ConvNet(tuple((kind, int(width or 0)) for kind, width in re.findall(r"([a-z]+)(\d*)", layout)), features)


ZOO: dict[str, dict[str, Architecture]] = {
    "image": {
        "tiny": parse_layout("stem16 down32 down48", 64),
        **dict(reversed(PAPER_CNNS.items())),
        "mobilenet-v3": Torchvision("mobilenet_v3_small", "classifier"),
        "resnet18": Torchvision("resnet18", "fc"),
    },
    "series": {
        "conv1d-s": parse_layout("stem16 down32 down48", 64),
        "conv1d-m": parse_layout("stem32 down64 res down96", 128),
        "conv1d-l": parse_layout("stem48 res down96 res down128", 256),
    },
    "table": {
        "mlp-s": MLP((64,), 64),
        "mlp-m": MLP((256,), 128),
        "mlp-l": MLP((512, 512), 256),
    },
}

SHARED_FOR_SERIES = "stem32 down48 down64"
SHARED_FOR_TABLES = (128,)


def models_for(task: TaskSpec) -> list[str]:
    """The private models for this kind of input, smallest first."""
    return list(ZOO[task.kind])


def shared_architecture(task: TaskSpec, layout: str, d1: int) -> Architecture:
    """A recipe's `layout` is for images; the other kinds of input have one shared model each."""
    if task.kind == "table":
        return MLP(SHARED_FOR_TABLES, d1)
    return parse_layout(layout if task.kind == "image" else SHARED_FOR_SERIES, d1)


def resolve_model(name: str, task: TaskSpec | None) -> str:
    """The name as it is stored: a zoo name or `shared` in lower case, or `FILE.py:FACTORY` with a full path.

    Without a task, a model for any kind of input passes.
    """
    file, _, factory = name.rpartition(":")
    if file.endswith(".py"):
        if not Path(file).expanduser().is_file():
            raise InputError(f"model {name}: there is no file {file}.")
        return f"{Path(file).expanduser().resolve()}:{factory}"
    known = models_for(task) if task else [model for models in ZOO.values() for model in models]
    if name.lower() not in (*known, "shared"):
        purpose = f" for {task.kind} data" if task else ""
        raise InputError(f"{name!r} is not a model{purpose}. Choose from {', '.join(known)}, or FILE.py:FACTORY.")
    return name.lower()
