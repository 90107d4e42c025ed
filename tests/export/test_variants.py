import json
import shutil
import textwrap

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from export import OnnxModel, compare, export_model
from export.graph import ExportFailed
from export.variants import TooSlow
from fedmrl.errors import InputError
from fedmrl.models.catalog import ZOO
from fedmrl.recipes import VARIANTS
from tests.export.learners import trained


@pytest.mark.parametrize(("kind", "model"), [(kind, model) for kind in ZOO for model in ZOO[kind]])
def test_every_variant_matches_torch_with_only_the_file_copied_elsewhere(kind, model, datasets, tmp_path, monkeypatch):
    monkeypatch.setattr("export.graph._exported", None)  # a small device has no memory for the second exporter
    data = datasets[kind]
    learner = trained(data, model, "paper" if model == "cnn-1" else "edge")
    for variant in VARIANTS:
        (home := tmp_path / "home").mkdir()
        export_model(learner, data, home / "a.onnx", variant)
        assert [path.name for path in home.iterdir()] == ["a.onnx"]
        copy = shutil.move(home / "a.onnx", tmp_path / "elsewhere.onnx")
        home.rmdir()
        session, predictor = onnxruntime.InferenceSession(copy), learner.predictor(variant)
        for batch in (1, 2, 7):
            x = data.train.inputs(slice(batch, 2 * batch))
            expected = predictor(torch.from_numpy(x)).numpy()
            np.testing.assert_allclose(session.run(None, {"input": x})[0], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ZOO)
def test_the_file_scores_as_the_learner_does_and_describes_itself(kind, learners, datasets, tmp_path):
    learner, data = learners[kind], datasets[kind]
    built = export_model(learner, data, tmp_path / "a.onnx")
    assert built.variant == learner.variant and built.validation == max(learner.scores.values())
    assert built.test == learner.evaluate(data.test)[built.variant] > 90

    model = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(model, full_check=True)
    about = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(about["classes"]) == list(data.task.classes) and about["task_id"] == data.task.id
    spec = json.loads(about["input"])
    assert (tuple(spec["shape"]), spec["dtype"]) == (data.task.shape, data.train.x.dtype.name)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (8, [("", 18)])


def test_a_variant_holds_only_its_parts_and_no_projector(datasets):
    learner = trained(datasets["image"], "cnn-5", "paper")
    sizes = {built.variant: built.size for built in compare(learner, datasets["image"])}
    shared, private = (4 * sum(w.numel() for w in m.parameters()) for m in learner.method.models().values())
    expected = {
        "single-small": shared,
        "single-large": private,
        "mix-small": shared + private,
        "mix-large": shared + private,
    }
    assert sizes == pytest.approx(expected, abs=10_000)


def test_auto_takes_the_best_variant_within_the_latency_bound(learners, datasets, tmp_path, monkeypatch):
    learner, data, path = learners["table"], datasets["table"], tmp_path / "a.onnx"
    times = {"mix-large": 9, "mix-small": 8, "single-large": 5, "single-small": 2}
    monkeypatch.setattr(OnnxModel, "latency_ms", lambda model, sample: times[model.metadata["variant"]])
    monkeypatch.setattr(learner, "scores", {"mix-large": 99, "mix-small": 90, "single-large": 95, "single-small": 80})
    chosen = [export_model(learner, data, path, latency_ms=bound).variant for bound in (None, 8.5, 3)]
    assert chosen == ["mix-large", "single-large", "single-small"]
    assert export_model(learner, data, path, "single").variant == "single-large"
    before = path.read_bytes()
    with pytest.raises(TooSlow, match="single-small takes 2 ms a sample here, over the bound of 1 ms"):
        export_model(learner, data, path, latency_ms=1)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ZOO)
def test_int8_is_smaller_keeps_its_accuracy_and_reports_the_files_own_figures(kind, learners, datasets, tmp_path):
    data = datasets[kind]
    built = export_model(learners[kind], data, tmp_path / "a.onnx", "mix-large", int8=True)
    model = OnnxModel(tmp_path / "a.onnx")
    assert model.metadata["precision"] == "int8" and model.task == data.task
    assert built.size == (tmp_path / "a.onnx").stat().st_size < 0.7 * built.fp32.size  # much of these is graph
    assert built.test == model.accuracy(data.test) >= built.fp32.test - 2


def own_model(tmp_path, forward):
    source = f"""
        import torch

        class Net(torch.nn.Linear):
            def forward(self, x):
                return {forward}

        def make(task):
            return Net(task.shape[0], 8)
    """
    (tmp_path / "own.py").write_text(textwrap.dedent(source))
    return f"{tmp_path}/own.py:make"


def test_a_model_that_tracing_gets_wrong_is_exported_the_other_way_and_names_no_path(datasets, tmp_path):
    data = datasets["table"]
    learner = trained(data, own_model(tmp_path, "torch.special.expit(super().forward(x)).sinc()"))
    built = export_model(learner, data, tmp_path / "a.onnx", "single-large")
    assert built.test == learner.evaluate(data.test)["single-large"]
    assert b"own.py" not in built.content and onnx.load_from_string(built.content).ir_version == 8


def test_a_file_that_disagrees_with_torch_is_never_written(datasets, tmp_path):
    learner = trained(datasets["table"], own_model(tmp_path, "super().forward(x) + float(x.sum()) % 1"))
    with pytest.raises(ExportFailed, match="differ from torch's"):
        export_model(learner, datasets["table"], tmp_path / "a.onnx", "single-large")
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.parametrize("name", ["log.csv", "missing/a.onnx"])
def test_an_output_that_is_no_onnx_file_is_refused(name, learners, datasets, files):
    with pytest.raises(InputError, match=r"must be a file named \*\.onnx"):
        export_model(learners["table"], datasets["table"], files / name)
