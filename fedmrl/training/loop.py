"""The training loop of every method, live or simulated. Nothing in a step waits for a GPU."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from fedmrl.hardware import Hardware
from fedmrl.methods.base import Method
from fedmrl.recipes import Recipe
from fedmrl.training.batches import Batch


def train(
    method: Method,
    batches: Iterable[Batch],
    rate: float,
    hardware: Hardware,
    between_steps: Callable[[], None] | None = None,
) -> tuple[int, float]:
    """Take one step on each batch, starting with no momentum. Returns the samples seen and their mean loss."""
    recipe = method.recipe
    parts = [
        _Optimiser(part, rate if name == "shared" else rate * recipe.private_lr, recipe)
        for name, part in method.named_children()
    ]
    method.train()
    seen, total = 0, torch.zeros((), device=hardware.device)
    for x, y in batches:
        with hardware.autocast():
            loss = method.loss(x, y)
        loss.backward()
        for part in parts:
            part.step()
        seen += len(y)
        total.add_(loss.detach(), alpha=len(y))
        if between_steps:
            between_steps()
    return seen, total.item() / seen


class _Optimiser:
    """Fused SGD with momentum for one part, with the gradient clip folded into the same pass over memory."""

    def __init__(self, part: nn.Module, rate: float, recipe: Recipe) -> None:
        self.weights = list(part.parameters())
        self.momenta: dict[Tensor, Tensor] = {}
        self.rate, self.recipe = rate, recipe

    @torch.no_grad()
    def step(self) -> None:
        gradients: dict[Tensor, Tensor] = {weight: weight.grad for weight in self.weights if weight.grad is not None}
        if not gradients:
            return
        for weight in gradients:
            weight.grad = None
            if weight not in self.momenta:
                self.momenta[weight] = torch.zeros_like(weight)
        norm = torch.stack(torch._foreach_norm(list(gradients.values()))).norm()
        sgd(
            list(gradients),
            list(gradients.values()),
            [self.momenta[weight] for weight in gradients],
            fused=True,
            grad_scale=(norm / self.recipe.clip).clamp(min=1),
            weight_decay=self.recipe.weight_decay,
            momentum=self.recipe.momentum,
            lr=self.rate,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
