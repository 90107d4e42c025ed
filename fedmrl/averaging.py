"""Averaging rules: a round's changes in, one change out."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import median_low

import numpy as np

from fedmrl.screening import NORM_BOUND, Traits, capped_counts, reversals, sizes
from fedmrl.tensors import GROUPS, Norms, Weights, flatten, floats, scaled, unflatten

TRIM = 0.2
_LEAP = 4.0
"""A median norm that is this many times last round's is the work of a faulty majority."""
_BLOCK = 2**22


@dataclass(frozen=True)
class Contribution:
    samples: int
    change: Callable[[], Weights]
    """Decodes on each call, so that a round of any size holds few changes in memory."""
    traits: Callable[[], Traits]


Rule = Callable[[Sequence[Contribution], Norms], tuple[Weights, Norms]]
"""Also takes the usual norms of the round before, and returns this round's."""


def mean(contributions: Sequence[Contribution], usual: Norms) -> tuple[Weights, Norms]:
    """The mean, weighted by sample count."""
    total = sum(each.samples for each in contributions)
    shares = [dict.fromkeys(GROUPS, each.samples / total) for each in contributions]
    return _weighted_sum(contributions, shares), usual


def bounded(contributions: Sequence[Contribution], usual: Norms) -> tuple[Weights, Norms]:
    """The weighted mean, without reversed updates, and with each count and norm capped at a multiple of the median."""
    kept, traits = _screened(contributions)
    counts, (factors, now) = capped_counts(traits), _bounds(traits, usual)
    shares = _by_contribution({group: factor * counts / counts.sum() for group, factor in factors.items()})
    return _weighted_sum(kept, shares), now


def trimmed(contributions: Sequence[Contribution], usual: Norms) -> tuple[Weights, Norms]:
    """Each weight's plain mean without the highest and the lowest fifth of its changes (Yin et al. 2018).

    Updates are first screened and bounded, since a round can draw more faulty devices than it trims.
    """
    kept, traits = _screened(contributions)
    (factors, now), like = _bounds(traits, usual), kept[0].change()
    cut, middle = max(int(TRIM * len(kept)), len(kept) > 2), flatten(like)
    with tempfile.TemporaryFile() as spool:
        for contribution, factor in zip(kept, _by_contribution(factors), strict=True):
            spool.write(flatten(scaled(floats(contribution.change()), factor)).data)
        spool.flush()
        rows, width = np.memmap(spool, middle.dtype, "r", shape=(len(kept), len(middle))), _BLOCK // len(kept)
        for start in range(0, len(middle), width):
            ranked = np.sort(rows[:, start : start + width], axis=0)
            middle[start : start + width] = ranked[cut : len(kept) - cut].mean(axis=0)
    return unflatten(middle, like), now


RULES: dict[str, Rule] = {"mean": mean, "bounded": bounded, "trimmed": trimmed}


def _screened(contributions: Sequence[Contribution]) -> tuple[list[Contribution], list[Traits]]:
    traits = [each.traits() for each in contributions]
    sound = [not is_reversed for is_reversed in reversals(traits)]
    return list(compress(contributions, sound)), list(compress(traits, sound))


def _bounds(traits: Sequence[Traits], usual: Norms) -> tuple[dict[str, np.ndarray], Norms]:
    """What to shrink each update by, and this round's usual norms.

    Last round's median votes too, which bounds a client that is alone in its round or one of two.
    """
    factors, now = {}, dict(usual)
    for group in GROUPS:
        lengths, before = sizes(traits, group), usual.get(group, 0.0)
        middle = median_low([length for length in (*lengths, before) if length > 0] or [1.0])
        limit = NORM_BOUND * (before if middle > _LEAP * before > 0 else middle)
        factors[group] = limit / np.maximum(lengths, limit)
        if lengths.any():
            now[group] = float(min(median_low(lengths[lengths > 0]), limit))
    return factors, now


def _by_contribution(factors: dict[str, np.ndarray]) -> list[Norms]:
    return [dict(zip(factors, map(float, row), strict=True)) for row in zip(*factors.values(), strict=True)]


def _weighted_sum(contributions: Sequence[Contribution], shares: Sequence[Norms]) -> Weights:
    total: Weights = {}
    for contribution, share in zip(contributions, shares, strict=True):
        for name, term in scaled(contribution.change(), share).items():
            if name in total:
                total[name] += term
            else:
                total[name] = term
    return total
