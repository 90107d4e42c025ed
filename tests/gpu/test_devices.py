"""The whole job on each kind of device. The CPU runs these too, so they cannot rot where there is no GPU."""

import json

import pytest
import torch

import aggregator
from benchmarks.fleet.rig import FEDMRL, Rig, on_loopback
from export import OnnxModel, export_model
from fedmrl import codec
from fedmrl.data import read, write_npz
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.recipes import RECIPES
from simulator import Settings, simulate
from tests.synthetic import dataset

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
DATA = dataset()


def first_round(recipe, hardware, **options):
    learner = Learner("a", DATA.task, recipe, "cnn-5", 0, hardware)
    return learner, learner.train(first_shared_model(DATA.task, recipe, 0).snapshot(recipe), DATA, 1, 1, **options)


@on_each_device
@pytest.mark.parametrize("recipe", RECIPES.values())
def test_a_round_moves_the_model_as_it_does_on_a_cpu_in_fp32(device, recipe):
    recipe = recipe.model_copy(update={"upload_bits": 32})
    (_, exact), (_, fast) = (first_round(recipe, Hardware.choose(*on)) for on in [("cpu", "fp32"), (device, "auto")])
    changes = [torch.from_numpy(codec.decode(each.payload)["header.weight"]).flatten() for each in (exact, fast)]
    assert fast.loss == pytest.approx(exact.loss, rel=0.05)
    assert torch.cosine_similarity(*changes, dim=0) > 0.98


@needs_cuda
@pytest.mark.parametrize("recipe", RECIPES.values())
def test_no_step_waits_for_the_gpu(recipe):
    steps = []

    def forbid_waits_from_the_first_step_to_the_last():
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if len(steps) < 12 else "default")

    recipe = recipe.model_copy(update={"batch_size": 16, "epochs": 2})
    try:
        first_round(recipe, Hardware.choose("cuda"), between_steps=forbid_waits_from_the_first_step_to_the_last)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) == 12


@on_each_device
def test_an_exported_model_answers_as_the_trained_one(device, tmp_path):
    learner, _ = first_round(RECIPES["edge"], Hardware.choose(device))
    export_model(learner, DATA, tmp_path / "model.onnx", variant="mix-large")
    answers = OnnxModel(tmp_path / "model.onnx").logits(DATA.test.inputs()).argmax(1)
    assert 100 * (answers == DATA.test.y).mean() == pytest.approx(learner.evaluate(DATA.test)["mix-large"], abs=2.5)


@on_each_device
def test_a_simulation_learns(device, tmp_path):
    write_npz(DATA, tmp_path / "data.npz")
    settings = Settings(data=tmp_path / "data.npz", recipe="edge", clients=2, partition="iid", rounds=12)
    summary = simulate(settings, tmp_path / "run", device=device, workers=2)
    assert summary["hardware"]["device"] == device
    assert summary["accuracy"] > 80


@on_each_device
def test_a_live_device_trains_and_exports(device, tmp_path):
    write_npz(DATA, tmp_path / "data.npz")
    task = read(tmp_path / "data.npz").task
    federation = aggregator.init(tmp_path / "fed", task, recipe="edge", rounds=12, min_clients=1, **on_loopback())
    [line] = federation.invite(["one"]).values()
    with Rig(tmp_path) as rig:
        rig.serve(federation)
        options = ["--data", tmp_path / "data.npz", "--invite", line, "--model", "tiny", "--device", device]
        assert rig.start("one", *FEDMRL, "client", tmp_path / "one", *options).wait(200) == 0, rig.log("one")
    assert json.loads((tmp_path / "one" / "result.json").read_text())["accuracy"] > 80
