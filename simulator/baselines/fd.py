"""Federated distillation (Jeong et al. 2018, arXiv 1811.11479): clients share their mean answer for each class.

The paper has every client in every round. Here the server remembers each client's latest answers, so that a class has
a teacher even if its other holders were not selected in the round before.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods import CustomServer, Standalone, Tensors, Turn, Upload, class_means
from fedmrl.task import TaskSpec
from simulator.baselines.losses import batch_mean, rows_for


class MeanOfOthers(CustomServer):
    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        for upload in uploads:
            classes, rows = upload.tensors["classes"], upload.tensors["rows"]
            state["sums"][classes], state["holders"][classes] = self._others(state, upload.name, classes)
            state["sums"][classes] += rows
            state["holders"][classes] += 1
            state[f"rows of {upload.name}"] = rows
        return state

    def download(self, state: Tensors, name: str, classes: Tensor) -> Tensors:
        sums, holders = self._others(state, name, classes)
        taught = holders > 0
        return {"classes": classes[taught], "rows": (sums[taught] / holders[taught, None]).float()}

    def _others(self, state: Tensors, name: str, classes: Tensor) -> tuple[Tensor, Tensor]:
        """For a client's classes, the sum of the other clients' rows, and their number."""
        sums, holders, own = state["sums"][classes], state["holders"][classes], state.get(f"rows of {name}")
        return (sums, holders) if own is None else (sums - own, holders - 1)


class FD(Standalone):
    server = MeanOfOthers
    defaults: ClassVar = {"gamma": 1.0}
    skips_padding = True
    teachers: Tensor

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        super().build(task, model, seed)
        self.register_buffer("teachers", torch.zeros(len(task.classes), len(task.classes)))

    def first_state(self) -> Tensors:
        classes = len(self.teachers)
        return {"sums": torch.zeros(classes, classes).double(), "holders": torch.zeros(classes).long()}

    def receive(self, turn: Turn) -> None:
        self.teachers.zero_()[turn.download["classes"]] = turn.download["rows"]

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        log_p = (self.private(x) + self.prior).log_softmax(1)
        distillation = -(rows_for(self.teachers, y) * log_p).sum(1)  # zero for a class without a teacher
        return F.nll_loss(log_p, y) + self.options["gamma"] * batch_mean(distillation, y)

    def send(self, turn: Turn) -> Tensors:
        features, y = turn.features(turn.train)
        return class_means(self.readouts()["single-large"](features).softmax(1), y)
