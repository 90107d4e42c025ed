"""FedGH (Yi et al. 2023, arXiv 2303.13137): the server trains one header for all on the clients' prototypes."""

from typing import ClassVar

from torch import nn
from torch.nn import functional as F

from fedmrl.methods import CustomServer, Tensors, Upload
from fedmrl.seeds import generator
from simulator.baselines.descent import descend, shuffled
from simulator.baselines.prototypes import SendsPrototypes, pooled


class TrainedHeader(CustomServer):
    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        """One step for each prototype."""
        weight, bias = state["weight"].requires_grad_(), state["bias"].requires_grad_()
        rng = generator(self.seed, "server", round)
        for row, y in shuffled(pooled(uploads), 1, self.options["server_epochs"], rng):
            descend(F.cross_entropy(F.linear(row, weight, bias), y), [weight, bias], self.options["server_lr"])
        return state


class FedGH(SendsPrototypes):
    server = TrainedHeader
    defaults: ClassVar = {"server_epochs": 1.0, "server_lr": 0.01}

    def shared_part(self) -> nn.Module:
        return self.private.header
