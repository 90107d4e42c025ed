"""Lend a training step a second core without changing a bit of its result.

Threads within an operation would add its terms in another order. Here each operation keeps one thread, and two that do
not depend on each other run at once.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")

_lent = ContextVar("lent", default=False)


@contextmanager
def lent(whether: bool) -> Iterator[None]:
    token = _lent.set(whether)
    try:
        yield
    finally:
        _lent.reset(token)


def run(first: Callable[[], T], *others: Callable[[], T]) -> list[T]:
    """Each call's result. With a core lent, the first call runs there."""
    if not (_lent.get() and others):
        return [call() for call in (first, *others)]
    beside = _thread().submit(first)
    try:
        results = [call() for call in others]
    finally:
        wait([beside])
    return [beside.result(), *results]


def side_by_side(first: nn.Module, second: nn.Module, x: Tensor) -> Sequence[Tensor]:
    """Both modules' outputs. They share no weight, and `first` draws no random number."""
    if not _lent.get():
        return first(x), second(x)
    return _SideBySide.apply(torch.empty(0, requires_grad=True), x, first, second)


class _SideBySide(torch.autograd.Function):
    """Each module has a graph of its own, since autograd walks one graph on one thread."""

    @staticmethod
    def forward(ctx: Any, _: Tensor, x: Tensor, *modules: nn.Module) -> tuple[Tensor, ...]:
        dtype, casts = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

        def apply(module: nn.Module) -> Tensor:
            with torch.enable_grad(), torch.autocast("cpu", dtype, casts):  # each thread has its own modes
                return module(x)

        ctx.outputs = run(*(partial(apply, module) for module in modules))
        return tuple(output.detach() for output in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        run(*(partial(_back, output, gradient) for output, gradient in zip(ctx.outputs, gradients, strict=True)))
        return None, None, None, None


def _back(output: Tensor, gradient: Tensor) -> None:
    if output.requires_grad:
        # `backward(gradient)` would import sympy to check the shape, which takes half a second.
        with torch.enable_grad():
            (output * gradient).sum().backward()


@cache
def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
