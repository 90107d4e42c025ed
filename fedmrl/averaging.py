"""Averaging rules: a round's changes in, one change out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from fedmrl.tensors import Weights, is_statistic

NORM_BOUND = 2.0
WEIGHT_BOUND = 5.0


@dataclass(frozen=True)
class Contribution:
    samples: int
    change: Callable[[], Weights]
    """Decodes on each call, so that a round of any size holds few changes in memory."""


Norms = dict[str, float]
"""By group of tensors. Trained weights and normalisation statistics differ in scale, so each has its own norm."""

Rule = Callable[[Sequence[Contribution], Norms], tuple[Weights, Norms]]
"""Also takes the usual norms of the round before, and returns this round's."""


def mean(contributions: Sequence[Contribution], usual: Norms) -> tuple[Weights, Norms]:
    """The mean, weighted by sample count."""
    total = sum(each.samples for each in contributions)
    shares = [dict.fromkeys(_GROUPS, each.samples / total) for each in contributions]
    return _weighted_sum(contributions, shares), usual


def bounded(contributions: Sequence[Contribution], usual: Norms) -> tuple[Weights, Norms]:
    """The weighted mean, after capping each sample count and each norm at a multiple of the round's median.

    A client with more data takes more steps, so norms are compared after dividing by the root of the capped count.
    Last round's median votes too, which bounds a client that is alone in its round or one of two.
    """
    middle = median_low(each.samples for each in contributions)
    counts = np.array([min(each.samples, WEIGHT_BOUND * middle) for each in contributions])
    norms = [_norms(each.change()) for each in contributions]
    factors, now = {}, dict(usual)
    for group in _GROUPS:
        sizes = np.array([norm[group] for norm in norms]) / np.sqrt(np.maximum(counts / middle, 1))
        votes = [size for size in (*sizes, usual.get(group, 0.0)) if size > 0]
        limit = NORM_BOUND * median_low(votes or [1.0])
        factors[group] = limit / np.maximum(sizes, limit) * counts / counts.sum()
        if sizes.any():
            now[group] = float(min(median_low(sizes[sizes > 0]), limit))
    shares = [{group: float(factors[group][i]) for group in _GROUPS} for i in range(len(contributions))]
    return _weighted_sum(contributions, shares), now


RULES: dict[str, Rule] = {"mean": mean, "bounded": bounded}

_GROUPS = ("weights", "statistics")


def _group(name: str) -> str:
    return "statistics" if is_statistic(name) else "weights"


def _norms(change: Weights) -> Norms:
    squares = dict.fromkeys(_GROUPS, 0.0)
    for name in sorted(change):
        if change[name].dtype.kind == "f":
            squares[_group(name)] += float(np.square(change[name], dtype=np.float64).sum())
    return {group: square**0.5 for group, square in squares.items()}


def _weighted_sum(contributions: Sequence[Contribution], shares: Sequence[Norms]) -> Weights:
    total: Weights = {}
    for contribution, share in zip(contributions, shares, strict=True):
        for name, array in contribution.change().items():
            term = array * share[_group(name)]
            if name in total:
                total[name] += term
            else:
                total[name] = term
    return total
