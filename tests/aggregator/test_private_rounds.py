"""Differential privacy between the real hub and agents, joined in memory."""

from contextlib import closing

import numpy as np
import pytest

from aggregator import Federation
from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice
from benchmarks.fleet.wires import Wires
from fedmrl.errors import InputError
from fedmrl.shared_model import SharedModel
from fedmrl.wire.messages import Receipt
from tests.budgets import renyi_epsilon

ROUNDS, RATE, NAMES = 20, 0.25, [f"d{slot}" for slot in range(4)]


@pytest.fixture
def federation(tmp_path):
    with tally.found(tmp_path / "fed", rounds=ROUNDS, participation=RATE, epsilon=4, privacy_clip=2) as made:
        yield made


@pytest.fixture
def lines(federation):
    return list(federation.invite(NAMES).values())


def run_to(wires, finished):
    assert wires.run(5000, lambda: wires.hub.rounds.finished >= finished), wires.hub.doing


def start(wires, lines, train=tally.count):
    return [wires.start_device(line, train) for line in lines]


def noise_of(federation):
    """Devices leave the ballast alone."""
    store = federation.store
    models = [SharedModel.from_bytes(store.model(n)).weights["ballast"] for n in range(1, store.head().finished + 1)]
    return np.diff(models, axis=0)


def test_every_round_publishes_the_accounted_noise_whoever_was_in_it(wires, lines):
    start(wires, lines)
    run_to(wires, ROUNDS)
    spent = wires.operator.status().privacy
    assert noise_of(wires.operator).std(axis=1) == pytest.approx(spent.noise_multiplier * 2 / (RATE * 4), rel=0.04)
    assert spent.epsilon == pytest.approx(renyi_epsilon(spent.noise_multiplier, RATE, ROUNDS, 1e-5), rel=0.01)
    assert (3.99 < spent.epsilon <= 4, spent.rounds_left) == (True, 0)
    assert len({done.updates for done in wires.operator.history()}) > 1


def test_neither_the_noise_nor_the_sample_follows_from_the_seed(federation, lines, tmp_path):
    federation.back_up(tmp_path / "twin")
    runs = []
    for folder in (federation.folder, tmp_path / "twin"):
        with closing(Wires(folder)) as wires:
            asked = set()
            start(wires, lines, lambda device, job: asked.add((job.round, device.name)) or tally.count(device, job))  # noqa: B023
            run_to(wires, ROUNDS)
            runs.append((asked, noise_of(wires.operator).ravel()))
    assert runs[0][0] != runs[1][0]
    assert abs(np.corrcoef(runs[0][1], runs[1][1])[0, 1]) < 0.02


def test_the_budget_survives_restarts_and_rollbacks_and_ends_the_training(wires, lines):
    devices = start(wires, lines)
    run_to(wires, 6)
    wires.kill_hub()
    before = wires.operator.status().privacy
    wires.operator.roll_back(2)
    wires.operator.resume()
    wires.start_hub()
    assert wires.operator.status().privacy == before
    wires.operator.change(rounds=500)
    assert wires.run(5000, lambda: all(device.final for device in devices))
    wires.run(1)

    status = wires.operator.status()
    assert (status.round, status.privacy.rounds) == (ROUNDS - (before.rounds - 2), ROUNDS)
    assert (status.rounds, "the privacy budget is used up" in status.doing) == (status.round, True)
    with pytest.raises(InputError, match="budget is used up"):
        wires.operator.extend(1)


def test_devices_tell_a_restored_backup_what_it_has_spent_since(federation, lines, tmp_path):
    with closing(Wires(federation.folder)) as wires:
        devices = start(wires, lines)
        run_to(wires, 1)
        federation.back_up(tmp_path / "backup")
        run_to(wires, 8)
        federation.pause()
        wires.run(30)
        spent = federation.status().privacy
    with closing(Wires(tmp_path / "backup")) as wires:
        wires.operator.pause()
        assert wires.operator.status().privacy.epsilon < spent.epsilon
        forged = Receipt(published=ROUNDS, seal=devices[0].receipt.seal)
        for device, receipt in zip(devices, [forged, devices[1].receipt], strict=False):
            wires.devices.append(LightDevice(device.identity, wires.now, receipt=receipt))
        wires.run(30)
        assert wires.operator.status().privacy == spent


def test_no_budget_is_spent_while_most_of_the_fleet_is_away(wires, lines):
    wires.operator.invite(["d4", "d5"])
    start(wires, lines[:2])
    wires.run(100)
    status = wires.operator.status()
    assert (status.privacy.rounds, status.doing) == (0, "round 1 needs 3 devices online and has 2")


@pytest.mark.parametrize(
    ("old", "new"), [("epsilon = 4.0", ""), ("epsilon = 4.0", "epsilon = 9"), ("n = 0.25", "n = 1")]
)
def test_the_terms_cannot_change_once_a_device_has_joined(wires, lines, old, new):
    start(wires, lines)
    run_to(wires, 1)
    file = wires.operator.folder / "federation.toml"
    file.write_text(file.read_text().replace("privacy_clip = 2.0", "privacy_clip = 2" * bool(new)).replace(old, new))
    with pytest.raises(InputError, match="devices have joined under"):
        Federation(wires.operator.folder)
    run_to(wires, ROUNDS)
    assert noise_of(wires.operator)[-1].std() == pytest.approx(noise_of(wires.operator)[0].std(), rel=0.05)


def test_epsilon_can_be_written_into_the_file_while_serve_waits_for_its_first_device(tmp_path):
    with (
        tally.found(tmp_path / "open", rounds=ROUNDS, participation=RATE) as made,
        closing(Wires(made.folder)) as wires,
    ):
        file = made.folder / "federation.toml"
        edited = (
            file.read_text()
            .replace("# epsilon = 8.0", "epsilon = 4")
            .replace("# privacy_clip = 0.5", "privacy_clip = 2")
        )
        file.write_text(edited)
        wires.run(1)
        start(wires, made.invite(NAMES).values())
        run_to(wires, 3)
        assert noise_of(made).std() > 1
