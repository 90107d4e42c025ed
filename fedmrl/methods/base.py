"""What the training loop, the scoring and the export need from a method."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from fedmrl.methods.readout import Features, Readout
from fedmrl.models.extractors import PaperExtractor
from fedmrl.models.zoo import Classifier
from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec


class Method(nn.Module, ABC):
    """One client's models. Each child module is a part with its own gradient clip; the one named `shared` travels."""

    plain_cross_entropy = False
    """Set by a method whose loss uses the labels in `cross_entropy` and nowhere else."""

    prior: Tensor
    """Added to every header's logits: the client's log class prior, or zero where the recipe has none."""

    def __init__(self, task: TaskSpec, recipe: Recipe, model: str, seed: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.register_buffer("prior", torch.zeros(len(task.classes)))
        self.build(task, model, seed)

    @abstractmethod
    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        """Make the parts."""

    @abstractmethod
    def loss(self, x: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def readouts(self) -> dict[str, Readout]:
        """Each inference variant, cheapest first."""

    def fit(self, features: Features, y: Tensor) -> None:
        """Fit on held-out samples whatever the readouts need beyond training."""

    def choose_variant(self, scores: dict[str, float]) -> str:
        """The best on validation data; of equals, the cheapest."""
        return max(self.readouts(), key=lambda variant: scores.get(variant, 0.0))

    def ignores_padding(self) -> bool:
        """Whether rows labelled -100 change nothing: so with plain cross-entropy, unless a layer mixes samples."""
        plain = self.plain_cross_entropy and not self.recipe.own_losses
        return plain and all(isinstance(model.extractor, PaperExtractor) for model in self.models().values())

    def models(self) -> dict[str, Classifier]:
        return {name: part for name, part in self.named_children() if isinstance(part, Classifier)}

    def count_classes(self, y: Tensor) -> None:
        """Set the prior from the training labels. A class that the client lacks is unlikely, not impossible."""
        if self.recipe.prior:
            counts = torch.bincount(y, minlength=len(self.prior)) + self.recipe.prior
            self.prior.copy_((counts / counts.sum()).log())

    def own_readout(self, part: str) -> Readout:
        """One model's header on its own features, without the prior."""
        header = self.models()[part].header
        return Readout({part: header.weight}, header.bias)
