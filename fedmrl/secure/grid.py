"""Updates as whole numbers on a grid that all devices of a round share, and their sum as a mean again.

Nobody sees single norms or sample counts, so there is no median to bound by. Each device instead bounds its own update
by the usual norms, and adds a vote for the next round's. A vote counts for at most a doubling or a halving.
"""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat

from fedmrl.recipes import Recipe
from fedmrl.screening import NORM_BOUND, WEIGHT_BOUND
from fedmrl.secure.protocol import LARGEST, Abandoned
from fedmrl.shared_model import SharedModel
from fedmrl.tensors import GROUPS, Norms, Weights, clipped, flatten, floats, norms, scaled, unflatten

_REACH = 8.0
"""The largest change of one weight, as a multiple of the usual norm of a whole update."""
_FIRST_GUESS = {"weights": 0.05, "statistics": 0.5}
"""The usual norms before any vote, as a share of the model's own."""
_SMALLEST_NORM = 1e-6
_UNITS = {"weight": 1024, "samples": 1024, "loss": 512, "accuracy": 256, "scored": 1} | dict.fromkeys(GROUPS, 1024)
"""The numbers that follow an update in its vector, and how many grid points make one of each."""


@dataclass(frozen=True)
class Summand:
    """All that a device puts into a sum."""

    change: Weights
    samples: int
    loss: float | None
    accuracy: float | None


@dataclass(frozen=True)
class Mean:
    """All that a sum tells."""

    change: Weights
    usual: Norms
    loss: float
    accuracy: float | None


class Grid(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: PositiveFloat
    statistics: PositiveFloat
    """The usual norms."""
    samples: PositiveFloat | None
    """The usual count. Until a round has shown it, all devices weigh alike."""
    bounded: bool

    @classmethod
    def after(cls, model: SharedModel, recipe: Recipe) -> "Grid":
        guess = {group: _FIRST_GUESS[group] * max(norm, 1.0) for group, norm in norms(model.weights).items()}
        usual = {"samples": None} | guess | model.usual_norms
        return cls.model_validate(usual | {"bounded": recipe.averaging != "mean"})

    @staticmethod
    def length(model: SharedModel) -> int:
        return len(flatten(model.weights)) + len(_UNITS)

    def place(self, summand: Summand, rng: np.random.Generator) -> np.ndarray:
        """The device's vector: its update, bounded, weighted and stochastically rounded, and then its votes."""
        weight = summand.samples / self.samples if self.samples else 1.0
        weight = min(round(weight * _UNITS["weight"]) or 1, LARGEST) / _UNITS["weight"]
        weight = min(weight, WEIGHT_BOUND) if self.bounded else weight
        factors, votes = {}, {}
        for group, norm in norms(summand.change).items():
            usual = getattr(self, group)
            ratio = norm / (usual * math.sqrt(max(weight, 1)))
            shrunk = NORM_BOUND / max(ratio, NORM_BOUND) if self.bounded else 1.0
            factors[group] = weight * shrunk * LARGEST / (_REACH * usual)
            votes[group] = math.log2(min(max(ratio, 0.5), 2))
        points = flatten(scaled(floats(summand.change), factors))
        points += rng.random(len(points), np.float32)
        numbers = votes | {
            "weight": weight,
            "samples": math.log2(summand.samples),
            "loss": summand.loss or 0,
            "accuracy": summand.accuracy or 0,
            "scored": summand.accuracy is not None,
        }
        tail = np.round([numbers[key] * unit for key, unit in _UNITS.items()])
        return np.concatenate([np.floor(points), tail], dtype=np.float32).clip(-LARGEST, LARGEST).astype(np.int32)

    def read(self, total: np.ndarray, devices: int, like: Weights) -> Mean:
        """The mean, held to what devices that keep the rules could have made it."""
        points, tail = np.split(total.clip(-LARGEST * devices, LARGEST * devices), [-len(_UNITS)])
        sums = {key: int(value) / unit for (key, unit), value in zip(_UNITS.items(), tail, strict=True)}
        if sums["weight"] <= 0:
            raise Abandoned("its weights add up to nothing, so some device has sent a wrong vector")
        change = scaled(floats(unflatten(points, like)), self._usual(_REACH / LARGEST / sums["weight"]))
        if self.bounded:
            change = clipped(change, self._usual(NORM_BOUND * math.sqrt(WEIGHT_BOUND)))
        usual = {
            group: max(norm * 2 ** min(max(sums[group] / devices, -1), 1), _SMALLEST_NORM)
            for group, norm in self._usual(1).items()
        }
        return Mean(
            unflatten(flatten(change), like),
            usual | {"samples": 2 ** (sums["samples"] / devices)},
            sums["loss"] / devices,
            sums["accuracy"] / sums["scored"] if sums["scored"] > 0 else None,
        )

    def _usual(self, factor: float) -> Norms:
        return {group: factor * getattr(self, group) for group in GROUPS}
