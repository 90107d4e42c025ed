"""FedProto (Tan et al. 2022, arXiv 2105.00243): features are pulled towards the federation's mean for their class.

Prototypes are measured after training, not during it, and a class that no client of a round holds keeps its last one.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods import CustomServer, Readout, Tensors, Turn, Upload, class_means
from fedmrl.task import TaskSpec
from simulator.baselines.losses import batch_mean, rows_for
from simulator.baselines.prototypes import SendsPrototypes, pooled

_NEVER_NEAREST = 50.0


class MeanPrototypes(CustomServer):
    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        means = class_means(*pooled(uploads))
        state["prototypes"][means["classes"]] = means["rows"]
        state["known"][means["classes"]] = True
        return state

    def download(self, state: Tensors, name: str, classes: Tensor) -> Tensors:
        classes = classes[state["known"][classes]]
        return {"classes": classes, "rows": state["prototypes"][classes]}


class FedProto(SendsPrototypes):
    server = MeanPrototypes
    defaults: ClassVar = {"lambda": 1.0, "nearest": 0.0}
    candidates: ClassVar = {"lambda": (0.1, 1.0, 10.0)}
    skips_padding = True
    prototypes: Tensor
    known: Tensor

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        super().build(task, model, seed)
        self.register_buffer("prototypes", torch.zeros(len(task.classes), self.private.width))
        self.register_buffer("known", torch.zeros(len(task.classes), dtype=torch.bool))

    def first_state(self) -> Tensors:
        return {"prototypes": torch.zeros_like(self.prototypes), "known": torch.zeros_like(self.known)}

    def receive(self, turn: Turn) -> None:
        self.prototypes.zero_()[turn.download["classes"]] = turn.download["rows"]
        self.known.zero_()[turn.download["classes"]] = True

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        features = self.private.extractor(x)
        pull = (features - rows_for(self.prototypes, y)).square().mean(1) * rows_for(self.known, y)
        own = F.cross_entropy(self.private.header(features) + self.prior, y)
        return own + self.options["lambda"] * batch_mean(pull, y)

    def readouts(self) -> dict[str, Readout]:
        """The nearest prototype p maximises 2 p.r - p.p. A class without one scores well below some class with one."""
        rows = torch.where(self.known[:, None], self.prototypes, self.prototypes[self.known.int().argmax()])
        nearest = Readout({"private": 2 * rows}, -rows.square().sum(1) - _NEVER_NEAREST * ~self.known)
        return super().readouts() | {"nearest-prototype": nearest}

    def choose_variant(self, scores: dict[str, float]) -> str:
        return "nearest-prototype" if self.options["nearest"] else "single-large"
