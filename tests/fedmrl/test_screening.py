import numpy as np

from fedmrl.screening import Traits, standing_out

BASE = {"conv.weight": np.ones((4, 4, 3, 3), np.float32), "header.weight": np.ones((2, 72), np.float32)}


def traits(filters=-1.0, header=1.0, samples=100):
    change = {"conv.weight": filters * BASE["conv.weight"], "header.weight": header * BASE["header.weight"]}
    return Traits.of(change, samples, BASE)


def test_each_way_of_standing_out_is_named_and_more_data_is_none():
    odd = {"oversized": traits(-3, 3), "reversed": traits(1, -1), "contrary": traits(header=-1)}
    usual = {f"d{number}": traits() for number in range(4)} | {"large": traits(-3, 3, samples=400)}
    assert standing_out(odd | usual) == {name: name for name in odd}
