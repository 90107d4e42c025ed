"""One real device, through what can happen to it in a federation's life."""

import signal

import psutil

import aggregator
from benchmarks.fleet import digits
from benchmarks.fleet.rig import FEDMRL, on_loopback, wait_for
from edge_client.workshop import load_device
from export import OnnxModel


def started(rig, **settings):
    task = digits.share_out(rig.folder, shares=24)["cy"].task
    settings |= on_loopback() | {"recipe": "paper", "rounds": 100_000, "min_clients": 1, "heartbeat": 1}
    federation = aggregator.init(rig.folder / "fed", task, **settings)
    rig.serve(federation)
    device = rig.start("cy", *digits.client(rig.folder, "cy", federation.invite(["cy"])["cy"]))
    wait_for(lambda: federation.status().round)
    return federation, device


def one_more_round(federation):
    finished = federation.status().round
    wait_for(lambda: federation.status().round > finished + 1)


def test_a_device_gains_a_class_stops_on_ctrl_c_and_resumes_from_its_folder_alone(rig):
    federation, device = started(rig)
    federation.add_classes(["ten"])
    one_more_round(federation)
    device.send_signal(signal.SIGINT)
    assert device.wait(60) == 130
    wait_for(lambda: federation.status().states == {"offline": 1})
    finished = federation.status().round
    assert load_device(rig.folder / "cy")[0].rounds_trained >= finished

    federation.change(rounds=finished + 2)
    assert rig.start("cy", *FEDMRL, "client", rig.folder / "cy").wait(120) == 0
    assert "Traceback" not in rig.log("cy")
    assert federation.status().round == finished + 2
    assert OnnxModel(rig.folder / "cy" / "cy.onnx").task.classes == (*"0123456789", "ten")


def test_a_device_outlives_a_full_disk_and_keeps_its_model_when_revoked(rig, small_disk):
    disk = small_disk(rig.folder / "cy", 30)
    federation, device = started(rig, deadline=3)
    federation.pause()
    wait_for(lambda: federation.status().doing == "paused")
    saved = (disk / "learner.safetensors").read_bytes()
    (disk / "filler").write_bytes(bytes(psutil.disk_usage(disk).free - 50_000))
    federation.resume()
    wait_for(lambda: federation.devices()[0].error == "training failed: No space left on device")
    assert (disk / "learner.safetensors").read_bytes() == saved
    (disk / "filler").unlink()
    one_more_round(federation)

    federation.revoke("cy")
    assert device.wait(120) == 2
    assert "error: The operator has revoked cy" in rig.log("cy")
    assert "Traceback" not in rig.log("cy")
    assert load_device(disk)[0].rounds_trained >= federation.status().round
