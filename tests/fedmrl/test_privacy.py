import os

import numpy as np
import pytest
from scipy import stats

from fedmrl import codec, privacy
from fedmrl.accountant import calibrate
from fedmrl.defences import Defences
from fedmrl.errors import InputError
from fedmrl.privacy import Budget
from fedmrl.recipes import recipe_for
from fedmrl.shared_model import SharedModel, Update
from fedmrl.tensors import flatten
from tests.budgets import renyi_epsilon

BUDGET = Budget(
    defences=Defences(epsilon=8, privacy_clip=0.5), rate=0.1, rounds=9, noise_multiplier=1.2, spent={5: 6.0, 9: 8.0}
)
SIZES = {"w": 100_000, "n.running_mean": 50_000, "n.running_var": 50_000}
MODEL = SharedModel({name: np.ones(size, np.float32) for name, size in SIZES.items()} | {"n.count": np.array(3)})


def update(name, value, samples=10):
    change = {key: np.full(size, value, np.float32) for key, size in SIZES.items()} | {"n.count": np.array(7)}
    return Update(name, samples, codec.encode(change))


def after(*updates):
    return BUDGET.advance(MODEL, updates, 200, np.random.default_rng(0).bytes)


@pytest.mark.parametrize(("epsilon", "rate", "rounds"), [(8, 0.1, 100), (0.3, 0.01, 2000), (40, 1.0, 50)])
def test_the_reported_epsilon_agrees_with_an_independent_calculation(epsilon, rate, rounds):
    budget = Budget(
        defences=Defences(epsilon=epsilon), rate=rate, rounds=rounds, **calibrate(epsilon, 1e-5, rate, rounds)
    )
    assert 0.998 * epsilon <= budget.spending(rounds, 100).epsilon <= epsilon
    for done in (1, rounds // 2, rounds):
        expected = renyi_epsilon(budget.noise_multiplier, rate, done, 1e-5)
        assert budget.spending(done, 100).epsilon == pytest.approx(expected, rel=0.02, abs=0.003)


def test_between_two_entries_the_higher_epsilon_is_reported():
    assert [BUDGET.spending(done, 100).epsilon for done in (0, 1, 5, 6, 9)] == [0, 6, 6, 8, 8]


@pytest.mark.parametrize("devices", [0, 3])
@pytest.mark.parametrize("tensor", SIZES)
def test_the_noise_in_every_tensor_is_gaussian_and_as_large_as_the_accountant_assumes(devices, tensor):
    noise = after(*(update(f"d{i}", 0) for i in range(devices))).weights[tensor] - 1
    deviation = 1.2 * 0.5 / (0.1 * 200)
    assert noise.std() == pytest.approx(deviation, rel=0.015)
    assert stats.kstest(noise / deviation, "norm").pvalue > 0.001


@pytest.mark.parametrize("others", [0, 1, 5])
def test_one_device_moves_all_that_is_stored_by_at_most_the_clip_over_the_expected_count(others):
    rest = [update(f"d{i}", 0.01 * i) for i in range(others)]
    without, within = after(*rest), after(*rest, update("x", -1e6, samples=10**8))
    assert np.linalg.norm(flatten(within.weights) - flatten(without.weights)) == pytest.approx(0.5 / 20, rel=1e-3)
    assert (within.weights["n.count"], within.velocity, within.usual_norms) == (3, {}, {})


def test_variances_stay_above_the_noise():
    small = SharedModel({"n.running_var": np.full(1000, 1e-3, np.float32)})
    assert BUDGET.advance(small, [], 200, os.urandom).weights["n.running_var"].min() == pytest.approx(0.03)


def test_devices_are_sampled_independently_at_the_rate():
    entropy = np.random.default_rng(0).bytes
    counts = [len(privacy.sample(map(str, range(20)), 0.1, entropy)) for _ in range(5000)]
    assert np.bincount(counts)[:5] / 5000 == pytest.approx(stats.binom.pmf(range(5), 20, 0.1), abs=0.02)


@pytest.mark.parametrize(
    ("options", "averaging", "reason"),
    [
        ({"secure": True}, "trimmed", "ranks single updates"),
        ({"epsilon": 8}, "trimmed", "sized for a sum"),
        ({"epsilon": 8, "secure": True}, "bounded", "clips each update"),
        ({"secure_minimum": 5}, "bounded", "protects nothing without secure"),
        ({"delta": 1e-6}, "bounded", "protects nothing without epsilon"),
        ({"secure": True, "secure_minimum": 1}, "bounded", "greater than or equal to 2"),
        ({"epsilon": 0}, "bounded", "greater than"),
        ({"epsilon": float("inf")}, "bounded", "finite"),
    ],
)
def test_settings_that_cannot_work_together_are_refused_with_the_reason(options, averaging, reason):
    with pytest.raises(InputError, match=reason):
        Defences.given(**options).fit(recipe_for("edge", averaging=averaging))


def test_a_private_model_does_not_learn_from_a_noised_one():
    assert Defences(epsilon=8).fit(recipe_for("edge")).distil == 0 < Defences().fit(recipe_for("edge")).distil
