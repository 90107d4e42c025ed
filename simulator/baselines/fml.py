"""Federated mutual learning (Shen et al. 2020, arXiv 2006.16765): the private and the shared model teach each other."""

from typing import ClassVar

from torch import Tensor
from torch.nn import functional as F

from fedmrl.methods import Standalone
from fedmrl.models.zoo import shared_model
from fedmrl.server import PlainMean, Server
from fedmrl.task import TaskSpec
from simulator.baselines.losses import mutual_kl


class TwoModels(Standalone):
    """A private model, which predicts, beside a shared one whose copies are averaged alike."""

    server: ClassVar[type[Server]] = PlainMean

    def build(self, task: TaskSpec, model: str, seed: int) -> None:
        super().build(task, model, seed)
        self.shared = shared_model(task, self.recipe, seed)


class FML(TwoModels):
    defaults: ClassVar = {"mutual": 0.5}
    skips_padding = True

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        private, shared = self.private(x) + self.prior, self.shared(x) + self.prior
        own = F.cross_entropy(private, y) + F.cross_entropy(shared, y)
        return own.lerp(mutual_kl(private, shared, y), self.options["mutual"])
