import pytest
import torch

from fedmrl.errors import InputError
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.models.catalog import ZOO
from fedmrl.models.zoo import private_model, shared_model
from fedmrl.recipes import RECIPES
from tests.synthetic import dataset

CPU = Hardware.choose("cpu")
PAPER, EDGE = RECIPES["paper"], RECIPES["edge"]


def size(model):
    return sum(weight.numel() for weight in model.parameters())


def test_the_papers_models_have_the_papers_sizes():
    task = dataset(classes=100).task

    def by_hand(channels, hidden, features):
        return 16 * 76 + channels * 401 + hidden * (channels * 25 + 1) + features * (hidden + 1) + 100 * (features + 1)

    for number, row in enumerate([(32, 2000), (16, 2000), (32, 1000), (32, 800), (32, 500)], start=1):
        assert size(private_model(f"cnn-{number}", task, PAPER, 0)) == by_hand(*row, 500)
    assert size(shared_model(task, PAPER, 0)) == by_hand(32, 500, 100)


@pytest.mark.parametrize(("kind", "model"), [(kind, model) for kind in ZOO for model in ZOO[kind]])
def test_every_model_trains_on_a_single_sample(kind, model):
    data = dataset(kind, train=1, held_out=0)
    learner = Learner("a", data.task, EDGE, model, 0, CPU)
    before = learner.method.private.header.weight.clone()
    learner.train(first_shared_model(data.task, EDGE, 0).snapshot(EDGE), data, 1, 1)
    assert not torch.equal(learner.method.private.header.weight, before)


@pytest.mark.parametrize("shape", [(16, 16, 1), (28, 28, 1), (45, 70, 3), (224, 224, 3)])
@pytest.mark.parametrize("recipe", RECIPES.values())
def test_models_follow_the_images_shape_and_stay_small(shape, recipe):
    data = dataset(shape=shape, train=5, held_out=3)
    learner = Learner("a", data.task, recipe, "cnn-1", 0, CPU)
    learner.train(first_shared_model(data.task, recipe, 0).snapshot(recipe), data, 1, 1)
    assert learner.predictor("mix-large")(torch.from_numpy(data.test.inputs())).shape == (3, 4)
    assert size(learner.method.private) < 7e6


OWN_MODELS = """
from torch import nn

def frozen(task):
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4)).requires_grad_(False)

def tied(task):
    first, second = nn.Linear(32, 32), nn.Linear(32, 32)
    second.weight = first.weight
    return nn.Sequential(nn.AvgPool2d((16, 1)), first, second)

def misfit(task):
    return nn.Linear(7, 7)

def broken(task):
    raise KeyError("no such weights")
"""


@pytest.fixture
def own_file(tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODELS)
    return tmp_path / "own.py"


@pytest.mark.parametrize(("factory", "changes"), [("frozen", False), ("tied", True)])
def test_a_users_model_trains_unless_frozen_and_is_stored(own_file, factory, changes):
    data = dataset(train=8)
    learner = Learner("a", data.task, EDGE, f"{own_file}:{factory}", 0, CPU)
    before = {name: tensor.clone() for name, tensor in learner.method.private.extractor.state_dict().items()}
    learner.train(first_shared_model(data.task, EDGE, 0).snapshot(EDGE), data, 1, 1)

    after = Learner.from_bytes(learner.to_bytes(), CPU).method.private.extractor.state_dict()
    assert [torch.equal(before[name], after[name]) for name in before] == [not changes] * len(before)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("{file}:misfit", "2x3x32x32"),
        ("{file}:broken", "no such weights"),
        ("{file}:absent", "must define absent"),
        ("nowhere.py:make", "there is no file"),
        ("mlp-s", "not a model for image data"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_cause(own_file, name, cause):
    with pytest.raises(InputError, match=cause):
        Learner("a", dataset().task, EDGE, name.format(file=own_file), 0, CPU)
