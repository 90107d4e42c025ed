import numpy as np
import pytest

from fedmrl import codec
from fedmrl.errors import BadUpdate
from fedmrl.recipes import RECIPES, recipe_for
from fedmrl.shared_model import SharedModel, Update

PAPER = RECIPES["paper"]
BOUNDED = recipe_for("paper", averaging="bounded")
TRIMMED = recipe_for("paper", averaging="trimmed")


def update(name, samples, **change):
    return Update(name, samples, codec.encode({key: np.float32(value) for key, value in change.items()}))


def model(*values):
    return SharedModel({"w": np.float32(values)})


def test_the_average_is_the_sample_weighted_mean_of_distinct_updates():
    updates = [update("a", 10, w=[1, 0]), update("b", 30, w=[0, 2]), update("c", 60, w=[-1, 4])]
    assert model(5, 5).advance(updates, PAPER).weights["w"] == pytest.approx([5 + 0.1 - 0.6, 5 + 0.6 + 2.4])


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_the_order_of_arrival_changes_no_bit(recipe, tmp_path):
    rng = np.random.default_rng(0)
    start = SharedModel({"w": np.zeros((6, 5, 3, 3), np.float32)})
    updates = [update(f"d{i}", int(rng.integers(1, 99)), w=rng.normal(size=(6, 5, 3, 3))) for i in range(20)]
    for each in updates:
        (tmp_path / each.name).write_bytes(each.payload)
    from_files = [Update(each.name, each.samples, tmp_path / each.name) for each in reversed(updates)]
    assert start.advance(updates, recipe).to_bytes() == start.advance(from_files, recipe).to_bytes()


def test_server_momentum_survives_saving():
    recipe, updates = recipe_for("paper", server_momentum=0.5), [update("a", 1, w=[1])]
    saved = model(0).advance(updates, recipe).to_bytes()
    assert SharedModel.from_bytes(saved).advance(updates, recipe).weights["w"] == pytest.approx([1 + 1.5])


def test_an_orthogonalised_step_keeps_its_directions_and_scales_its_length():
    step = np.diag([4.0, 3.0, 0.0]).reshape(3, 3, 1)
    start = SharedModel({"w": np.zeros((3, 3, 1), np.float32)})
    after = start.advance([update("a", 1, w=step)], recipe_for("paper", orthogonal_step=2))
    assert after.weights["w"][..., 0] == pytest.approx(2 * np.diag([5, 5, 0]) / 2**0.5, abs=2e-3)


def test_bounding_leaves_alike_updates_as_they_are():
    updates = [update("a", 10, w=[1, 0]), update("b", 30, w=[0, 1.5]), update("c", 20, w=[-1, 1])]
    assert model(0, 0).advance(updates, BOUNDED).weights["w"] == pytest.approx([-1 / 6, 65 / 60])


@pytest.mark.parametrize("honest", [0, 1, 2, 9])
@pytest.mark.parametrize("count", [100, 10**8])
def test_one_huge_update_moves_the_model_no_more_than_a_few_usual_ones(honest, count):
    usual = [update(f"d{i}", 100, w=[1, 0]) for i in range(max(honest, 1))]
    before = model(0, 0).advance(usual, BOUNDED)
    after = before.advance([*usual[:honest], update("broken", count, w=[0, 1e6])], BOUNDED)
    assert 0 < after.weights["w"][1] <= (2 / (honest + 1) if count == 100 else 2 * 5**0.5) + 1e-6


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_batch_norm_statistics_are_averaged_plainly_and_variances_stay_positive(recipe):
    start = SharedModel({"n.running_var": np.float32([1, 1]), "n.num_batches_tracked": np.array(3)})
    change = {"n.running_var": np.float32([-0.5, -900]), "n.num_batches_tracked": np.array(4)}
    updates = [Update(name, 1, codec.encode(change, recipe.upload_bits)) for name in "ab"]
    start.check(updates[0])

    after = codec.decode(start.advance(updates, recipe).snapshot(recipe))

    assert after["n.running_var"][0] == 0.5
    assert after["n.running_var"][1] > 0
    assert (after["n.num_batches_tracked"].dtype, after["n.num_batches_tracked"].tolist()) == (np.int64, 7)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (update("a", 1, w=[np.nan, 0]), "not finite"),
        (update("a", 1, w=[0, -np.inf]), "not finite"),
        (update("a", 1, w=[3e38, 0]), "huge"),
        (update("a", 0, w=[0, 0]), "count"),
        (update("a", -5, w=[0, 0]), "count"),
        (update("a", 10**12, w=[0, 0]), "count"),
        (update("a", 1, w=[0, 0, 0]), r"\(3,\)"),
        (update("a", 1, w=[0, 0], extra=[1]), "named"),
        (Update("a", 1, codec.encode({"w": np.zeros(2)})), "float64"),
        (Update("a", 1, b"not tensors"), "decoded"),
    ],
)
def test_a_bad_update_is_refused_with_the_cause(bad, cause):
    with pytest.raises(BadUpdate, match=cause):
        model(0, 0).check(bad)


def test_a_faulty_majority_in_one_round_is_held_to_the_round_before():
    before = model(0, 0).advance([update(f"d{i}", 100, w=[1, 0]) for i in range(5)], BOUNDED)
    updates = [update("honest", 100, w=[1, 0]), *(update(f"x{i}", 100, w=[0, 1000]) for i in range(4))]
    assert before.advance(updates, BOUNDED).weights["w"] == pytest.approx([1 + 1 / 5, 4 * 2 / 5])


def test_the_trimmed_mean_leaves_out_each_weights_extremes_whatever_the_counts():
    changes = [[1.0, -1.0], [0.2, 1.0], [0.4, 0.9], [0.6, 0.5], [-1.0, 0.7]]
    updates = [update(f"d{i}", 10 + i, w=change) for i, change in enumerate(changes)]
    assert model(0, 0).advance(updates, TRIMMED).weights["w"] == pytest.approx([0.4, 0.7])


def test_the_trimmed_mean_bounds_what_it_cannot_trim():
    updates = [update(f"d{i}", 10, w=[1000 if i < 2 else 1]) for i in range(5)]
    assert model(0).advance(updates, TRIMMED).weights["w"] == pytest.approx([(2 + 1 + 1) / 3])


@pytest.mark.parametrize("recipe", [BOUNDED, TRIMMED])
@pytest.mark.parametrize(("bias", "expected"), [({}, 0.9), ({"conv.bias": np.zeros(4, np.float32)}, 1.0)])
def test_an_update_that_lengthens_normalised_filters_is_left_out(recipe, bias, expected):
    filters = np.ones((4, 4, 3, 3), np.float32)
    start = SharedModel({"conv.weight": filters} | bias)
    honest, flipped = (update(str(sign), 10, **{"conv.weight": sign * 0.1 * filters}, **bias) for sign in (-1, 1))
    assert start.advance([honest, flipped], recipe).weights["conv.weight"] == pytest.approx(expected * filters)
    assert start.advance([flipped], recipe).weights["conv.weight"] == pytest.approx(1.1 * filters), "unless most do"
