"""FedMRL with other nested headers. Neither variation uses the shared header, unless the recipe gives it a loss."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from fedmrl.methods import FedMRL, Readout


class PrivateHeaderOnly(FedMRL):
    def shared_part(self) -> nn.Module:
        return self.shared if self.recipe.own_losses else self.shared.extractor

    def readouts(self) -> dict[str, Readout]:
        variants = super().readouts()
        if not self.recipe.own_losses:
            del variants["single-small"]
        if len(self.nested_headers()) == 1:
            del variants["mix-small"]
        return variants


class WithoutMRL(PrivateHeaderOnly):
    """The private header scores the whole fused vector, and that is the only loss."""

    def nested_headers(self) -> list[tuple[Tensor, Tensor]]:
        return [(self.private.header.weight, self.private.header.bias)]


class EfficientMRL(PrivateHeaderOnly):
    """MRL-E (Kusupati et al. 2022, arXiv 2205.13147): one header scores each prefix with its own first columns.

    The prefixes grow in equal ratios from d1 to the whole vector. By default they are FedMRL's two.
    """

    defaults: ClassVar = {"prefixes": 2.0}

    def nested_headers(self) -> list[tuple[Tensor, Tensor]]:
        header = self.private.header
        widths = np.geomspace(self.private.width, self.shared.width, max(int(self.options["prefixes"]), 1))
        return [(header.weight[:, : round(width)], header.bias) for width in reversed(widths)]
