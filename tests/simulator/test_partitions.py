import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmrl.errors import InputError
from fedmrl.selection import select
from simulator import partition
from tests.synthetic import dataset

DATA = dataset("table", classes=20, train=8000, held_out=2000)


def counts(samples):
    return np.bincount(samples.y, minlength=20)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from(["iid", "classes:3", "classes:20", "dirichlet:0.0001", "dirichlet:0.01", "Dirichlet:5"]),
    st.integers(7, 200),
    st.integers(0, 2**32),
)
def test_partitions_are_disjoint_complete_and_repeatable(spec, clients, seed):
    shares, again = partition(DATA, spec, clients, seed), partition(DATA, spec, clients, seed)
    assert len(shares) == clients
    for split in ("train", "validation", "test"):
        rows = np.concatenate([getattr(share, split).rows for share in shares])
        labels = np.concatenate([getattr(share, split).y for share in shares])
        assert sorted(rows) == list(range(len(getattr(DATA, split))))
        assert np.array_equal(labels, getattr(DATA, split).y[rows])
        assert np.array_equal(rows, np.concatenate([getattr(share, split).rows for share in again]))


@pytest.mark.parametrize(("each", "clients"), [(2, 10), (2, 100), (5, 20)])
def test_each_client_has_k_classes_and_each_class_as_many_holders(each, clients):
    table = np.stack([counts(share.train) for share in partition(DATA, f"classes:{each}", clients, 1)])
    holders = each * clients // 20
    assert set((table > 0).sum(1)) == {each}
    assert set((table > 0).sum(0)) == {holders}
    assert 400 / holders / 1.5 <= table[table > 0].min() <= table.max() <= 400 / holders * 1.5


@pytest.mark.parametrize("spec", ["classes:4", "dirichlet:0.3"])
def test_all_three_splits_get_the_same_shares(spec):
    for share in partition(DATA, spec, 10, 0):
        assert np.abs(counts(share.train) / 4 - counts(share.test)).max() <= 1.25
        assert np.array_equal(counts(share.validation), counts(share.test))


@pytest.mark.parametrize("spec", ["", "classes", "classes:0", "classes:21", "dirichlet:0", "dirichlet:nan", "iid:2"])
def test_a_partition_that_makes_no_sense_is_refused(spec):
    with pytest.raises(InputError, match="partition"):
        partition(DATA, spec, 10, 0)


def test_selection_takes_a_share_without_regard_to_order_and_reaches_everyone():
    names = [f"pi-{number}" for number in range(30)]
    rounds = [select(names, 0.1, 0, round) for round in range(1, 100)]
    assert {len(set(chosen)) for chosen in rounds} == {3}
    assert set().union(*rounds) == set(names)
    assert select(reversed(names), 0.1, 0, 1) == rounds[0] != select(names, 0.1, 1, 1)
    assert len(select(names, 0.001, 0, 1)) == 1
