"""Which samples are held out. A sample is known by its content, and once dealt it never changes sides."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedmrl.errors import InputError
from fedmrl.files import write_atomic

OPEN, TRAIN, VALIDATION, TEST = -1, 0, 1, 2
FOLDER_SPLITS = {"train": OPEN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}
"""Folder names by which users split their data themselves. What they did not hold out is taken from `train`."""

TURNS = {
    (VALIDATION, TEST): (TRAIN, TEST, VALIDATION, TRAIN, TRAIN, TRAIN, TRAIN),
    (VALIDATION,): (TRAIN, VALIDATION, TRAIN, TRAIN, TRAIN),
    (TEST,): (TRAIN, TEST, TRAIN, TRAIN, TRAIN),
    (): (TRAIN,),
}
"""For the splits that the user did not give, the order in which each class deals out its units."""


def scramble(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: distinct integers to distinct keys that look random."""
    keys = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def fingerprints(x: np.ndarray) -> np.ndarray:
    """A 64-bit key for the content of each `x[i]`."""
    width = int(np.prod(x.shape[1:]))
    weights = scramble(np.arange(width)) | np.uint64(1)
    keys = np.empty(len(x), np.uint64)
    step = max(1, 2**20 // width)
    for start in range(0, len(x), step):
        bits = np.ascontiguousarray(x[start : start + step]).reshape(-1, width).view(f"u{x.itemsize}")
        keys[start : start + step] = bits.astype(np.uint64) @ weights
    return scramble(keys)


def told_apart(keys: np.ndarray) -> np.ndarray:
    """Equal keys made distinct by counting them, for data in which equal samples are separate observations."""
    return scramble(keys + _turn_among_equals(keys).astype(np.uint64))


def deal(
    keys: np.ndarray,
    y: np.ndarray,
    units: np.ndarray,
    given: np.ndarray,
    state: Path | None,
    held_out: Collection[int] = (),
) -> np.ndarray:
    """The split of each sample. Samples with one key in `units`, such as a recording's windows, stay together.

    `given` is the user's own split or OPEN, and `held_out` names splits that the user keeps apart from these samples.
    The folder `state`, if there is one, remembers the result under `keys`.
    """
    ledger = _Ledger(state)
    splits = np.where(given == OPEN, ledger.look_up(keys), given)
    unit_keys, unit_of = np.unique(units, return_inverse=True)
    unit_splits = np.full(len(unit_keys), OPEN, np.int8)
    np.maximum.at(unit_splits, unit_of, splits)
    new = unit_splits == OPEN

    strata = _strata(y, unit_of)
    dealt_before = ~new
    dealt_before[unit_of[given != OPEN]] = False
    turn = np.bincount(strata, dealt_before).astype(int)[strata[new]] + _turn_among_equals(strata[new])
    wanted = tuple(split for split in (VALIDATION, TEST) if split not in given and split not in held_out)
    unit_splits[new] = np.array(TURNS[wanted])[turn % len(TURNS[wanted])]

    sizes = np.bincount(unit_of)
    for unit in np.flatnonzero(new & (2 * sizes > np.bincount(strata, sizes)[strata])):
        # A recording with most of its class trades places with one that trains.
        unit_splits[np.flatnonzero(new & (strata == strata[unit]) & (unit_splits == TRAIN))[:1]] = unit_splits[unit]
        unit_splits[unit] = TRAIN
    trains = np.where(splits == OPEN, unit_splits[unit_of], splits) == TRAIN
    for untrained in np.flatnonzero(np.bincount(y, trains) == 0):
        unit_splits[unit_of[(y == untrained) & new[unit_of]][:1]] = TRAIN

    splits = np.where(splits == OPEN, unit_splits[unit_of], splits)
    ledger.record(keys, splits)
    return splits


def _strata(y: np.ndarray, unit_of: np.ndarray) -> np.ndarray:
    """A number for each unit's class. A unit of several classes counts for the rarest."""
    rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    strata = np.full(unit_of.max() + 1, len(rarity))
    np.minimum.at(strata, unit_of, rarity[y])
    return strata


def _turn_among_equals(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones stand before it."""
    order = np.argsort(values, kind="stable")
    ranked = values[order]
    turns = np.empty(len(values), np.int64)
    turns[order] = np.arange(len(values)) - np.searchsorted(ranked, ranked)
    return turns


class _Ledger:
    """Every key ever dealt, also of samples that are gone for now, with its split."""

    def __init__(self, state: Path | None) -> None:
        self._path = state / "splits.safetensors" if state else None
        self._keys, self._splits = np.empty(0, np.uint64), np.empty(0, np.int8)
        if self._path and self._path.exists():
            try:
                stored = safetensors.numpy.load_file(self._path)
            except safetensors.SafetensorError as error:
                raise InputError(f"{self._path}: damaged ({error}). Delete it to hold out samples anew.") from None
            self._keys, self._splits = stored["keys"], stored["splits"]

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        if not len(self._keys):
            return np.full(len(keys), OPEN, np.int8)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._splits[places], OPEN).astype(np.int8)

    def record(self, keys: np.ndarray, splits: np.ndarray) -> None:
        if self._path is None:
            return
        merged, first = np.unique(np.concatenate([self._keys, keys]), return_index=True)
        if len(merged) > len(self._keys):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            content = {"keys": merged, "splits": np.concatenate([self._splits, splits]).astype(np.int8)[first]}
            write_atomic(self._path, safetensors.numpy.save(content))
