"""FedMRL (Yi et al. 2024, arXiv 2406.00488): two extractors, a projector, and two headers on nested prefixes.

With the recipe's `own_losses` it differs from the paper: each model learns from its own header, the nested loss trains
only the projector, and held-out data decides how far each variant trusts the private side.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods.base import Method
from fedmrl.methods.blending import fit_shares
from fedmrl.methods.readout import Features, Readout, weighted_sum
from fedmrl.models.stages import Linear
from fedmrl.models.zoo import private_model, seeded, shared_model
from fedmrl.second_core import side_by_side
from fedmrl.task import TaskSpec


class FedMRL(Method):
    skips_padding = True
    small_shares: Tensor
    large_shares: Tensor

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        self.shared = shared_model(task, self.recipe, seed)
        self.private = private_model(model, task, self.recipe, seed)
        with seeded(seed, "projector"):
            self.projector = Linear(self.shared.width + self.private.width, self.private.width)
        self.register_buffer("small_shares", torch.tensor([1.0, 0.0]))
        self.register_buffer("large_shares", torch.tensor([1.0, 0.0, 0.0]))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        shared, private = side_by_side(self.shared.extractor, self.private.extractor, x)
        joined = torch.cat([shared, private], dim=1)
        if not self.recipe.own_losses:
            return self._nested_loss(joined, y, train_headers=True)

        teacher = self.shared.header(shared) + self.prior
        student = self.private.header(private) + self.prior
        truth = torch.zeros_like(teacher).scatter_(1, y[:, None], 1.0)
        target = truth.lerp(teacher.detach().softmax(1), self.recipe.distil)
        own = F.cross_entropy(teacher, y) + F.cross_entropy(student, target)
        return own + self._nested_loss(joined.detach(), y, train_headers=False)

    def nested_headers(self) -> list[tuple[Tensor, Tensor]]:
        """Weights and biases, coarsest first. Each scores as long a prefix of the fused vector as it is wide."""
        return [(header.weight, header.bias) for header in (self.shared.header, self.private.header)]

    def _nested_loss(self, joined: Tensor, y: Tensor, train_headers: bool) -> Tensor:
        fused = self.projector(joined)

        def header_loss(header: tuple[Tensor, Tensor]) -> Tensor:
            weight, bias = (w if train_headers else w.detach() for w in header)
            return F.cross_entropy(F.linear(fused[:, : weight.shape[1]], weight, bias) + self.prior, y)

        return reduce(torch.add, map(header_loss, self.nested_headers()))

    def readouts(self) -> dict[str, Readout]:
        small, large = self._members()
        blended = self.recipe.own_losses
        variants = {
            "single-small": self.own_readout("shared"),
            "single-large": self.own_readout("private"),
            "mix-small": weighted_sum(small, self.small_shares) if blended else small[-1],
            "mix-large": weighted_sum(large, self.large_shares) if blended else large[-1],
        }
        return {variant: readout.shifted(self.prior) for variant, readout in variants.items()}

    def fit(self, features: Features, y: Tensor) -> None:
        if self.recipe.own_losses:
            for shares, members in zip((self.small_shares, self.large_shares), self._members(), strict=True):
                shares.copy_(fit_shares([member(features) for member in members], self.prior, y))

    def choose_variant(self, scores: dict[str, float]) -> str:
        return super().choose_variant(scores) if self.recipe.own_losses else "mix-large"

    def _members(self) -> tuple[list[Readout], list[Readout]]:
        """What mix-small and mix-large are blended from: the shared model first, the paper's variant last."""
        shared, private = self.own_readout("shared"), self.own_readout("private")
        headers = self.nested_headers()
        return [shared, self._folded(*headers[0])], [shared, private, self._folded(*headers[-1])]

    def _folded(self, weight: Tensor, bias: Tensor) -> Readout:
        """The projector's first rows and then a header, multiplied out into one linear map."""
        rows, d1 = weight.shape[1], self.shared.width
        weight, bias = weight @ self.projector.weight[:rows], F.linear(self.projector.bias[:rows], weight, bias)
        return Readout({"shared": weight[:, :d1], "private": weight[:, d1:]}, bias)
