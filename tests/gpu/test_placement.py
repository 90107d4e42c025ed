"""Each tensor is where it must be, from a method's first step to a device's export. These need no GPU."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from edge_client.options import DeviceOptions
from edge_client.workshop import Workshop
from fedmrl.data import read, write_npz
from fedmrl.learner import first_shared_model
from fedmrl.recipes import RECIPES
from simulator import Settings
from simulator.methods import METHODS
from simulator.rounds import simulate_on
from tests.gpu.pretence import pretended_gpu
from tests.simulator.runs import Here, logged
from tests.synthetic import SHAPES, dataset

EXAMPLE = f"{Path(__file__).parents[2]}/examples/median_prototypes.py:MedianPrototypes"

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests here use the real GPU")


@pytest.mark.parametrize(
    "slip",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.nn.Linear(2, 2)(x.relu()),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.numpy(),
        lambda x: np.asarray(x.detach()),
    ],
)
def test_the_pretence_refuses_what_cuda_refuses(slip):
    with pretended_gpu():
        x = torch.ones(2).to("cuda")
        slip(x.cpu())
        with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
            slip(x)


@pytest.mark.parametrize(
    ("method", "recipe"),
    [*((method, "paper") for method in [*METHODS, EXAMPLE]), ("fedmrl", "edge")],
    ids=os.path.basename,
)
def test_a_method_trains_and_counts_as_on_the_cpu(method, recipe, tmp_path):
    write_npz(dataset(shape=(16, 16, 3), train=48), tmp_path / "data.npz")
    small = {"data": tmp_path / "data.npz", "clients": 2, "partition": "iid", "rounds": 2, "models": ["cnn-5"]}
    settings = Settings(**small, method=method, recipe=RECIPES[recipe], precision="fp32", paper_metrics=True)

    simulate_on(Here(), settings, tmp_path / "cpu")
    with pretended_gpu():
        summary = simulate_on(Here(device="cuda"), settings, tmp_path / "gpu")

    assert summary["hardware"]["device"] == "cuda"
    for there, here in zip(logged(tmp_path / "gpu"), logged(tmp_path / "cpu"), strict=True):
        assert (there["loss"], there["flops"]) == (pytest.approx(here["loss"], rel=0.01), here["flops"])


@pytest.mark.parametrize("kind", SHAPES)
def test_a_device_sizes_its_model_trains_resumes_and_exports(kind, tmp_path):
    write_npz(dataset(kind, shape=(16, 16, 3) if kind == "image" else None, train=48), tmp_path / "data.npz")
    task, recipe = read(tmp_path / "data.npz").task, RECIPES["edge"]
    snapshot = first_shared_model(task, recipe, 0).snapshot(recipe)
    options = DeviceOptions(
        data=tmp_path / "data.npz", threads=1, alone=True, model="cnn-5" if kind == "image" else None
    )
    (folder := tmp_path / "device").mkdir()

    with pretended_gpu():
        first = Workshop(folder, options, "pi", task, recipe, 0).train(snapshot, 1, 2)
        workshop = Workshop(folder, options, "pi", task, recipe, 0)
        second = workshop.train(snapshot, 2, 2)
        workshop.export(snapshot, final=True)

    assert "on cuda:0 in bf16" in workshop.settings.reason
    assert second.loss < first.loss
    assert json.loads((folder / "result.json").read_text())["rounds_trained"] == 2
