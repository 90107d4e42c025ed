"""Folders that each format's first version wrote open whole, and go on. The ONNX files were exported at that time."""

import json
import re
import secrets
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from aggregator import Federation
from benchmarks.fleet.rig import FEDMRL, Rig, on_loopback
from edge_client.workshop import load_device
from export import OnnxModel, predict
from fedmrl.wire.envelope import public_key
from simulator import load_client, report, reproduce
from tests.formats.make import STUDY, edit

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*"))
KEY_FILES = {
    "keys": ["aggregator.pem", "authority.pem", "signing.key", "token"],
    "mosquitto": ["broker.pem", "ca.pem", "revoked.pem"],
}


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return request.param


def give_keys(federation):
    """Fill in what the repository does not hold, as if the device had joined with these keys."""
    keys, secret, own = federation.keys, secrets.token_hex(32), Ed25519PrivateKey.generate()
    keys.create(federation.id)
    assert {name: sorted(file.name for file in Path("fed", name).iterdir()) for name in KEY_FILES} == KEY_FILES

    def fill(identity):
        identity["private_key"], invitation = own.private_bytes_raw().hex(), identity["invitation"]
        invitation.update(secret=secret, aggregator_key=public_key(keys.signing_key()))
        invitation["broker"]["authority"] = keys.authority().public_pem()
        invitation["broker"]["login"]["certificate"] = keys.authority().certify_client("barn").private_pem()

    edit(Path("device/identity.json"), fill)
    with closing(sqlite3.connect("fed/state.sqlite")) as database, database:
        database.execute("UPDATE members SET secret = ?, key = ?", (secret, public_key(own)))


def assert_answers_as(file, learner, data):
    x, then = data.train.inputs(), OnnxModel(file)
    assert then.task == data.task
    np.testing.assert_allclose(learner.predictor("mix-large")(torch.from_numpy(x)), then.logits(x), atol=1e-3)


def test_a_device_opens_with_its_model_and_its_held_out_samples(stored):
    ledger = Path("device/sample-store/splits.safetensors")
    learner, data = load_device("device")

    assert (learner.name, learner.model, learner.rounds_trained) == ("barn", "tiny", 2)
    assert ledger.read_bytes() == (stored / ledger).read_bytes()
    assert_answers_as("device/barn.onnx", learner, data)
    assert len(list(predict("device/barn.onnx", ["photos"]))) == 28


def test_a_federation_and_its_device_go_on_with_no_new_invitation(stored):
    ports = on_loopback()
    with Federation("fed") as federation, Rig(Path()) as rig:
        history, [device] = federation.history(), federation.devices()
        assert ([record.updates for record in history], device.name, device.updates) == ([1, 1], "barn", 2)
        assert federation.status().task.id == OnnxModel("device/barn.onnx").metadata["task_id"]
        give_keys(federation)
        federation.change(rounds=3, **ports)
        rig.serve(federation)
        client = rig.start("barn", *FEDMRL, "client", "device", "--broker", f"mqtts://127.0.0.1:{ports['port']}")

        assert client.wait(120) == 0, rig.log("barn")
        assert (federation.history()[:2], federation.status().round) == (history, 3)
        assert json.loads(Path("device/result.json").read_text())["rounds_trained"] == 3
        federation.roll_back(0)


def test_a_run_opens_and_resumes_where_its_data_now_is(stored, cli):
    assert_answers_as("client-1.onnx", *load_client("run", 1))
    Path("photos").rename("moved")
    recipe = json.loads(Path("run/run.json").read_text())["settings"]["recipe"]
    options = ["--data=moved", "--image-size=16", "--clients=2", "--partition=iid", "--rounds=3", "--models=shared"]
    options += [f"--set={key}={value}" for key, value in recipe.items() if key != "name"]

    result = cli("simulate", *options, "--device", "cpu", "--workers", 1, "--out", "run")

    assert result.returncode == 0, result.stderr
    lines = Path("run/rounds.jsonl").read_text().splitlines()
    assert (len(lines), lines[:2]) == (3, (stored / "run/rounds.jsonl").read_text().splitlines())
    assert load_client("run", 1)[0].rounds_trained == 3


def test_a_study_repeats_none_of_its_runs_and_reports_them(stored):
    def refuse_new_runs(lines):
        assert [(line.runs, line.new) for line in lines] == [(2, 0)]

    reproduce(["table1"], "study", **STUDY, device="cpu", workers=1, on_plan=refuse_new_runs)

    table = report(["study"]).with_name("table1.md").read_text()
    scores = [json.loads(file.read_text())["accuracy"] for file in (stored / "study").glob("runs/*/summary.json")]
    assert [f"{score:.2f}" in table for score in scores] == [True, True]


def test_no_key_and_no_path_of_a_machine_is_stored(stored):
    for file in filter(Path.is_file, stored.rglob("*")):
        content = re.sub(rb'(data|exported|asked)": ?"[0-9a-f:]+"', b"", file.read_bytes())  # these are checksums
        assert not re.search(rb'-----BEGIN|[0-9a-f]{48}|"/\w+/', content), file
