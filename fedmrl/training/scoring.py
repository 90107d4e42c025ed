"""Passes over samples that train nothing. They run in fp32, so a score is the exported model's score."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fedmrl.methods.base import Method
from fedmrl.methods.readout import Features
from fedmrl.training.batches import Batch, BatchSource, padded


@torch.no_grad()
def extract(method: Method, source: BatchSource) -> tuple[Features, Tensor]:
    """Each model's features for all samples, and their labels."""
    method.eval()
    models = method.models()
    found = []
    for x, y in source.in_order():
        x = padded(x, -len(x) % (1 << max(len(x).bit_length() - 3, 0)))  # four sizes from one power of two to the next
        found.append(([model.extractor(x)[: len(y)] for model in models.values()], y))
    features = {name: torch.cat([batch[index] for batch, _ in found]) for index, name in enumerate(models)}
    return features, torch.cat([y for _, y in found])


@torch.no_grad()
def accuracies(method: Method, features: Features, y: Tensor) -> dict[str, float]:
    """Percent correct, by variant."""
    return {
        variant: 100 * int((readout(features).argmax(1) == y).sum()) / len(y)
        for variant, readout in method.readouts().items()
    }


@torch.no_grad()
def measure_statistics(model: nn.Module, batches: Iterable[Batch]) -> None:
    """Replace BatchNorm's running statistics with their mean over `batches`."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    momenta = [norm.momentum for norm in norms]
    model.train()
    for done, (x, _) in enumerate(batches if norms else ()):
        for norm in norms:
            norm.momentum = 1 / (done + 1)
        model(x)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
