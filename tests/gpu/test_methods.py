"""Every method on each kind of GPU. The CPU runs one of them too, so that the test cannot rot where there is none."""

import pytest
import torch

from fedmrl.data import write_npz
from fedmrl.hardware import available_devices
from fedmrl.recipes import recipe_for
from simulator import Settings
from simulator.methods import METHODS
from simulator.rounds import simulate_on
from tests.simulator.runs import Here, logged
from tests.synthetic import dataset

GPU = available_devices()[0]
needs_gpu = pytest.mark.skipif(GPU == "cpu", reason="needs a GPU")


@pytest.mark.parametrize(
    ("device", "method"), [("cpu", "fedkd"), *(pytest.param(GPU, method, marks=needs_gpu) for method in METHODS)]
)
def test_it_trains_and_counts_as_on_a_cpu_in_fp32(device, method, tmp_path):
    write_npz(dataset(shape=(16, 16, 3)), tmp_path / "data.npz")
    small = {"data": tmp_path / "data.npz", "clients": 2, "partition": "iid", "rounds": 3, "models": ["cnn-5"]}
    logs = []
    for on, precision in [("cpu", "fp32"), (device, "auto")]:
        settings = Settings(**small, method=method, recipe=recipe_for("paper"), precision=precision, paper_metrics=True)
        summary = simulate_on(Here(device=on), settings, tmp_path / precision)
        logs.append(logged(tmp_path / precision))
    assert summary["hardware"]["device"] == torch.device(device).type
    for exact, fast in zip(*logs, strict=True):
        assert (fast["loss"], fast["flops"]) == (pytest.approx(exact["loss"], rel=0.05), exact["flops"])
