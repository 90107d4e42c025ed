"""FedKD (Wu et al. 2022, arXiv 2108.13323): mutual distillation, with updates that are cut by SVD both ways.

The paper has every client in every round. Here a client that missed rounds downloads each update that it missed, or
the whole model if that is smaller.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedmrl.methods import CustomServer, Tensors, Turn, Upload
from fedmrl.methods.state import copy_into, count_parameters
from fedmrl.methods.turn import progress
from fedmrl.models.zoo import seeded
from fedmrl.task import TaskSpec
from simulator.baselines.fml import TwoModels
from simulator.baselines.losses import batch_mean, mutual_kl
from simulator.baselines.low_rank import cut, whole

_EPSILON = 1e-4


class CutUpdates(CustomServer):
    """The state has `model/NAME`, its `version`, the latest updates as `VERSION/NAME`, and what each client `holds`."""

    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        model, version = _under("model", state), int(state["version"])
        changes = (whole(upload.tensors, model) for upload in uploads)
        total = next(changes)
        for change in changes:
            total = {name: total[name] + change[name] for name in model}
        mean = {name: (total[name] / len(uploads)).to(model[name].dtype) for name in model}
        update = cut(mean, _energy(self.options, progress(round, self.rounds)))

        state |= _as(version, update) | _as("model", _updated(model, update))
        state |= {f"holds/{upload.name}": torch.tensor(version) for upload in uploads}
        state["version"] += 1
        room = count_parameters(model)
        while update := _under(version, state):
            room -= count_parameters(update)
            if room <= 0:
                state = {name: tensor for name, tensor in state.items() if name not in _as(version, update)}
            version -= 1
        return state

    def download(self, state: Tensors, name: str, classes: Tensor) -> Tensors:
        held = int(state.get(f"holds/{name}", -1))
        parts = range(held, int(state["version"])) if _under(held, state) else ["model"]
        return {key: tensor for part in parts for key, tensor in _as(part, _under(part, state)).items()}


class FedKD(TwoModels):
    server = CutUpdates
    defaults: ClassVar = {"first_energy": 0.95, "last_energy": 0.98}
    skips_padding = True

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        super().build(task, model, seed)
        with seeded(seed, "bridge"):
            self.bridge = nn.Linear(self.shared.width, self.private.width, bias=False)

    def first_state(self) -> Tensors:
        return _as("model", super().first_state()) | {"version": torch.tensor(0)}

    def receive(self, turn: Turn) -> None:
        model = _under("model", turn.download) or self.shared.state_dict()
        for version in sorted({key.partition("/")[0] for key in turn.download} - {"model"}, key=int):
            model = _updated(model, _under(version, turn.download))
        turn.download = model
        super().receive(turn)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Both models' losses hold the features' distance, and each weight must feel it once."""
        r_private, r_shared = self.private.extractor(x), self.shared.extractor(x)
        private, shared = self.private.header(r_private) + self.prior, self.shared.header(r_shared) + self.prior
        own = F.cross_entropy(private, y) + F.cross_entropy(shared, y)
        distance = batch_mean((r_private.float() - self.bridge(r_shared)).square().mean(1), y)
        return own + (mutual_kl(private, shared, y) + distance) / (own.detach() + _EPSILON)

    def send(self, turn: Turn) -> Tensors:
        change = super().send(turn)
        copy_into(self.shared, turn.download)  # later downloads are changes to the server's model, not to this one
        return cut(change, _energy(self.options, turn.progress))


def _energy(options: Mapping[str, float], progress: float) -> float:
    return options["first_energy"] + progress * (options["last_energy"] - options["first_energy"])


def _updated(model: Tensors, update: Tensors) -> Tensors:
    return {name: model[name] + change for name, change in whole(update, model).items()}


def _under(part: str | int, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{part}/"): each for name, each in tensors.items() if name.startswith(f"{part}/")}


def _as(part: str | int, tensors: Tensors) -> Tensors:
    return {f"{part}/{name}": tensor for name, tensor in tensors.items()}
