import threading

import pytest
import torch

from fedmrl import second_core
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.recipes import recipe_for
from tests.synthetic import dataset

OWN_MODELS = """
from torch import nn

def frozen(task):
    return nn.Conv2d(task.shape[2], 4, 8, 8).requires_grad_(False)

def random(task):
    return nn.Sequential(nn.Conv2d(task.shape[2], 4, 8, 8), nn.Dropout())
"""


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("recipe", "model"), [("paper", "cnn-5"), ("edge", "tiny"), ("edge", "frozen"), ("paper", "random")]
)
def test_a_second_core_changes_no_bit(recipe, model, precision, one_thread, tmp_path):
    if f"def {model}" in OWN_MODELS:
        (tmp_path / "own.py").write_text(OWN_MODELS)
        model = f"{tmp_path}/own.py:{model}"
    data, recipe, outcomes = dataset(), recipe_for(recipe, epochs=1, batch_size=16), []
    snapshot = first_shared_model(data.task, recipe, 0).snapshot(recipe)
    for lent in (False, True):
        learner = Learner("a", data.task, recipe, model, 0, Hardware.choose("cpu", precision))
        with second_core.lent(lent):
            outcomes.append((learner.train(snapshot, data, 1, 1), learner.to_bytes()))

    assert outcomes[0] == outcomes[1]


def test_calls_run_at_once_only_while_a_core_is_lent():
    meeting = threading.Barrier(2, timeout=30)
    with second_core.lent(True):
        assert sorted(second_core.run(meeting.wait, meeting.wait)) == [0, 1]

    assert second_core.run(threading.get_ident, threading.get_ident) == [threading.get_ident()] * 2
