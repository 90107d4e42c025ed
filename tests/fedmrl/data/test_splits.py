import numpy as np
import pytest

from fedmrl.data.splits import OPEN, TEST, TRAIN, VALIDATION, deal, fingerprints, scramble, told_apart
from fedmrl.data.windows import leaking, stretch_starts, window_starts


def test_keys_are_pinned_because_stored_ledgers_depend_on_them():
    assert scramble(np.array([0]))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0
    keys = fingerprints(np.float32([[1, 2], [2, 1], [1, 2]]))
    assert keys[0] == keys[2] != keys[1]
    assert len(set(told_apart(keys))) == 3


@pytest.mark.parametrize("seed", range(20))
def test_units_stay_whole_every_class_trains_and_growth_moves_nothing(seed, tmp_path):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 300)
    keys, y = scramble(np.arange(count) + 1000 * seed), rng.integers(0, rng.integers(1, 9), count)
    units = scramble(rng.integers(0, rng.integers(1, 60), count))
    given = np.full(count, OPEN)
    fresh = deal(keys, y, units, given, None)
    assert set(y[fresh == TRAIN]) == set(y)

    seen = {}
    for present in (rng.random(count) < share for share in (0.3, 0.6, 0.2, 1.0)):
        if present.any():
            splits = deal(keys[present], y[present], units[present], given[present], tmp_path)
            assert all(seen.setdefault(key, split) == split for key, split in zip(keys[present], splits, strict=True))
    assert all(len(set(fresh[units == unit])) == 1 for unit in units)


@pytest.mark.parametrize("longest", range(3))
def test_a_recording_with_most_of_its_class_is_never_the_one_held_out(longest):
    units = np.repeat(np.arange(3), np.roll([100, 2, 2], longest))
    splits = deal(scramble(np.arange(104)), np.zeros(104, int), units, np.full(104, OPEN), None)
    assert np.bincount(splits).tolist() == [100, 2, 2]


def test_samples_that_arrive_one_by_one_are_held_out_in_the_same_shares(tmp_path):
    keys = scramble(np.arange(70))
    for count in range(1, 71):
        splits = deal(keys[:count], np.zeros(count, int), keys[:count], np.full(count, OPEN), tmp_path)
    assert np.bincount(splits).tolist() == [50, 10, 10]


@pytest.mark.parametrize("seed", range(20))
def test_windows_equal_a_plain_loop_and_no_held_out_one_shares_a_row(seed):
    rng = np.random.default_rng(seed)
    rows, window, stride = 400, rng.integers(2, 20), rng.integers(1, 25)
    labels, times = np.cumsum(rng.random(rows) < 0.01), np.cumsum(np.where(rng.random(rows) < 0.01, 0.04, 0.02))
    expected, start = [], 0
    for row in range(1, rows + 1):
        if row == rows or labels[row] != labels[row - 1] or times[row] - times[row - 1] > 0.03:
            expected += range(start, row - window + 1, stride)
            start = row
    starts, _ = window_starts(stretch_starts(times, labels), rows, window, stride)
    assert starts.tolist() == expected

    splits = rng.choice([TRAIN, VALIDATION, TEST], len(starts))
    kept = ~leaking(starts, splits, window)
    assert kept[splits == TRAIN].all()
    owners = {}
    for start, split in zip(starts[kept], splits[kept], strict=True):
        assert all(owners.setdefault(row, split) == split for row in range(start, start + window))


def test_a_jittering_or_coarse_clock_makes_no_gaps():
    jitter = np.cumsum(np.random.default_rng(0).uniform(0.008, 0.032, 1000))
    whole_seconds = np.floor(np.arange(1000) / 50)
    for times in (jitter, whole_seconds):
        times[500:] += 5
        assert stretch_starts(times).tolist() == [0, 500]
