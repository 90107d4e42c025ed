import numpy as np

from fedmrl.data import read
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.methods import FedAvg
from fedmrl.recipes import RECIPES
from fedmrl.screening import Traits, standing_out
from fedmrl.shared_model import Update
from simulator import partition
from simulator.faults import corrupt

BASE = {"conv.weight": np.ones((4, 4, 3, 3), np.float32), "header.weight": np.ones((2, 72), np.float32)}


def traits(filters=-1.0, header=1.0, samples=100):
    change = {"conv.weight": filters * BASE["conv.weight"], "header.weight": header * BASE["header.weight"]}
    return Traits.of(change, samples, BASE)


def test_each_way_of_standing_out_is_named_and_more_data_is_none():
    odd = {"oversized": traits(-3, 3), "reversed": traits(1, -1), "contrary": traits(header=-1)}
    usual = {f"d{number}": traits() for number in range(4)} | {"large": traits(-3, 3, samples=400)}
    assert standing_out(odd | usual) == {name: name for name in odd}


def test_of_real_updates_on_unlike_data_the_default_rule_drops_the_sign_flipped_ones_and_no_other():
    recipe, shares = RECIPES["edge"], partition(read("digits"), "classes:2", 10, 0)[:5]
    shared = first_shared_model(shares[0].task, recipe, 0)
    learner = Learner("", shares[0].task, recipe, "tiny", 0, Hardware.choose("cpu", threads=1), FedAvg)
    payloads = [learner.train(shared.snapshot(recipe), share, 1, 10).payload for share in shares]
    honest = [Update(f"d{number}", 100, payload) for number, payload in enumerate(payloads[:3])]
    flipped = [Update(f"x{number}", 100, corrupt(each, "sign-flip", 32)) for number, each in enumerate(payloads[3:])]

    defended = shared.advance(honest + flipped, recipe).weights
    plain = shared.advance(honest, recipe.model_copy(update={"averaging": "mean"})).weights
    np.testing.assert_allclose(defended["header.weight"], plain["header.weight"], atol=1e-4)
