import torch

from benchmarks.training.textbook import CNN
from fedmrl.models.catalog import PAPER_CNNS
from fedmrl.models.zoo import private_model
from fedmrl.recipes import RECIPES
from tests.synthetic import dataset


def test_the_rivals_train_the_same_models():
    for name, row in PAPER_CNNS.items():
        ours, theirs = private_model(name, dataset().task, RECIPES["paper"], 0), CNN(name, 500, 4)
        weights = [weight.detach() for weight in ours.parameters()]
        weights[4] = weights[4].view(-1, 25, row.channels).transpose(1, 2).flatten(1)  # ours flattens channels last
        theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
        x = torch.randn(3, 3, 32, 32)
        torch.testing.assert_close(ours(x), theirs.header(theirs.extractor(x)))
