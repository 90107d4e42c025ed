import numpy as np
import pytest

from fedmrl.recipes import recipe_for
from fedmrl.server_step import accelerated

RECIPE = recipe_for("paper", orthogonal_step=4)


@pytest.mark.parametrize(("classes", "length"), [(4, 1.6), (25, 4), (100, 8), (3000, 8)])
def test_a_headers_step_is_evened_out_and_longer_with_more_classes(classes, length):
    change = np.zeros((classes, 8), np.float32)
    change[0, 0], change[1, 1] = 4, 3
    even = np.sign(change) * 5 / 2**0.5

    steps, _ = accelerated({"header.weight": change}, {}, RECIPE)

    assert steps["header.weight"] == pytest.approx(length * even, abs=0.01)


@pytest.mark.parametrize(("name", "shape"), [("extractor.0.weight", (4, 3)), ("header.bias", (4,))])
def test_tensors_that_a_long_step_would_make_diverge_take_the_plain_one(name, shape):
    change = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    steps, _ = accelerated({name: change}, {}, RECIPE)

    assert np.array_equal(steps[name], change)
