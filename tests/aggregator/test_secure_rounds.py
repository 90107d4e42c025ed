"""Secure aggregation between the real hub and agents, joined in memory."""

import random
from contextlib import closing

import numpy as np
import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import weights_of
from benchmarks.fleet.wires import Wires
from fedmrl import codec
from fedmrl.secure.protocol import Step
from fedmrl.shared_model import SharedModel
from fedmrl.wire.envelope import Envelope


class Fleet:
    """Each device adds to its own slot, so a round's change shows who was in the sum."""

    def __init__(self, wires, devices, **settings):
        wires.operator.change(min_clients=devices, **settings)
        self.wires, self.trainings, self.steps_asked = wires, [], set()
        self.lines = wires.operator.invite([f"d{slot}" for slot in range(devices)])
        self.on_step = {}
        wires.start_hub()
        wires.delays = self._watch
        self.devices = {name: wires.start_device(line, self._train) for name, line in self.lines.items()}

    def kill(self, *names):
        for name in names:
            self.wires.devices.remove(self.devices.pop(name))

    def restart(self, name):
        self.devices[name] = self.wires.start_device(self.lines[name], self._train)

    def finish(self):
        assert self.wires.run(3000, lambda: self.wires.hub.rounds.done), self.wires.hub.doing
        store = self.wires.operator.store
        models = [SharedModel.from_bytes(store.model(n)).weights["share"] for n in range(store.head().finished + 1)]
        changes = np.diff(models, axis=0)
        for change in changes:
            assert change[change != 0] == pytest.approx(0.1 / np.count_nonzero(change), rel=1e-2)
        return [np.flatnonzero(change).tolist() for change in changes]

    def _train(self, device, job):
        self.trainings.append(device.name)
        change = {name: np.zeros_like(array) for name, array in weights_of(job.snapshot).items()}
        change["share"][int(device.name[1:])] = 0.1
        return codec.encode(change), 50

    def _watch(self, packet):
        if not packet.up:
            body = Envelope.parse(packet.content, self.wires.operator.id, "aggregator", packet.device).header.body
            if body.kind == "orders" and body.assignment:
                self.steps_asked.add(step := body.assignment.turn.step)
                self.on_step.pop(step, lambda: None)()
        return [0]


@pytest.fixture
def wires(tmp_path):
    with tally.found(tmp_path / "fed", rounds=1, deadline=60, secure=True), closing(Wires(tmp_path / "fed")) as joined:
        yield joined


def test_the_aggregator_learns_the_mean_and_no_score_or_count(wires):
    fleet = Fleet(wires, 4, rounds=3)
    assert fleet.finish() == [[0, 1, 2, 3]] * 3
    wires.run(2)
    assert len(fleet.trainings) == 12
    assert {(each.samples, each.score, each.updates) for each in wires.operator.devices()} == {(0, None, 3)}
    assert {(done.updates, done.selected, done.samples) for done in wires.operator.history()} == {(4, 4, None)}


@pytest.mark.parametrize("step", Step)
def test_a_round_survives_the_death_of_three_in_ten_at_any_step(wires, step):
    fleet = Fleet(wires, 10)
    fleet.on_step[step] = lambda: fleet.kill("d0", "d4", "d9")
    assert fleet.finish() == [list(range(10)) if step == Step.UNMASK else [1, 2, 3, 5, 6, 7, 8]]
    [done] = wires.operator.history()
    assert (done.selected, done.seconds < 60) == (10, step != Step.KEYS)


@pytest.mark.parametrize("step", [Step.KEYS, Step.SHARES, Step.MASKED])
def test_below_the_minimum_nothing_is_unmasked_until_enough_are_back(wires, step):
    fleet = Fleet(wires, 5, secure_minimum=4)
    fleet.on_step[step] = lambda: fleet.kill("d1", "d2")
    wires.run(130, step=2)
    assert (wires.operator.status().round, max(fleet.steps_asked)) == (0, step)
    wires.operator.change(min_clients=1)
    wires.run(70, step=2)
    assert "needs 4 devices online and has 3" in wires.operator.status().doing
    fleet.restart("d2")
    assert fleet.finish() == [[0, 2, 3, 4]]
    assert fleet.trainings.count("d0") == 1 + (step == Step.MASKED), "an update that was masked is not used again"


def test_after_a_restart_of_the_aggregator_no_update_enters_a_second_sum(wires):
    fleet = Fleet(wires, 3)
    assert wires.run(60, lambda: Step.UNMASK in fleet.steps_asked)
    wires.start_hub()
    assert fleet.finish() == [[0, 1, 2]]
    assert len(fleet.trainings) == 6


def test_a_device_that_restarts_in_the_middle_drops_out_at_once(wires):
    fleet = Fleet(wires, 4)
    fleet.on_step[Step.MASKED] = lambda: (fleet.kill("d3"), fleet.restart("d3"))
    assert fleet.finish() == [[0, 1, 2]]
    assert wires.operator.history()[0].seconds < 10


def test_a_sum_that_holds_a_revoked_device_is_abandoned(wires):
    fleet = Fleet(wires, 4)
    fleet.on_step[Step.UNMASK] = lambda: (wires.operator.revoke("d1"), wires.operator.change(min_clients=3))
    assert wires.run(20, lambda: "abandoned its secure sum (d1 was revoked" in wires.hub.doing)
    assert fleet.finish() == [[0, 2, 3]]


def test_a_small_share_of_the_devices_is_raised_to_the_minimum(wires):
    assert len(Fleet(wires, 6, participation=0.1).finish()[0]) == 3


@pytest.mark.parametrize("seed", range(6))
def test_sums_stay_right_when_packets_are_lost_repeated_and_late_and_processes_restart(wires, seed):
    chance, fleet = random.Random(seed), Fleet(wires, 5, rounds=3)
    wires.delays = lambda _: [chance.expovariate(1) for _ in range(chance.choices([0, 1, 2], [1, 6, 1])[0])]
    for _ in range(5):
        wires.run(chance.uniform(5, 40), lambda: wires.hub.rounds.finished == 2)
        if chance.random() < 0.4:
            wires.start_hub()
        else:
            fleet.kill(name := chance.choice(list(fleet.lines)))
            fleet.restart(name)
    assert [len(summed) >= 3 for summed in fleet.finish()] == [True] * 3
