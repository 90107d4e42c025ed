"""A sensor stream cut into windows that never cross a recording, a gap in time or a change of label."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedmrl.data.splits import TEST, TRAIN, VALIDATION

RATE_TOLERANCE = 1.25
_LEAST_TICKS = 10


def stream_order(times: np.ndarray | None, groups: np.ndarray | None) -> np.ndarray | None:
    """The rows with each recording's together and oldest first, or None if they already stand so."""
    order = None
    if groups is not None and np.count_nonzero(np.diff(groups)) > groups.max():
        order = np.argsort(groups, kind="stable")
    if times is not None:
        steps = np.diff(times if order is None else times[order])
        if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
            return (np.arange(len(times)) if order is None else order)[::-1]
    return order


def stretch_starts(times: np.ndarray | None, *names: np.ndarray | None) -> np.ndarray:
    """The first row of each unbroken stretch. A stretch ends at a gap in `times`, or where any of `names` changes."""
    changes = [np.flatnonzero(np.diff(codes)) + 1 for codes in names if codes is not None]
    if times is not None:
        steps = np.diff(times)
        changes.append(np.flatnonzero((steps < 0) | (steps > _longest_step(steps))) + 1)
    return np.unique(np.concatenate([np.zeros(1, np.int64), *changes]))


def _longest_step(steps: np.ndarray) -> float:
    """On a steady clock one missing row is a gap. A clock that jitters is allowed its jitter."""
    forward = steps[steps > 0]
    if not len(forward):
        return np.inf
    low, usual, high = np.percentile(forward, [10, 50, 90])
    return float(1.5 * usual + 2 * min(high - low, 2 * usual))


def mean_interval(times: np.ndarray, stretches: np.ndarray) -> float | None:
    """From one row to the next within stretches. A mean, since a coarse clock gives many rows one time.

    None if the clock ticks too seldom to tell.
    """
    if np.count_nonzero(np.diff(times)) < _LEAST_TICKS * len(stretches):
        return None
    elapsed = (times[np.append(stretches[1:], len(times)) - 1] - times[stretches]).sum()
    return float(f"{elapsed / (len(times) - len(stretches)):.3g}")


def same_rate(interval: float, other: float) -> bool:
    """One clock may count in seconds and the other in milliseconds, so powers of 1,000 make no difference."""
    return abs(math.remainder(math.log(interval / other), math.log(1000))) < math.log(RATE_TOLERANCE)


def window_starts(stretches: np.ndarray, rows: int, window: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each window, and which stretch it lies in."""
    lengths = np.diff(stretches, append=rows)
    counts = ((lengths - window) // stride + 1).clip(min=0)
    stretch_of = np.repeat(np.arange(len(stretches)), counts)
    turns = np.arange(len(stretch_of)) - (np.cumsum(counts) - counts)[stretch_of]
    return stretches[stretch_of] + turns * stride, stretch_of


def as_windows(values: np.ndarray, window: int) -> np.ndarray:
    """A view whose item i is the window from row i on."""
    return sliding_window_view(values, window, axis=0).swapaxes(1, 2)


def leaking(starts: np.ndarray, splits: np.ndarray, window: int) -> np.ndarray:
    """Held-out windows that share a row with a training window, or with one of the other held-out split."""
    leaks = np.zeros(len(starts), bool)
    for held, other in ((VALIDATION, TRAIN), (TEST, TRAIN), (VALIDATION, TEST)):
        mine, theirs = starts[splits == held], starts[(splits == other) & ~leaks]
        leaks[splits == held] |= np.searchsorted(theirs, mine - window, "right") < np.searchsorted(
            theirs, mine + window
        )
    return leaks
