"""Whole models by name: an extractor from the catalog or from the user's file, and a linear header."""

import runpy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedmrl.errors import InputError
from fedmrl.models.catalog import ZOO, shared_architecture
from fedmrl.models.extractors import build_extractor
from fedmrl.recipes import Recipe
from fedmrl.seeds import derive
from fedmrl.task import TaskSpec


class Classifier(nn.Module):
    def __init__(self, extractor: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.extractor = extractor
        self.header = nn.Linear(width, classes)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return self.header(self.extractor(x))

    def train(self, mode: bool = True) -> "Classifier":
        """A module whose weights are all frozen also keeps its statistics and switches its dropout off."""
        super().train(mode)
        some_frozen = not all(weight.requires_grad for weight in self.extractor.parameters())
        for module in self.extractor.modules() if some_frozen else ():
            trained = [weight.requires_grad for weight in module.parameters()]
            if trained and not any(trained):
                module.eval()
        return self


@contextmanager
def seeded(seed: int, *purpose: str | int) -> Iterator[None]:
    """Draw weights from a seed, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, *purpose))
        yield


def shared_model(task: TaskSpec, recipe: Recipe, seed: int) -> Classifier:
    with seeded(seed, "shared"):
        return Classifier(_shared_extractor(task, recipe), recipe.d1, len(task.classes))


def private_model(name: str, task: TaskSpec, recipe: Recipe, seed: int) -> Classifier:
    """`name` is as `resolve_model` returns it. All clients with one architecture start from the same weights."""
    file, _, factory = name.rpartition(":")
    with seeded(seed, "private", factory):
        if file:
            extractor = _from_file(file, factory, task)
        elif name == "shared":
            extractor = _shared_extractor(task, recipe)
        else:
            extractor = build_extractor(ZOO[task.kind][name], task.shape)
        width = _width(name, extractor, task)
        if width < recipe.d1:  # the fused vector must hold the shared header's d1 values
            extractor = nn.Sequential(extractor, nn.ConstantPad1d((0, recipe.d1 - width), 0.0))
        return Classifier(extractor, max(width, recipe.d1), len(task.classes))


def _shared_extractor(task: TaskSpec, recipe: Recipe) -> nn.Module:
    return build_extractor(shared_architecture(task, recipe.shared, recipe.d1), task.shape, recipe.norm)


def _from_file(file: str, factory: str, task: TaskSpec) -> nn.Module:
    try:
        defined = runpy.run_path(file)
        module = defined[factory](task) if factory in defined else None
    except Exception as error:
        raise InputError(f"model {file}:{factory}: it raised {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"model {file}:{factory}: the file must define {factory}(task), returning a torch module.")
    return nn.Sequential(module.cpu(), nn.Flatten())


def _width(name: str, extractor: nn.Module, task: TaskSpec) -> int:
    batch = torch.zeros(2, *task.shape).movedim(-1, 1)
    try:
        with torch.no_grad():
            return extractor.eval()(batch).shape[1]
    except Exception as error:
        shape = "x".join(map(str, batch.shape))
        raise InputError(f"model {name}: it cannot turn a batch of shape {shape} into features ({error})") from error
