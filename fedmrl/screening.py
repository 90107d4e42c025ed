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
_CONFIDENCE_GAP = 0.03


@dataclass(frozen=True)
class Traits:
    samples: int
    norms: Norms
    outwards: float
    """How far it points along the filters that feed a normalisation layer, in deviations of a random direction."""
    confidence: float
    """The cosine between the header and its change. Labels that contradict the model pull it down."""

    @classmethod
    def of(cls, change: Weights, samples: int, base: Weights) -> "Traits":
        """`base` is the model as the device decoded it. Its normalised filters are those without a bias."""
        filters = [name for name in base if base[name].ndim > 2 and f"{name.rpartition('.')[0]}.bias" not in base]
        outwards = _cosine(change, base, filters) * math.sqrt(sum(base[name].size for name in filters))
        confidence = _cosine(change, base, [name for name in base if name == "header.weight"])
        return cls(samples, norms(change), outwards, confidence)


def reversals(traits: Sequence[Traits]) -> list[bool]:
    """Which updates are training run backwards. Those of at least half of the round are not.

    The gradient of a normalised filter is at right angles to it whatever the data, and weight decay pulls it in. So
    updates point inwards, however unlike their devices are. A recipe without weight decay may turn that round for all.
    """
    usually_inwards = median_low(each.outwards for each in traits) < 0
    return [usually_inwards and each.outwards > _CHANCE for each in traits]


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
    everyone, found = list(traits.values()), {}
    lengths = sizes(everyone, "weights")
    usual_length, usual = median_low(lengths), median(each.confidence for each in everyone)
    spread = median(abs(each.confidence - usual) for each in everyone)
    for name, each, length, is_reversed in zip(traits, everyone, lengths, reversals(everyone), strict=True):
        if is_reversed:
            found[name] = "reversed"
        elif length > NORM_BOUND * usual_length:
            found[name] = "oversized"
        elif each.confidence < usual - max(_CONFIDENCE_GAP, 2 * spread):
            found[name] = "contrary"
    return found


def _cosine(first: Weights, second: Weights, names: list[str]) -> float:
    def product(a: Weights, b: Weights) -> float:
        return sum(float(np.einsum("i,i", a[name].ravel(), b[name].ravel())) for name in sorted(names))

    return product(first, second) / (math.sqrt(product(first, first) * product(second, second)) or 1)
