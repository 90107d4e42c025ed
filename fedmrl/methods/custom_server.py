"""The server's half of a method that has a rule of its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedmrl import codec
from fedmrl.methods.state import Tensors, as_arrays, as_tensors
from fedmrl.recipes import Recipe
from fedmrl.server import Server
from fedmrl.shared_model import SharedModel, Update


@dataclass(frozen=True)
class Upload:
    name: str
    samples: int
    tensors: Tensors
    """What the client's `Method.send` returned."""


class CustomServer(Server, ABC):
    """Tensors travel exactly as they are given: the recipe's rounding, averaging and server momentum do not apply."""

    @abstractmethod
    def step(self, state: Tensors, uploads: list[Upload], round: int) -> Tensors:
        """The state after a round. `state` is a copy, and `uploads` has at least one, in name order."""

    def download(self, state: Tensors, name: str, classes: Tensor) -> Tensors:
        """What the client `name`, which trains on `classes`, downloads."""
        return state

    @staticmethod
    def upload_bits(recipe: Recipe) -> int:
        return 32

    def downloads(self, state: SharedModel, labels: Mapping[str, np.ndarray]) -> dict[str, bytes]:
        tensors, distinct = _copied(state), dict[bytes, bytes]()

        def encoded(name: str) -> bytes:
            content = codec.encode(as_arrays(self.download(tensors, name, torch.tensor(np.unique(labels[name])))))
            return distinct.setdefault(content, content)

        return {name: encoded(name) for name in labels}

    def advance(self, state: SharedModel, updates: Sequence[Update], round: int) -> SharedModel:
        if not updates:
            return state
        uploads = [_decoded(update) for update in sorted(updates, key=lambda update: update.name)]
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # the same bits on any machine size
        try:
            return SharedModel(as_arrays(self.step(_copied(state), uploads, round)))
        finally:
            torch.set_num_threads(threads)


def _copied(state: SharedModel) -> Tensors:
    """In name order, because a state that was saved and read back must give the same bits."""
    return {name: torch.tensor(state.weights[name]) for name in sorted(state.weights)}


def _decoded(update: Update) -> Upload:
    payload = update.payload.read_bytes() if isinstance(update.payload, Path) else update.payload
    return Upload(update.name, update.samples, as_tensors(dict(sorted(codec.decode(payload).items()))))
