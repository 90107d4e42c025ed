"""SGD with momentum and a gradient clip, arranged to cross memory as few times as it can.

With millions of weights and a batch of 64, casting and stepping them costs a CPU nearly as much as using them.
"""

import torch
from torch import Tensor, nn

from fedmrl.recipes import Recipe

_SLICE = 65_536
"""Weights that a CPU steps at a time, so that their gradient, master and momentum meet in the core's own cache."""


class Optimiser:
    """Steps one part, from no momentum, while it is entered.

    In bf16 the part's linear and convolutional layers meanwhile hold rounded copies of their weights. The fp32 masters
    are what is stepped, and they go back into the layers on exit.
    """

    def __init__(self, part: nn.Module, rate: float, recipe: Recipe, dtype: torch.dtype) -> None:
        self._rate, self._recipe = rate, recipe
        layers = [layer for layer in part.modules() if type(layer) in (nn.Linear, nn.Conv1d, nn.Conv2d)]
        rounded = {weight for layer in layers for weight in layer.parameters()}
        self._states = [
            _State(weight, dtype if weight in rounded else weight.dtype)
            for weight in part.parameters()
            if weight.requires_grad
        ]
        self._scratch = torch.empty(_SLICE)

    def __enter__(self) -> "Optimiser":
        for state in self._states:
            state.weight.data = state.working
        return self

    def __exit__(self, *_: object) -> None:
        for state in self._states:
            state.weight.grad = None
            state.weight.data = state.master

    def step(self) -> None:
        gradients = {state: state.weight.grad for state in self._states if state.weight.grad is not None}
        if not gradients:
            return
        excess = torch.stack(torch._foreach_norm(list(gradients.values()))).float().norm() / self._recipe.clip
        # Reading the norm is free on a CPU, and spares a pass. On a GPU it would be a wait.
        divisor = None if excess.is_cpu and excess.item() <= 1 else excess.clamp(min=1)

        for state in gradients:
            state.weight.grad = None
        for state in [state for state in gradients if state.slices]:
            pieces = gradients.pop(state).view(-1).split(_SLICE)
            for (working, master, momentum), piece in zip(state.slices, pieces, strict=True):
                self._sgd([master], [self._scratch[: len(piece)].copy_(piece)], [momentum], divisor)
                working.copy_(master)
        if gradients:
            masters, momenta = [state.master for state in gradients], [state.momentum for state in gradients]
            self._sgd(masters, [gradient.float() for gradient in gradients.values()], momenta, divisor)
            torch._foreach_copy_([state.working for state in gradients], masters)

    def _sgd(
        self, masters: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], divisor: Tensor | None
    ) -> None:
        """The kernel behind `torch.optim.SGD(fused=True)`. That class costs a second and 100 MB to import."""
        if divisor is not None:
            torch._foreach_div_(gradients, divisor)
        torch._fused_sgd_(
            masters,
            gradients,
            momenta,
            weight_decay=self._recipe.weight_decay,
            momentum=self._recipe.momentum,
            lr=self._rate,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )


class _State:
    def __init__(self, weight: nn.Parameter, dtype: torch.dtype) -> None:
        self.weight, self.master = weight, weight.data
        self.working, self.momentum = self.master.to(dtype), torch.zeros_like(self.master)
        self.slices: list[tuple[Tensor, ...]] = []
        if weight.is_cpu and dtype != weight.dtype and weight.numel() > _SLICE and weight.is_contiguous():
            flat = (tensor.view(-1).split(_SLICE) for tensor in (self.working, self.master, self.momentum))
            self.slices = list(zip(*flat, strict=True))
