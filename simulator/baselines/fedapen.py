"""FedAPEN (Qin et al., KDD 2023): mutual learning, and a mix of both models whose weight each client fits."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods import Readout, Turn
from fedmrl.methods.readout import weighted_sum
from fedmrl.seeds import generator
from fedmrl.task import TaskSpec
from simulator.baselines.descent import descend, shuffled
from simulator.baselines.fml import TwoModels
from simulator.baselines.losses import mutual_kl

_HELD_OUT = 0.05


class FedAPEN(TwoModels):
    defaults: ClassVar = {"mix_epochs": 10.0, "mix_lr": 1e-3}
    skips_padding = True
    private_share: Tensor

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        super().build(task, model, seed)
        self.register_buffer("private_share", torch.tensor(0.5))

    def receive(self, turn: Turn) -> None:
        """The same samples are held out in every round, so that neither model ever trains on them."""
        super().receive(turn)
        rng = generator(turn.seed, "held out")
        order, count = rng.permutation(len(turn.train)), int(_HELD_OUT * len(turn.train))
        held_out, turn.train = turn.train.subset(order[:count]), turn.train.subset(order[count:])
        if count:
            features, y = turn.features(held_out)
            logits = (self.own_readout(part).shifted(self.prior)(features).detach() for part in ("private", "shared"))
            share = self.private_share.detach().requires_grad_()  # the same memory
            for private, shared, truth in shuffled(
                (*logits, y), self.recipe.batch_size, self.options["mix_epochs"], rng
            ):
                descend(F.cross_entropy(shared.lerp(private, share), truth), [share], self.options["mix_lr"])
                share.data.clamp_(0, 1)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        private, shared = self.private(x) + self.prior, self.shared(x) + self.prior
        mixes = shared.detach().lerp(private, self.private_share), shared.lerp(private.detach(), self.private_share)
        return sum((F.cross_entropy(z, y) for z in (private, shared, *mixes)), mutual_kl(private, shared, y))

    def readouts(self) -> dict[str, Readout]:
        shares = torch.stack([self.private_share, 1 - self.private_share])
        return {
            "mix": weighted_sum([self.own_readout("private"), self.own_readout("shared")], shares).shifted(self.prior)
        }
