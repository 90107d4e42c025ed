import numpy as np
import pytest

from fedmrl.recipes import RECIPES
from fedmrl.secure.grid import Grid, Summand
from fedmrl.secure.protocol import LARGEST
from fedmrl.shared_model import SharedModel

GRID = Grid(weights=1, statistics=10, samples=100, bounded=True)
LIKE = {"w": np.zeros(2, np.float32), "n.running_var": np.zeros(1, np.float32), "n.num_batches_tracked": np.array(0)}


def summand(w, variance=0, samples=100, loss=None, accuracy=None):
    change = {"w": np.float32(w), "n.running_var": np.float32([variance]), "n.num_batches_tracked": np.array(13)}
    return Summand(change, samples, loss, accuracy)


def mean_of(grid, *summands):
    rng = np.random.default_rng(0)
    return grid.read(sum(grid.place(each, rng) for each in summands), len(summands), LIKE)


def test_the_sum_gives_the_weighted_mean_and_the_mean_scores():
    mean = mean_of(
        GRID, summand([1, 0], 4, 50, 1, 80), summand([0, -1], 8, 200, 2, None), summand([0, 0], 0, 100, 6, 60)
    )
    assert mean.change["w"] == pytest.approx([1 / 7, -4 / 7], abs=1e-3)
    assert mean.change["n.running_var"] == pytest.approx([36 / 7], abs=1e-2)
    assert (mean.change["n.num_batches_tracked"], mean.loss, mean.accuracy) == (0, 3, 70)
    assert mean.usual["samples"] == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize(("samples", "reach"), [(100, 2 / 4), (10**8, 8 / 8)])
def test_a_device_bounds_its_own_update_and_its_vote(samples, reach):
    mean = mean_of(GRID, *[summand([1, 0])] * 3, summand([0, 1e6], samples=samples))
    assert mean.change["w"][1] == pytest.approx(reach, abs=1e-3)
    assert mean.usual["weights"] == pytest.approx(2**0.25, rel=1e-3)


def test_the_plain_mean_is_limited_only_by_the_edge_of_the_grid():
    grid = GRID.model_copy(update={"bounded": False})
    assert mean_of(grid, summand([6, -1e6])).change["w"] == pytest.approx([6, -8], abs=1e-3)


@pytest.mark.parametrize("norm", [0.001, 30])
def test_the_usual_norm_finds_the_devices_own_in_a_few_rounds(norm):
    model = SharedModel(LIKE)
    for _ in range(11):
        mean = mean_of(Grid.after(model, RECIPES["edge"]), summand([norm, 0]), summand([0, norm]))
        model = SharedModel(LIKE, usual_norms=mean.usual)
    assert mean.change["w"] == pytest.approx([norm / 2] * 2, rel=0.01)


def test_rounding_keeps_changes_far_below_one_grid_point():
    tiny = Summand({"w": np.full(100_000, 1e-5, np.float32)}, 100, None, None)
    points = GRID.place(tiny, np.random.default_rng(0))
    assert GRID.read(points, 1, tiny.change).change["w"].mean() == pytest.approx(1e-5, rel=0.1)


def test_a_sum_that_no_bounded_devices_could_make_is_bounded_as_a_whole():
    points = GRID.place(summand([0, 0]), np.random.default_rng(0))
    points[1:3] = 200 * LARGEST
    assert np.linalg.norm(GRID.read(points, 3, LIKE).change["w"]) == pytest.approx(2 * 5**0.5)
