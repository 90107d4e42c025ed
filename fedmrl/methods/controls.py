"""The two halves of FedMRL, each by itself."""

from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods.base import Method
from fedmrl.methods.readout import Readout
from fedmrl.models.zoo import private_model, shared_model
from fedmrl.task import TaskSpec


class Standalone(Method):
    """The private model trains alone, and nothing is exchanged."""

    skips_padding = True

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        self.private = private_model(model, task, self.recipe, seed)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.private(x) + self.prior, y)

    def readouts(self) -> dict[str, Readout]:
        return {"single-large": self.own_readout("private").shifted(self.prior)}


class FedAvg(Method):
    """Only the shared model (McMahan et al. 2017, arXiv 1602.05629), with the recipe's prior and server step."""

    skips_padding = True

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        self.shared = shared_model(task, self.recipe, seed)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.shared(x) + self.prior, y)

    def readouts(self) -> dict[str, Readout]:
        return {"single-small": self.own_readout("shared").shifted(self.prior)}
