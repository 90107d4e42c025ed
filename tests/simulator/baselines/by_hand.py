"""Clients small enough to work by hand: two classes, two features, and extractors that hand their input on."""

import math

import numpy as np
import torch
from torch import nn

from fedmrl.data.samples import Samples
from fedmrl.methods import Turn, Upload
from fedmrl.recipes import recipe_for
from fedmrl.task import TaskSpec

LN2, LN3, LN4 = math.log(2), math.log(3), math.log(4)
TASK = TaskSpec(kind="table", shape=(2,), mean=(0, 0), std=(1, 1), classes=("a", "b"))
RECIPE = recipe_for("paper", d1=2)


def unchanged(task):
    return nn.Identity()


def client(kind, recipe=RECIPE, **options):
    """The private logits are the input, and the shared logits are zero."""
    method = kind(TASK, recipe, f"{__file__}:unchanged", 0, options)
    if hasattr(method, "private"):
        assign(method.private.header, [[1, 0], [0, 1]])
    if hasattr(method, "shared"):
        method.shared.extractor = nn.Identity()
        assign(method.shared.header, [[0] * recipe.d1] * 2)
    return method


def server(kind, rounds=1, **options):
    return kind.server(RECIPE, {**kind.defaults, **options}, 0, rounds)


@torch.no_grad()
def assign(layer, weight):
    layer.weight.copy_(floats(weight))
    if layer.bias is not None:
        layer.bias.zero_()


def floats(values):
    return torch.tensor(values, dtype=torch.float32)


def batch(x, y):
    return floats(x), torch.tensor(y)


def by_class(rows):
    return {"classes": torch.tensor(list(rows), dtype=torch.long), "rows": floats(list(rows.values())).view(-1, 2)}


def upload(name, rows):
    return Upload(name, 1, by_class(rows))


def turn(method, download=None, train=([], []), validation=([], [])):
    def extract(samples):
        return dict.fromkeys(method.models(), torch.from_numpy(samples.inputs())), torch.from_numpy(samples.y)

    splits = (Samples.of(np.array(x, np.float32).reshape(-1, 2), np.array(y)) for x, y in (train, validation))
    return Turn(download or {}, *splits, progress=0.0, seed=0, extract=extract)


def same(found, expected):
    torch.testing.assert_close(found.detach().float(), floats(expected), rtol=1e-4, atol=1e-6)


def same_rows(found, expected):
    assert found["classes"].tolist() == list(expected)
    same(found["rows"], list(expected.values()))
