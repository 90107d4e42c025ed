"""What the training loop, the exchange, the scoring and the export need from a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from fedmrl.methods.readout import Features, Readout
from fedmrl.methods.state import Tensors, copy_into
from fedmrl.methods.turn import Turn
from fedmrl.models.extractors import PaperExtractor
from fedmrl.models.zoo import Classifier
from fedmrl.recipes import Recipe
from fedmrl.server import Server
from fedmrl.task import TaskSpec


class Method(nn.Module, ABC):
    """One client's models. Each child module is a part with its own gradient clip.

    One instance serves many clients in turn, so all that a client keeps between rounds is a parameter or a buffer.
    """

    server: ClassVar[type[Server]] = Server
    defaults: ClassVar[Mapping[str, float]] = {}
    """The method's own settings. Both halves of it find their values in `options`."""
    candidates: ClassVar[Mapping[str, Sequence[float]]] = {}
    """Values of some of them, among which `fedmrl reproduce` chooses on validation data."""
    skips_padding = False
    """Set beside a `loss` that leaves out rows labelled -100, as `cross_entropy` does. A new loss inherits nothing."""

    prior: Tensor
    """Added to every header's logits: the client's log class prior, or zero where the recipe has none."""

    def __init_subclass__(cls) -> None:
        if "loss" in vars(cls):
            cls.skips_padding = vars(cls).get("skips_padding", False)

    def __init__(
        self, task: TaskSpec, recipe: Recipe, model: str, seed: int, options: Mapping[str, float] | None = None
    ) -> None:
        super().__init__()
        self.recipe, self.seed, self.options = recipe, seed, {**self.defaults, **(options or {})}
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

    def shared_part(self) -> nn.Module | None:
        """The module that travels, unless the next three methods say otherwise."""
        return getattr(self, "shared", None)

    def first_state(self) -> Tensors:
        """What the server starts from."""
        part = self.shared_part()
        return {} if part is None else part.state_dict()

    def receive(self, turn: Turn) -> None:
        """Take on a download: before each round's training, and before the final scoring."""
        if (part := self.shared_part()) is not None:
            copy_into(part, turn.download)

    def replaced_by_download(self) -> set[str]:
        """The names in `state_dict` that a client need not keep for its next round."""
        part = self.shared_part() if type(self).receive is Method.receive else None
        places = [place for place, module in self.named_modules() if module is part]
        return {name for place in places for name in self.get_submodule(place).state_dict(prefix=f"{place}.")}

    def send(self, turn: Turn) -> Tensors:
        """What goes up after training: the change from the download, as it was decoded."""
        part = self.shared_part()
        return {} if part is None else {name: now - turn.download[name] for name, now in part.state_dict().items()}

    def personalise(self, turn: Turn) -> None:
        """Adapt to the client's data after the last download. Training never goes on from what this changes."""

    def fit(self, features: Features, y: Tensor) -> None:
        """Fit on held-out samples whatever the readouts need beyond training."""

    def choose_variant(self, scores: dict[str, float]) -> str:
        """The best on validation data; of equals, the cheapest."""
        return max(self.readouts(), key=lambda variant: scores.get(variant, 0.0))

    def ignores_padding(self) -> bool:
        """Whether rows labelled -100 change nothing: so with plain cross-entropy, unless a layer mixes samples."""
        plain = self.skips_padding and not self.recipe.own_losses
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
