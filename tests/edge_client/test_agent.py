import logging
from contextlib import closing

import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.wires import Wires
from edge_client.jobs import Train


@pytest.fixture
def training(tmp_path):
    """One device, in the middle of round 1."""
    with tally.found(tmp_path, min_clients=1) as federation, closing(Wires(tmp_path)) as wires:
        device = wires.start_device(federation.invite(["d0"])["d0"], lambda *_: None)
        assert wires.run(5, lambda: isinstance(device.job, Train))
        yield wires, device


def test_when_the_aggregator_vanishes_a_device_says_so_once_and_does_not_spin(training, caplog):
    (wires, device), sent = training, []
    caplog.set_level(logging.INFO, "edge_client")
    job = device.job
    wires.kill_hub()
    wires.delays = lambda packet: sent.append(packet) or [0]
    wires.run(600)
    assert len(sent) <= 2 * 600 / 5
    wires.start_hub()
    wires.run(10)
    assert [message[:23] for message in caplog.messages] == ["The aggregator does not", "The aggregator answers."]
    assert device.job == job


def test_a_job_is_withdrawn_when_its_round_is_rolled_back_or_over(training):
    wires, device = training
    first = device.job
    device.trained(first, *tally.count(device, first), 0.5, 90.0, 1.0)
    assert device.job is None
    assert wires.run(5, lambda: device.job) and device.job.round == 2
    second = device.job
    wires.operator.roll_back(0)
    wires.run(1)
    assert device.job is None
    device.trained(second, *tally.count(device, second), 0.5, 90.0, 1.0)
    wires.operator.resume()
    assert wires.run(5, lambda: device.job == first)


def test_a_loss_that_is_not_finite_does_not_stop_the_report(training):
    wires, device = training
    device.trained(device.job, *tally.count(device, device.job), float("nan"), 75.0, 1.0)
    [done] = wires.run(5, wires.operator.history) and wires.operator.history()
    assert (done.loss, done.accuracy) == (None, 75.0)
