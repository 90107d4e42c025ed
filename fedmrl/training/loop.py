"""The training loop of every method, live or simulated. Nothing in a step waits for a GPU."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch
from torch import Tensor

from fedmrl import second_core
from fedmrl.hardware import Hardware
from fedmrl.methods.base import Method
from fedmrl.training.batches import Batch, padded
from fedmrl.training.optimiser import Optimiser

_IGNORED = -100


def train(
    method: Method,
    batches: Iterable[Batch],
    rate: float,
    hardware: Hardware,
    between_steps: Callable[[], None] | None = None,
) -> tuple[int, float]:
    """Take one step on each batch. Returns the samples seen and their mean loss."""
    recipe = method.recipe
    seen, total = 0, torch.zeros((), device=hardware.device)
    pads = method.ignores_padding()
    method.train()
    with ExitStack() as stack:
        optimisers = []
        for name, part in method.named_children():
            own_rate = rate if name == "shared" else rate * recipe.private_lr
            optimisers.append(stack.enter_context(Optimiser(part, own_rate, recipe, hardware.dtype)))
        for x, y in batches:
            with hardware.autocast():
                loss = method.loss(*_padded(x, y, recipe.batch_size)) if pads else method.loss(x, y)
            loss.backward()
            second_core.run(*(optimiser.step for optimiser in optimisers))
            seen += len(y)
            total.add_(loss.detach(), alpha=len(y))
            if between_steps:
                between_steps()
    return seen, total.item() / seen


def _padded(x: Tensor, y: Tensor, batch_size: int) -> Batch:
    """A leftover batch filled up to a multiple of an eighth of a whole one, with rows that cross-entropy skips."""
    missing = (batch_size - len(y)) % max(batch_size // 8, 1) if len(y) < batch_size else 0
    return (padded(x, missing), torch.cat([y, y.new_full([missing], _IGNORED)])) if missing else (x, y)
