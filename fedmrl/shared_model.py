"""The server's side of training: the shared model, its download, and the step that a round's updates make."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from fedmrl import codec
from fedmrl.averaging import RULES, Contribution
from fedmrl.errors import BadUpdate
from fedmrl.recipes import Recipe
from fedmrl.screening import Traits
from fedmrl.server_step import accelerated
from fedmrl.tensors import Norms, Weights, pack, unpack

MAX_SAMPLES = 100_000_000
MAX_CHANGE = 1e12
"""Far above any real change, and low enough that no sum of changes overflows float32."""

_VELOCITY = "velocity:"


@dataclass(frozen=True)
class Update:
    """One client's change to the shared model, still encoded. A path is read when it is needed."""

    name: str
    samples: int
    payload: bytes | Path
    traits: Traits | None = None
    """If they are known already, a round of many updates decodes each one time less."""

    def content(self) -> bytes:
        return self.payload.read_bytes() if isinstance(self.payload, Path) else bytes(self.payload)

    @property
    def size(self) -> int:
        return self.payload.stat().st_size if isinstance(self.payload, Path) else len(self.payload)


@dataclass(frozen=True)
class SharedModel:
    weights: Weights
    velocity: Weights = field(default_factory=dict)
    usual_norms: Norms = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        velocity = {_VELOCITY + name: array for name, array in self.velocity.items()}
        return pack(self.weights | velocity, {"usual_norms": self.usual_norms})

    @classmethod
    def from_bytes(cls, content: bytes) -> "SharedModel":
        arrays, about = unpack(content)
        velocity = {name.removeprefix(_VELOCITY): arrays.pop(name) for name in list(arrays) if _VELOCITY in name}
        return cls(arrays, velocity, about["usual_norms"])

    def snapshot(self, recipe: Recipe) -> bytes:
        """What clients download."""
        return codec.encode(self.weights, recipe.download_bits)

    def check(self, update: Update) -> Weights:
        """The decoded change. Raises `BadUpdate` unless `advance` can use it."""
        if not 0 < update.samples <= MAX_SAMPLES:
            raise BadUpdate(f"a count of {update.samples} samples is not between 1 and {MAX_SAMPLES:,}")
        change = self._decode(update)
        if change.keys() != self.weights.keys():
            raise BadUpdate("its tensors are not named as the shared model's are")
        for name, weight in self.weights.items():
            array = change[name]
            if (array.shape, array.dtype) != (weight.shape, weight.dtype):
                raise BadUpdate(f"{name} is {array.dtype} {array.shape}, not {weight.dtype} {weight.shape}")
            if not -MAX_CHANGE < array.min() <= array.max() < MAX_CHANGE:
                raise BadUpdate(f"{name} holds values that are huge or not finite")
        return self._feasible(change)

    def advance(self, updates: Sequence[Update], recipe: Recipe) -> "SharedModel":
        """The model after a round. Updates are folded in name order, so their order of arrival changes no bit."""
        if not updates:
            return self
        ordered = sorted(updates, key=lambda update: update.name)
        change_of = lru_cache(maxsize=16)(lambda position: self._feasible(self._decode(ordered[position])))
        base = cache(partial(codec.as_decoded, self.weights, recipe.download_bits))

        def traits_of(position: int) -> Traits:
            update = ordered[position]
            return update.traits or Traits.of(change_of(position), update.samples, base())

        contributions = [
            Contribution(update.samples, partial(change_of, i), partial(traits_of, i))
            for i, update in enumerate(ordered)
        ]
        change, usual_norms = RULES[recipe.averaging](contributions, self.usual_norms)
        return self.stepped(change, usual_norms, recipe)

    def stepped(self, change: Weights, usual_norms: Norms, recipe: Recipe) -> "SharedModel":
        """The model after the server's optimiser has taken in a round's averaged change."""
        steps, velocity = accelerated(change, self.velocity, recipe)
        return SharedModel(self.moved(steps), velocity, usual_norms)

    def moved(self, steps: Weights, smallest_variance: float = 1e-8) -> Weights:
        weights = {}
        for name, weight in self.weights.items():
            weights[name] = np.asarray(weight + steps[name], weight.dtype)
            if name.endswith(".running_var"):
                weights[name] = np.maximum(weights[name], smallest_variance)
        return weights

    def with_classes(self, count: int) -> "SharedModel":
        """The same model with zero rows in its header for classes that were appended."""

        def grown(arrays: Weights) -> Weights:
            return arrays | {
                name: np.pad(array, [(0, count - len(array))] + [(0, 0)] * (array.ndim - 1))
                for name, array in arrays.items()
                if name.startswith("header.")
            }

        return replace(self, weights=grown(self.weights), velocity=grown(self.velocity))

    def _decode(self, update: Update) -> Weights:
        return codec.decode(update.content(), sum(weight.size for weight in self.weights.values()))

    def _feasible(self, change: Weights) -> Weights:
        """The nearest change in which no client has a variance below zero."""
        return {
            name: np.maximum(array, -self.weights[name]) if name.endswith(".running_var") else array
            for name, array in change.items()
        }
