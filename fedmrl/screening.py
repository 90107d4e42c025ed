"""What one update shows of the device that sent it, and which updates of a round stand out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median, median_low

import numpy as np

from fedmrl.tensors import Norms, Weights, norms

NORM_BOUND = 2.0
WEIGHT_BOUND = 5.0

_CHANCE = 2.0
"""How far along the filters an update may point, in standard deviations of a random direction."""
_CONFIDENCE_GAP = 0.05


@dataclass(frozen=True)
class Traits:
    samples: int
    norms: Norms
    reversed: bool
    """It lengthens the filters that feed a normalisation layer.

    Their gradient is at right angles to them whatever the data, and weight decay pulls them in. So training never moves
    them outwards along the direction that they began in, and an update that does is training run backwards.
    """
    confidence: float
    """The cosine between the header and its change. Labels that contradict the model pull it down."""

    @classmethod
    def of(cls, change: Weights, samples: int, base: Weights) -> "Traits":
        """`base` is the model as the device decoded it. Its normalised filters are those without a bias."""
        filters = [name for name in base if base[name].ndim > 2 and f"{name.rpartition('.')[0]}.bias" not in base]
        outwards = _cosine(change, base, filters) * math.sqrt(sum(base[name].size for name in filters))
        confidence = _cosine(change, base, [name for name in base if name == "header.weight"])
        return cls(samples, norms(change), outwards > _CHANCE, confidence)


def capped_counts(traits: Sequence[Traits]) -> np.ndarray:
    return np.minimum([each.samples for each in traits], WEIGHT_BOUND * median_low(each.samples for each in traits))


def sizes(traits: Sequence[Traits], group: str) -> np.ndarray:
    """Norms that can be compared: a client with more data takes more steps, so each is over the root of its count."""
    ratios = capped_counts(traits) / median_low(each.samples for each in traits)
    return np.array([each.norms[group] for each in traits]) / np.sqrt(np.maximum(ratios, 1))


def standing_out(traits: Mapping[str, Traits]) -> dict[str, str]:
    """The devices whose update is unlike the rest of its round, and how."""
    if not traits:
        return {}
    lengths, found = sizes(list(traits.values()), "weights"), {}
    usual_length, usual = median_low(lengths), median(each.confidence for each in traits.values())
    spread = median(abs(each.confidence - usual) for each in traits.values())
    for (name, each), length in zip(traits.items(), lengths, strict=True):
        if each.reversed:
            found[name] = "reversed"
        elif length > NORM_BOUND * usual_length:
            found[name] = "oversized"
        elif each.confidence < usual - max(_CONFIDENCE_GAP, 3 * spread):
            found[name] = "contrary"
    return found


def _cosine(first: Weights, second: Weights, names: list[str]) -> float:
    def product(a: Weights, b: Weights) -> float:
        return sum(float(np.einsum("i,i", a[name].ravel(), b[name].ravel())) for name in sorted(names))

    return product(first, second) / (math.sqrt(product(first, first) * product(second, second)) or 1)
