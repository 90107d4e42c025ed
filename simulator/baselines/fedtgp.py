"""FedTGP (Zhang et al. 2024, arXiv 2401.03230): FedProto, with prototypes that the server trains to lie far apart."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedmrl.methods import Tensors, Upload, class_means
from fedmrl.models.zoo import seeded
from fedmrl.seeds import generator
from simulator.baselines.descent import descend, shuffled
from simulator.baselines.fedproto import FedProto, MeanPrototypes
from simulator.baselines.prototypes import pooled

_TRAINED = ("embeddings", "hidden.weight", "hidden.bias", "output.weight", "output.bias")


def generated(state: Tensors) -> Tensor:
    hidden = F.linear(state["embeddings"], state["hidden.weight"], state["hidden.bias"]).relu()
    return F.linear(hidden, state["output.weight"], state["output.bias"])


def widest_gap(centres: Tensor) -> float:
    """The largest distance from a centre to its nearest neighbour. It is infinite for one centre."""
    return torch.cdist(centres, centres).fill_diagonal_(torch.inf).amin(1).max().item()


def margin_loss(rows: Tensor, y: Tensor, prototypes: Tensor, margin: float) -> Tensor:
    return F.cross_entropy(-(torch.cdist(rows, prototypes) + margin * F.one_hot(y, len(prototypes))), y)


class TrainedPrototypes(MeanPrototypes):
    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        sent, rng = pooled(uploads), generator(self.seed, "server", round)
        margin = min(self.options["margin"], widest_gap(class_means(*sent)["rows"]))
        weights = [state[name].requires_grad_() for name in _TRAINED]
        for rows, y in shuffled(sent, self.recipe.batch_size, self.options["server_epochs"], rng):
            descend(margin_loss(rows, y, generated(state), margin), weights, self.options["server_lr"])
        state["known"][sent[1]] = True
        return state | {"prototypes": generated(state)}

    def download(self, state: Tensors, name: str, classes: Tensor) -> Tensors:
        """A client predicts with the prototypes of all classes, not only its own."""
        return super().download(state, name, torch.arange(len(state["known"])))


class FedTGP(FedProto):
    server = TrainedPrototypes
    defaults: ClassVar = {"lambda": 10.0, "nearest": 1.0, "margin": 100.0, "server_epochs": 100.0, "server_lr": 0.01}
    candidates: ClassVar = {}

    def first_state(self) -> Tensors:
        classes, width = self.prototypes.shape
        with seeded(self.seed, "prototypes"):
            layers = nn.ModuleDict({"hidden": nn.Linear(width, width), "output": nn.Linear(width, width)})
            return super().first_state() | {"embeddings": torch.randn(classes, width)} | layers.state_dict()
