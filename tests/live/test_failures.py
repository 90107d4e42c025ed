"""Faults of links, brokers, disks and processes, against the real `serve`."""

import signal
import sys
import time
from contextlib import closing

import psutil
import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import PROFILE, LightDevice
from benchmarks.fleet.rig import MOSQUITTO, on_loopback, wait_for
from edge_client.agent import Agent
from edge_client.connection import Connection
from edge_client.identity import Identity
from edge_client.jobs import Train
from edge_client.probe import probe
from fedmrl.wire.invitation import Invitation
from tests.live.tap import Tap

needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


def founded(rig, broker="embedded", folder=None, **settings):
    settings = on_loopback(broker) | {"rounds": 2, "heartbeat": 0.5} | settings
    return tally.found(folder or rig.folder / "fed", **settings)


def crowd_of(federation, train=tally.count):
    return [LightDevice.invited_by(line, train) for line in federation.invite(["d0", "d1"]).values()]


@needs_mosquitto
def test_an_update_arrives_once_after_long_training_a_cut_link_and_an_empty_broker(rig, monkeypatch):
    """The generated configuration also caps packets at 65 KiB, a ninth of this update."""
    monkeypatch.setattr("fedmrl.wire.link.KEEPALIVE", 1)
    federation = founded(rig, "mosquitto", ballast=150_000, rounds=1, min_clients=1)
    rig.serve(federation)
    with closing(Tap(federation.settings.address.port)) as tap:
        identity = Identity.of(rig.folder, federation.invite(["d0"])["d0"], f"mqtts://127.0.0.1:{tap.port}")
        connection = Connection(identity, Agent(identity, PROFILE, time.monotonic()))
        charter = connection.wait(lambda agent: agent.job, 60)
        with connection.agent() as agent:
            agent.prepared(charter)
        job = connection.wait(lambda agent: agent.job, 60)
        assert isinstance(job, Train)
        time.sleep(5)

        tap.cut_after = 200_000
        with connection.agent() as agent:
            agent.trained(job, *tally.count(agent, job), None, None, 5.0)
        wait_for(lambda: tap.cut_after is None, pause=0.001)
        rig.kill("mosquitto")
        assert federation.status().round == 0
        rig.mosquitto(federation)
        wait_for(lambda: federation.status().round)
        connection.close(0)
    assert tally.audit(federation) == [["d0"]]


@pytest.mark.parametrize(
    "step", ["os.fsync", "aggregator.store.Store._kept_models", "aggregator.records.Round.model_dump_json"]
)
def test_an_aggregator_killed_during_its_very_first_save_starts_again(rig, step):
    """With the model half written, with its row committed, and inside the transaction."""
    federation = founded(rig)
    rig.run_crowd(crowd_of(federation))
    dying = f"""
import os, aggregator, unittest.mock
with unittest.mock.patch({step!r}, lambda *_: os.kill(os.getpid(), 9)):
    aggregator.serve({str(federation.folder)!r})
"""
    assert rig.start("dying", sys.executable, "-c", dying).wait(120) == -signal.SIGKILL
    assert (federation.status().serving, federation.status().round) == (False, int("kept" in step))
    assert rig.serve(federation, "--exit-when-done").wait(120) == 0
    assert tally.audit(federation) == [["d0", "d1"]] * 2
    assert len(list((federation.folder / "models").iterdir())) == 3


@pytest.mark.parametrize("room", [0, 100_000, 400_000])
def test_a_full_disk_gives_a_clear_error_and_damages_nothing(rig, small_disk, room):
    disk = small_disk(rig.folder / "disk", 3)
    with founded(rig, folder=disk / "fed", rounds=6) as federation:
        rig.run_crowd(crowd_of(federation))
        (disk / "filler").write_bytes(bytes(psutil.disk_usage(disk).free - room))
        assert rig.serve(federation).wait(120) == 1
        assert "Traceback" not in rig.log("serve")
        assert "No space left" in rig.log("serve") or "disk is full" in rig.log("serve")
        (disk / "filler").unlink()
        assert rig.serve(federation, "--exit-when-done").wait(120) == 0
        assert tally.audit(federation) == [["d0", "d1"]] * 6


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_serve_stops_cleanly_mid_round_and_has_loaded_no_torch(rig, signal_number):
    federation = founded(rig)
    rig.run_crowd(crowd_of(federation, lambda *_: None))
    server = rig.serve(federation)
    wait_for(lambda: federation.status().states == {"training": 2})
    assert not [each.path for each in psutil.Process(server.pid).memory_maps() if "torch" in each.path]
    server.send_signal(signal_number)
    assert server.wait(60) == 0
    assert "Traceback" not in rig.log("serve")
    assert federation.status().states == {"offline": 2}


def test_both_sides_keep_to_a_brokers_byte_rate(rig):
    """Unpaced, this round takes a few milliseconds. A busy machine can only make it longer."""
    federation = founded(rig, ballast=150_000, rounds=1, min_clients=1, broker_bytes_per_second=512 * 1024)
    rig.serve(federation)
    rig.run_crowd([LightDevice.invited_by(federation.invite(["d0"])["d0"], tally.count)])
    [done] = wait_for(federation.history)
    assert done.seconds > (done.bytes_down + done.bytes_up) / (512 * 1024) > 2


def test_a_broker_that_cannot_be_reached_is_named_and_retried_with_backoff(rig, caplog):
    federation = founded(rig)
    rig.run_crowd(crowd_of(federation)[:1])
    wait_for(lambda: len(caplog.records) >= 3)
    assert f"The broker at {federation.settings.address.url} cannot be reached (Connection refused)" in caplog.text
    waits = [record.args[-1] for record in caplog.records[:3]]
    assert 0.25 <= waits[0] <= 0.5 <= waits[1] <= 1 <= waits[2] <= 2
    rig.serve(federation, "--min-clients", 1)
    wait_for(lambda: federation.status().round == 2)


def test_the_probe_names_the_step_that_fails_and_spends_no_invitation(rig):
    def verdicts(line=None):
        return {finding.check: finding.ok for finding in probe(rig.folder, line, patience=60)}

    federation, reached = founded(rig), {"broker": True, "tls": True}
    line = federation.invite(["d0"])["d0"]
    assert verdicts(line) == {"broker": False}
    rig.serve(federation)
    wait_for(lambda: federation.status().broker_connected)
    assert verdicts(line) == reached | {"credentials": True}
    assert federation.status().states == {"invited": 1}
    with tally.found(rig.folder / "other", port=federation.settings.port) as other:
        assert verdicts(other.invite(["d0"])["d0"]) == {"broker": True, "tls": False}
    Identity.fresh(Invitation.from_line(line)).save(rig.folder)
    assert verdicts() == reached | {"credentials": True, "aggregator": True, "clock": True}
    federation.revoke("d0")
    assert verdicts() == reached | {"credentials": False}
