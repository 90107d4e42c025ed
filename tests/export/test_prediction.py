import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from export import OnnxModel, export_model, predict
from fedmrl.errors import InputError
from tests.fedmrl.data.makers import photo_folder, sensor_rows, write_csv

EXAMPLE = Path(__file__).parents[2] / "examples" / "plain_onnxruntime.py"


@pytest.fixture(scope="module")
def models(learners, datasets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind, learner in learners.items():
        export_model(learner, datasets[kind], folder / f"{kind}.onnx")
    return {kind: folder / f"{kind}.onnx" for kind in learners}


@pytest.mark.parametrize(("kind", "source"), [("image", "photos"), ("series", "log.csv"), ("table", "log.csv")])
def test_the_model_is_fed_exactly_the_samples_that_training_read(kind, source, models, datasets, files, monkeypatch):
    fed, logits = [], OnnxModel.logits
    monkeypatch.setattr(OnnxModel, "logits", lambda model, x: fed.extend(x) or logits(model, x))
    predictions = list(predict(models[kind], [files / source]))
    read = [x.tobytes() for samples in datasets[kind].splits.values() for x in samples.inputs()]
    assert sorted(x.tobytes() for x in fed) == sorted(read) and len(predictions) == len(read)


def test_a_raw_log_needs_only_the_input_columns_and_windows_are_named_by_line(models, tmp_path):
    rows = sensor_rows(recordings=2, length=24, seed=5)
    path = write_csv(tmp_path / "raw.csv", [["Morning"], *([row[3], row[1], row[2]] for row in rows)], ";")
    found = [(prediction.name, prediction.label) for prediction in predict(models["series"], [path])]
    assert found == [
        (f"{path}:3-18", "rest"),
        (f"{path}:11-26", "rest"),
        (f"{path}:27-42", "walk"),
        (f"{path}:35-50", "walk"),
    ]


def test_the_command_prints_a_line_an_input_and_names_what_it_skips(models, cli, tmp_path):
    photo_folder(tmp_path, ["fox"], [77], size=(300, 200))
    shutil.copy(tmp_path / "fox/77.png", tmp_path / "fox/[red]a\nb.png")
    (tmp_path / "fox/broken.jpg").write_text("no")
    result = cli("predict", models["image"], tmp_path)
    lines = [line.split("\t") for line in result.stdout.splitlines()]
    assert [line[:2] for line in lines] == [
        [f"{tmp_path}/fox/77.png", "fox"],
        [f"{tmp_path}/fox/[red]a\\nb.png", "fox"],
    ]
    assert "broken.jpg: not an image" in result.stderr and result.returncode == 0
    (found,) = json.loads(cli("predict", models["image"], tmp_path / "fox/77.png", "--json").stdout)
    assert found == {"name": lines[0][0], "class": "fox", "confidence": pytest.approx(float(lines[0][2]), abs=2e-4)}


def test_prediction_loads_no_torch_or_pandas_and_turns_telemetry_off(models, files):
    code = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', 0); import fedmrl_cli.main, export; "
        "list(export.predict(sys.argv[1], [sys.argv[2]])); "
        "print({'torch', 'pandas'} & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    result = subprocess.run([sys.executable, "-c", code, models["image"], files / "photos"], capture_output=True)
    assert result.stdout == b"set() 1\n"


def test_the_plain_onnxruntime_example_agrees_with_predict(models, tmp_path):
    photo = photo_folder(tmp_path, ["dog"], [3], size=(300, 200)) / "dog/3.png"
    (expected,) = predict(models["image"], [photo])
    printed = subprocess.run([sys.executable, EXAMPLE, models["image"], photo], capture_output=True, text=True).stdout
    assert (
        printed.split() == [expected.label, f"{expected.confidence:.4f}"]
        and "fedmrl" not in EXAMPLE.read_text().split('"""')[2]
    )


def test_wrong_inputs_are_refused_by_name(models, files, tmp_path):
    np.save(tmp_path / "junk.npy", np.zeros(3))
    for model, source, cause in [
        (tmp_path / "none.onnx", files, r"none\.onnx: no such file"),
        (tmp_path / "junk.npy", files, r"junk\.npy: onnxruntime cannot load it"),
        (models["image"], tmp_path / "none.png", r"none\.png: no such file"),
        (models["image"], files / "log.csv", r"log\.csv: not an image"),
        (models["series"], files / "photos", "photos: holds nothing for this model, which takes windows of 16 x 2"),
        (models["series"], write_csv(tmp_path / "short.csv", sensor_rows(1, 9)), r"short\.csv: has no 16 rows on end"),
    ]:
        with pytest.raises(InputError, match=cause):
            list(predict(model, [source]))
