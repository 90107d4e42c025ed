"""Training steps as CUDA graphs. A small model's step takes a GPU less time to do than Python takes to ask for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]

_MOST_VALUES = 2_000_000
"""A larger batch keeps a GPU busy anyway, and its graph would hold a second copy of its activations."""

_latest: dict[torch.device, torch.cuda.CUDAGraph] = {}
"""Never replayed after its round. It keeps alive the memory pool that each later graph reuses."""


@contextmanager
def replayed(step: Step, device: torch.device) -> Iterator[Step]:
    """`step`, run as it is on the first batch of each size, recorded on the second, and replayed from then on.

    It must ask for the same kernels each time, and leave its results in tensors that existed before it.
    """
    seen: set[torch.Size] = set()
    recorded: dict[torch.Size, Step] = {}

    def replaying(x: Tensor, y: Tensor) -> None:
        if x.shape in seen and x.shape not in recorded and x.numel() <= _MOST_VALUES:
            recorded[x.shape] = _record(step, torch.empty_like(x), torch.empty_like(y))
        seen.add(x.shape)
        recorded.get(x.shape, step)(x, y)

    usual, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield replaying
    finally:
        usual.wait_stream(side)
        recorded.clear()


def _record(step: Step, inputs: Tensor, labels: Tensor) -> Step:
    """Without `torch.cuda.graph`, which first waits for the GPU and empties the allocator's cache."""
    graph, before = torch.cuda.CUDAGraph(), _latest.get(inputs.device)
    graph.capture_begin(pool=before.pool() if before else None, capture_error_mode="thread_local")
    try:
        step(inputs, labels)
    finally:
        graph.capture_end()
    _latest[inputs.device] = graph

    def replay(x: Tensor, y: Tensor) -> None:
        inputs.copy_(x)
        labels.copy_(y)
        graph.replay()

    return replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """CUDA cannot record the default stream."""
    return torch.cuda.Stream(device)
