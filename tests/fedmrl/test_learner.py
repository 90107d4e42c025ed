from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fedmrl import codec
from fedmrl.errors import Diverged, InputError
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model, score_alone
from fedmrl.methods import FedAvg, FedMRL
from fedmrl.recipes import RECIPES, VARIANTS, recipe_for
from fedmrl.shared_model import Update
from tests.synthetic import dataset

CPU = Hardware.choose("cpu")
PAPER, EDGE = RECIPES["paper"], RECIPES["edge"]
DATA = dataset()


def federate(learner, data, rounds):
    shared, recipe = first_shared_model(data.task, learner.recipe, learner.seed), learner.recipe
    for round in range(1, rounds + 1):
        trained = learner.train(shared.snapshot(recipe), data, round, rounds)
        update = Update(learner.name, trained.samples, trained.payload)
        shared.check(update)
        shared = shared.advance([update], recipe)
    learner.settle(shared.snapshot(recipe), data)
    return shared


@pytest.mark.parametrize(("kind", "model"), [("image", "tiny"), ("series", "conv1d-s"), ("table", "mlp-s")])
def test_every_variant_learns_under_edge_and_its_predictor_scores_the_same(kind, model):
    data = dataset(kind)
    learner = Learner("a", data.task, recipe_for("edge", epochs=2), model, 0, CPU)
    federate(learner, data, 16)
    scores = learner.evaluate(data.test)

    assert scores.keys() == set(VARIANTS)
    for variant, score in scores.items():
        answers = learner.predictor(variant)(torch.from_numpy(data.test.inputs())).argmax(1).numpy()
        assert score == pytest.approx(100 * np.mean(answers == data.test.y))
        assert score > 80, scores


def test_the_upload_is_the_change_to_the_shared_model_and_nothing_else():
    learner, start = Learner("a", DATA.task, PAPER, "cnn-2", 0, CPU), first_shared_model(DATA.task, PAPER, 0)
    change = codec.decode(learner.train(start.snapshot(PAPER), DATA, 1, 1).payload)

    assert change.keys() == start.weights.keys()
    for name, tensor in learner.method.shared.state_dict().items():
        assert change[name].any()
        assert np.array_equal(change[name], tensor.numpy() - start.weights[name])


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_a_stored_or_settled_learner_goes_on_with_the_same_bits(recipe):
    learner = Learner("a", DATA.task, recipe, "cnn-5", 5, CPU)
    snapshot = federate(learner, DATA, 1).snapshot(recipe)
    loaded = Learner.from_bytes(learner.to_bytes(), CPU)
    assert loaded.to_bytes() == learner.to_bytes()

    loaded.settle(snapshot, replace(DATA, validation=DATA.test))
    assert loaded.train(snapshot, DATA, 2, 2) == learner.train(snapshot, DATA, 2, 2)


def test_under_edge_the_private_model_leaves_no_trace_in_the_upload():
    snapshot = first_shared_model(DATA.task, EDGE, 0).snapshot(EDGE)
    kinds = [("tiny", FedMRL), ("cnn-1", FedMRL), ("tiny", FedAvg)]
    learners = [Learner("a", DATA.task, EDGE, model, 0, CPU, method) for model, method in kinds]
    assert len({learner.train(snapshot, DATA, 1, 9).payload for learner in learners}) == 1


def test_an_appended_class_keeps_all_that_was_learnt():
    learner = Learner("a", DATA.task, EDGE, "tiny", 0, CPU)
    shared, x = federate(learner, DATA, 3), torch.from_numpy(DATA.test.inputs())
    wider = replace(DATA, task=DATA.task.with_classes(["new"]))

    grown = Learner.from_bytes(learner.to_bytes(), CPU, wider.task)

    before, after = learner.predictor("mix-large")(x), grown.predictor("mix-large")(x)
    torch.testing.assert_close(after[:, :4], before, atol=1e-4, rtol=1e-4)
    assert torch.equal(after.argmax(1), before.argmax(1))
    shared = shared.with_classes(5)
    update = Update("a", 96, grown.train(shared.snapshot(EDGE), wider, 4, 4).payload)
    assert shared.advance([update], EDGE).weights["header.weight"].shape == (5, EDGE.d1)


def test_divergence_is_an_error_and_never_an_update():
    recipe = recipe_for("paper", lr=1e12, epochs=4)
    with pytest.raises(Diverged, match="round 1"):
        federate(Learner("a", DATA.task, recipe, "cnn-5", 0, CPU), DATA, 1)


def test_a_damaged_file_is_named():
    with pytest.raises(InputError, match="damaged"):
        Learner.from_bytes(Learner("a", DATA.task, EDGE, "tiny", 0, CPU).to_bytes()[:-9], CPU)


def test_training_alone_leaves_the_federated_learner_as_it_was():
    learner = Learner("a", DATA.task, EDGE, "tiny", 0, CPU)
    before = learner.to_bytes()
    assert score_alone(learner, DATA, 15) > 80
    assert learner.to_bytes() == before


def test_the_rate_is_level_and_then_cools_and_an_extension_restores_it():
    recipe = recipe_for("paper", lr=1.0, cooldown=0.4)
    assert [recipe.rate(round, 10) for round in (1, 7, 8, 10, 11)] == pytest.approx([1, 1, 0.75, 0.25, 0.25])
    assert recipe.rate(11, 20) == 1
    assert PAPER.rate(500, 500) == 0.01


def test_a_round_of_edge_takes_no_more_flops_than_the_papers_ten_epochs(monkeypatch):
    data = dataset(classes=100, train=64)
    hardware = Hardware.choose("cpu", "fp32")
    monkeypatch.setattr("fedmrl.models.stages._X86_LIBRARIES", False)  # the counter does not know oneDNN's layers

    def flops(recipe):
        snapshot = first_shared_model(data.task, recipe, 0).snapshot(recipe)
        with FlopCounterMode(display=False) as counter:
            for number in range(1, 6):
                learner = Learner("a", data.task, recipe, f"cnn-{number}", 0, hardware)
                learner.train(snapshot, data, 1, 9)
        return counter.get_total_flops()

    assert flops(EDGE) <= 10 * flops(PAPER)
