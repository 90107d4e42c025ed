"""FedAvg, after which each client tunes the header on its own data for as long as its validation loss is the better."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods import FedAvg, Turn
from fedmrl.seeds import generator
from simulator.baselines.descent import descend, shuffled


class FineTunedFedAvg(FedAvg):
    defaults: ClassVar = {"tune_epochs": 20.0}

    def personalise(self, turn: Turn) -> None:
        if not len(turn.train) or not len(turn.validation):
            return
        (train, y), (held_out, truth) = turn.features(turn.train), turn.features(turn.validation)
        header, rng = self.shared.header, generator(turn.seed, "tune")
        # Cross-entropy curves by at most half the features' mean square, so this rate is stable at any scale of them.
        rate = 2 / (train["shared"].square().sum(1).mean().item() + 1)

        def loss(features: Tensor, y: Tensor) -> Tensor:
            return F.cross_entropy(header(features) + self.prior, y)

        @torch.no_grad()
        def checkpoint() -> tuple[float, dict[str, Tensor]]:
            return loss(held_out["shared"], truth).item(), {name: t.clone() for name, t in header.state_dict().items()}

        best = checkpoint()
        for _ in range(int(self.options["tune_epochs"])):
            for batch in shuffled((train["shared"], y), self.recipe.batch_size, 1, rng):
                descend(loss(*batch), header.parameters(), rate)
            best = min(best, checkpoint(), key=lambda each: each[0])
        header.load_state_dict(best[1])
