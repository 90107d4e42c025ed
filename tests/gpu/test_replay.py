"""Steps that a GPU replays from a recording give what they give when Python asks for each."""

import pytest
import torch

from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.methods import FedMRL
from fedmrl.models.catalog import models_for
from fedmrl.recipes import RECIPES
from simulator import Settings
from simulator.methods import METHODS, method_for
from tests.synthetic import SHAPES, dataset

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DATA = {kind: dataset(kind, train=90) for kind in SHAPES}


class Unrecorded(FedMRL):
    pass


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(replay(graph)))
    return made


def trained(data, recipe, model, method=FedMRL, rounds=2):
    recipe = RECIPES[recipe].model_copy(update={"batch_size": 16, "epochs": 2})
    learner = Learner("a", data.task, recipe, model, 0, Hardware.choose("cuda"), method)
    snapshot = first_shared_model(data.task, recipe, 0).snapshot(recipe)
    losses = [learner.train(snapshot, data, round, rounds).loss for round in range(1, rounds + 1)]
    return losses, learner.method.state_dict()


def test_each_method_here_is_replayable_and_no_subclass_inherits_that():
    for name in METHODS:
        make = method_for(Settings(data="", method=name))
        assert make(DATA["image"].task, RECIPES["paper"], "cnn-5", 0).replayable, name
    assert not Unrecorded.replayable


@needs_cuda
@pytest.mark.parametrize(
    ("kind", "recipe", "model"),
    [("image", "paper", "cnn-1"), *((kind, "edge", model) for kind in DATA for model in models_for(DATA[kind].task))],
)
def test_replayed_rounds_end_with_the_same_weights(kind, recipe, model, replays):
    plain = trained(DATA[kind], recipe, model, Unrecorded)
    assert not replays
    torch.testing.assert_close(trained(DATA[kind], recipe, model), plain, rtol=0, atol=0)
    assert len(replays) >= 20


@needs_cuda
def test_a_users_model_is_not_replayed(tmp_path, replays):
    (tmp_path / "mine.py").write_text("import torch\n\ndef make(task):\n    return torch.nn.Flatten()\n")
    trained(DATA["table"], "edge", f"{tmp_path / 'mine.py'}:make")
    assert not replays


@needs_cuda
def test_more_rounds_take_no_more_memory():
    reserved = []
    for rounds in (5, 40):
        trained(DATA["image"], "edge", "cnn-5", rounds=rounds)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[1] <= reserved[0] + 20 * 2**20
