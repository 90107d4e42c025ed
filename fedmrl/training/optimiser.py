"""SGD with momentum and a gradient clip, arranged to cross memory as few times as it can.

With millions of weights and a batch of 64, casting and stepping them costs a CPU nearly as much as using them.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedmrl import kernels
from fedmrl.models.stages import Linear
from fedmrl.recipes import Recipe


class Optimiser:
    """Steps one part, from no momentum, while it is entered.

    In bf16 the part's linear and convolutional layers meanwhile hold rounded copies of their weights. The fp32 masters
    are what is stepped, and they go back into the layers on exit.
    """

    def __init__(self, part: nn.Module, rate: float, recipe: Recipe, dtype: torch.dtype) -> None:
        self._rate, self._recipe = rate, recipe
        layers = [layer for layer in part.modules() if type(layer) in (Linear, nn.Linear, nn.Conv1d, nn.Conv2d)]
        rounded = {weight for layer in layers for weight in layer.parameters()}
        self._states = [
            _State(weight, dtype if weight in rounded else weight.dtype)
            for weight in part.parameters()
            if weight.requires_grad
        ]

    def __enter__(self) -> "Optimiser":
        for state in self._states:
            state.weight.data = state.working
        return self

    def __exit__(self, *_: object) -> None:
        for state in self._states:
            state.weight.grad = None
            state.weight.data = state.master

    def step(self) -> None:
        gradients = {state: gradient for state in self._states if (gradient := state.weight.grad) is not None}
        if gradients:
            descend = self._compiled if all(state.arrays for state in self._states) else self._fused
            descend(gradients)
        for state in gradients:
            state.weight.grad = None

    def _compiled(self, gradients: dict["_State", Tensor]) -> None:
        recipe, arrays = self._recipe, [kernels.flat(gradient) for gradient in gradients.values()]
        scale = recipe.clip / max(math.sqrt(sum(map(kernels.sum_of_squares, arrays))), recipe.clip)
        settings = np.array([scale, self._rate, recipe.momentum, recipe.weight_decay], np.float32)
        for state, array in zip(gradients, arrays, strict=True):
            kernels.descend(array, *state.arrays, settings)

    def _fused(self, gradients: dict["_State", Tensor]) -> None:
        """The kernel behind `torch.optim.SGD(fused=True)`. That class costs a second and 100 MB to import."""
        masters, exact = [state.master for state in gradients], [gradient.float() for gradient in gradients.values()]
        excess = torch.stack(torch._foreach_norm(exact)).norm() / self._recipe.clip
        torch._foreach_div_(exact, excess.clamp(min=1))
        torch._fused_sgd_(
            masters,
            exact,
            [state.momentum for state in gradients],
            weight_decay=self._recipe.weight_decay,
            momentum=self._recipe.momentum,
            lr=self._rate,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
        torch._foreach_copy_([state.working for state in gradients], masters)


class _State:
    def __init__(self, weight: nn.Parameter, dtype: torch.dtype) -> None:
        self.weight, self.momentum = weight, torch.zeros_like(weight)
        # Both kernels walk memory in order. Autograd lays out a gradient as its weight, if that has no gaps.
        self.master = weight.data if weight.stride() == self.momentum.stride() else weight.data.clone()
        self.working = self.master.to(dtype)
        self.arrays: tuple[np.ndarray, ...] = ()
        if kernels.suits(weight) and weight.dtype == torch.float32:
            master, momentum = (kernels.flat(tensor).view(np.float32) for tensor in (self.master, self.momentum))
            self.arrays = master, momentum, kernels.flat(self.working)
