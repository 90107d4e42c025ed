import json
import shutil
import socket
from itertools import islice
from types import SimpleNamespace

import pytest

from edge_client.doctor import diagnose
from edge_client.options import DeviceOptions
from edge_client.workshop import Workshop
from export import OnnxModel
from fedmrl.data import read
from fedmrl.learner import first_shared_model
from fedmrl.recipes import VARIANTS, recipe_for
from tests.fedmrl.data.makers import STREAM, photo_folder, sensor_rows, write_csv

ROLES = ["--label", "activity", "--window", 16, "--time", "time", "--group", "recording"]


def refusal(result):
    assert result.returncode == 2 and result.stdout == "" and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_check_shows_counts_shape_and_skipped_files(cli, tmp_path):
    photo_folder(tmp_path, ["[bold]cat", "dog"])
    (tmp_path / "dog/bad.png").write_text("no")
    lines = [" ".join(line.split()) for line in cli("check", tmp_path).stdout.splitlines()]
    assert lines[:-1] == [
        "28 images of 32 x 32 x 3 in 2 classes",
        "class train validation test",
        "[bold]cat 10 2 2",
        "dog 10 2 2",
        "(all) 20 4 4",
    ]
    assert lines[-1].startswith(f"skipped {tmp_path}/dog/bad.png: not an image")


def test_check_json_holds_the_task(cli, tmp_path):
    path = write_csv(tmp_path / "log.csv", sensor_rows())
    found = json.loads(cli("check", path, *ROLES, "--json").stdout)
    assert found["task"] == read(path, None, STREAM).task.model_dump(mode="json")
    assert found["classes"]["walk"] == {"train": 35, "validation": 7, "test": 7}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "missing"], "missing: no such file or folder"),
        (["check", "empty"], "empty: holds no data"),
        (["check", "log.csv"], "say with --label which column holds the class. It has: recording, time"),
        (["check", "log.csv", "--window", "1"], "window: Input should be greater than or equal to 2"),
        (["export", "empty", "-o", "a.onnx"], "empty: no device has trained in this folder yet"),
        (["export", "missing", "-o", "a.onnx"], "missing: no device has trained in this folder yet"),
        (["export", "empty"], "-o FILE.onnx"),
    ],
)
def test_bad_input_gets_one_message_and_does_no_damage(arguments, cause, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    write_csv(tmp_path / "log.csv", sensor_rows(2))
    assert cause in refusal(cli(*arguments, cwd=tmp_path))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "log.csv"]


def test_export_refuses_before_training_then_compares_and_writes_int8(cli, tmp_path):
    path, recipe = write_csv(tmp_path / "log.csv", sensor_rows()), recipe_for("edge", batch_size=8)
    task = read(path, None, STREAM).task
    workshop = Workshop(tmp_path, DeviceOptions(data=path, model="conv1d-s", threads=1), "pi", task, recipe, 0)
    assert "no device has trained" in refusal(cli("export", tmp_path, "-o", tmp_path / "a.onnx"))

    workshop.train(first_shared_model(task, recipe, 0).snapshot(recipe), 1, 2)
    result = cli("export", tmp_path, "--compare", "--int8", "-o", tmp_path / "a.onnx")
    _, *rows, wrote, change = (line.split() for line in result.stdout.splitlines())
    assert sorted((row[0], row[1]) for row in rows) == sorted((v, p) for v in VARIANTS for p in ("fp32", "int8"))
    model = OnnxModel(tmp_path / "a.onnx")
    assert wrote[1] == rows[1][0] == model.metadata["variant"] and change[:3] == ["int8", "against", "fp32:"]
    assert float(rows[1][3]) == pytest.approx(model.accuracy(read(path, task).test), abs=0.05)


def test_doctor_reports_each_check_and_makes_no_folder(cli, tmp_path):
    with socket.socket() as closed:  # bound and never listening, so that no other program answers there
        closed.bind(("127.0.0.1", 0))
        url = f"mqtts://127.0.0.1:{closed.getsockname()[1]}"
        assert cli("init", tmp_path / "fed", "--classes", "cat,dog", "--broker", url).returncode == 0
        invitation = cli("invite", tmp_path / "fed", "pi").stdout.strip()
        for count, verdict in ((2, "FAIL data"), (14, "ok data")):
            photos = photo_folder(tmp_path / "photos", numbers=range(count))
            result = cli("doctor", tmp_path / "pi", "--data", photos, "--invite", invitation)
            data, disk, broker = (" ".join(line.split()) for line in result.stdout.splitlines())
            assert data.startswith(verdict) and disk.startswith("ok disk") and broker.startswith(f"FAIL broker {url}")
            assert result.returncode == 1 and not (tmp_path / "pi").exists()


def test_doctor_says_how_much_disk_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=7_000_000))
    data, disk = islice(diagnose(tmp_path / "pi", DeviceOptions()), 2)
    assert not data.ok and "--data" in data.detail
    assert not disk.ok and "only 7 MB are free" in disk.detail and "Make room for 200 MB" in disk.detail
