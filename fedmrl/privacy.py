"""Differential privacy for whole devices: DP-FedAvg (McMahan et al. 2018, arXiv 1710.06963) with a fixed denominator.

Each round is one Poisson-sampled Gaussian mechanism. Nothing else that depends on data may enter the model, so there
are no weights by sample count, no bound taken from the round's updates, and no counters.
"""

import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedmrl.defences import Defences
from fedmrl.errors import FedMRLError
from fedmrl.shared_model import SharedModel, Update
from fedmrl.tensors import clipped, flatten, floats, unflatten

Entropy = Callable[[int], bytes]
"""Gives so many random bytes. Live it is `os.urandom`: every device knows the federation's seed."""

_LARGEST_CLIP = 1.0
_DRIFT = 0.03
"""By default the noise of all rounds together moves each weight about this far."""
_SHARES = {"weights": math.sqrt(0.99), "statistics": math.sqrt(0.01)}
"""Of the clip. Their squares add up to one."""


class Spending(BaseModel):
    """What is spent of a budget, with all that it takes to work that out again."""

    epsilon: float
    delta: float
    rounds: int
    """How many models were published, those that were rolled back included."""
    rounds_left: int
    sampling_rate: float
    noise_multiplier: float
    clip: float


class Budget(BaseModel):
    model_config = ConfigDict(frozen=True)

    defences: Defences
    rate: float
    """Each device's chance of being in a round."""
    rounds: int
    """How many models may be published."""
    noise_multiplier: float
    spent: dict[int, float]
    """Epsilon after some numbers of rounds, the last included."""

    def spending(self, rounds: int, population: int) -> Spending:
        """Between two entries of `spent`, epsilon is the later one's."""
        later = [spent for count, spent in self.spent.items() if count >= min(rounds, self.rounds)]
        return Spending(
            epsilon=min(later) if rounds else 0.0,
            delta=self.defences.delta,
            rounds=rounds,
            rounds_left=self.rounds - rounds,
            sampling_rate=self.rate,
            noise_multiplier=self.noise_multiplier,
            clip=self.clip(population),
        )

    def clip(self, population: int) -> float:
        bearable = _DRIFT * self.rate * population / (self.noise_multiplier * math.sqrt(self.rounds))
        return self.defences.privacy_clip or min(_LARGEST_CLIP, bearable)

    def advance(self, model: SharedModel, updates: Iterable[Update], population: int, entropy: Entropy) -> SharedModel:
        """The model after a round, in which `updates` may be none. `population` is how many were sampled from.

        The server's optimiser is left out, since it would lengthen a step that is mostly noise.
        """
        clip, expected = self.clip(population), self.rate * population
        limits = {group: clip * share for group, share in _SHARES.items()}
        deviation = self.noise_multiplier * clip
        total = deviation * gaussian(len(flatten(model.weights)), entropy)
        for update in sorted(updates, key=lambda update: update.name):
            total += flatten(clipped(floats(model.check(update)), limits))
        return SharedModel(model.moved(unflatten(total / expected, model.weights), deviation / expected))


@lru_cache(maxsize=8)
def plan_budget(defences: Defences, rate: float, rounds: int) -> Budget:
    numbers = map(json.dumps, (defences.epsilon, defences.delta, rate, rounds))
    done = subprocess.run([sys.executable, "-m", "fedmrl.accountant", *numbers], capture_output=True, text=True)
    if done.returncode:
        raise FedMRLError(f"The privacy accountant failed: {done.stderr.strip().rpartition(chr(10))[2]}")
    return Budget(defences=defences, rate=rate, rounds=rounds, **json.loads(done.stdout))


def sample(names: Iterable[str], rate: float, entropy: Entropy) -> list[str]:
    """Each with the chance `rate`, whatever happens to the others. So there may be none."""
    candidates = sorted(names)
    return [name for name, draw in zip(candidates, _uniform(len(candidates), entropy), strict=True) if draw < rate]


def gaussian(count: int, entropy: Entropy) -> np.ndarray:
    """By Box-Muller in float64. Rounding the noised model to float32 hides the gaps between its values."""
    radius, angle = _uniform(2 * count, entropy).reshape(2, count)
    return np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)


def _uniform(count: int, entropy: Entropy) -> np.ndarray:
    return (np.frombuffer(entropy(8 * count), "<u8") >> 11) / 2**53
