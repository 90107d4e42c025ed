import torch

from fedmrl.recipes import recipe_for
from simulator.baselines.ablations import EfficientMRL, WithoutMRL
from tests.simulator.baselines.by_hand import LN2, LN3, LN4, assign, batch, client, same
from tests.synthetic import dataset

SAMPLE = batch([[LN3, LN3]], [0])


def fusing_to_the_private_features(kind):
    """With d1 = 1."""
    method = client(kind, recipe_for("paper", d1=1))
    method.shared.extractor = torch.nn.Linear(2, 1)
    assign(method.projector, [[0, 1, 0], [0, 0, 1]])
    return method


def test_without_mrl_there_is_one_loss_and_no_shared_header():
    method = fusing_to_the_private_features(WithoutMRL)
    same(method.loss(*SAMPLE), LN2)
    assert method.first_state().keys() == method.shared.extractor.state_dict().keys()
    assert list(method.readouts()) == ["single-large", "mix-large"]


def test_mrl_e_scores_each_prefix_with_the_first_columns_of_one_header():
    method = fusing_to_the_private_features(EfficientMRL)
    same(method.loss(*SAMPLE), (LN4 - LN3) + LN2)
    same(method.readouts()["mix-small"]({"shared": torch.zeros(1, 1), "private": SAMPLE[0]}), [[LN3, 0]])


def test_more_prefixes_grow_in_equal_ratios():
    method = EfficientMRL(dataset().task, recipe_for("paper", d1=20), "cnn-5", 0, {"prefixes": 3})
    assert [weight.shape[1] for weight, _ in method.nested_headers()] == [20, 100, 500]
