"""The real hub, store and agents, joined in memory."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice, weights_of
from benchmarks.fleet.wires import Packet, Wires
from edge_client.identity import Identity
from fedmrl import codec
from fedmrl.wire.envelope import CHUNK_SIZE, Envelope, seal
from fedmrl.wire.invitation import Invitation

ALL = ["d0", "d1", "d2"]


def never(device, job):
    return None


def start(wires, lines, **trainers):
    return [wires.start_device(line, trainers.get(name, tally.count)) for name, line in zip(ALL, lines, strict=False)]


def finish(wires):
    assert wires.run(2000, lambda: wires.hub.rounds.done)
    wires.run(2)
    return tally.audit(wires.operator)


def record(wires):
    heard = []
    wires.delays = lambda packet: heard.append(packet) or [0]
    return heard


def seen(wires, name):
    wires.hub.save(wires.now)
    return next(device for device in wires.operator.devices() if device.name == name)


def with_new_key(wires, line):
    wires.devices.append(LightDevice(Identity.fresh(Invitation.from_line(line)), wires.now, tally.count))
    return wires.devices[-1]


def stored(federation):
    with closing(sqlite3.connect(federation.folder / "state.sqlite")) as database:
        return [database.execute(f"SELECT * FROM {table}").fetchall() for table in ("members", "rounds", "retired")]


def test_each_round_is_the_weighted_mean_and_every_device_gets_the_final_model(wires, lines):
    devices = start(wires, lines)
    assert finish(wires) == [ALL] * 3
    for device in devices:
        np.testing.assert_allclose(weights_of(device.final)["share"][:3], 3 * np.array([10, 17, 24]) / 51, rtol=1e-6)
    assert wires.hub.nobody_is_waiting(wires.now)
    assert wires.operator.status().states == {"finished": 3}


def test_the_averaging_rule_follows_the_file_while_a_round_is_open(wires, lines):
    devices = start(wires, lines, d2=never)
    wires.run(5)
    wires.operator.change(averaging="trimmed")
    wires.run(2)
    devices[2].train = tally.count
    assert wires.run(60, lambda: devices[0].final)
    assert not weights_of(devices[0].final)["share"].any(), "each slot has one voter of three, who is trimmed"


def test_the_timer_alone_closes_a_round_after_a_device_dies(wires, lines):
    dying = start(wires, lines, d2=never)[2]
    wires.run(5)
    assert wires.operator.status().current.waiting_for == ["d2"]
    wires.devices.remove(dying)
    assert finish(wires) == [ALL[:2]] * 3
    assert [done.seconds for done in wires.operator.history()] == [60, 0, 0]


def test_a_device_that_slept_through_the_end_still_gets_the_final_model(wires, lines):
    start(wires, lines[:2])
    finish(wires)
    wires.start_hub()
    sleeper = wires.start_device(lines[2])
    assert wires.run(60, lambda: sleeper.final == wires.devices[0].final)


def test_when_every_device_fails_the_operator_sees_why_and_the_round_does_not_count(wires, lines):
    devices = start(wires, lines, **dict.fromkeys(ALL, lambda device, job: device.failed(job, "out of memory")))
    wires.run(100)
    status = wires.operator.status()
    assert (status.round, status.states) == (0, {"failed": 3})
    assert "d0, d1, d2 failed" in status.doing
    assert seen(wires, "d1").error == "out of memory"
    for device in devices:
        device.train = tally.count
    assert finish(wires) == [ALL] * 3


def changed(**tensors):
    return lambda good, samples: (codec.encode(weights_of(good) | tensors, 32), samples)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (changed(stamp=np.array([np.nan, 0], np.float32)), "not finite"),
        (changed(stamp=np.array([np.inf, 0], np.float32)), "not finite"),
        (changed(stamp=np.zeros(3, np.float32)), "stamp is"),
        (changed(extra=np.zeros(1, np.float32)), "not named"),
        (lambda good, _: (good, 0), "count of 0"),
        (lambda good, _: (good, -5), "count of -5"),
        (lambda good, _: (good, 10**30), "count of 1000"),
        (lambda good, samples: (good[:-9], samples), "refused"),
        (lambda good, samples: (good * 9, samples), "more than the shared model could need"),
    ],
)
def test_one_bad_update_is_refused_by_name_and_spoils_no_round(wires, lines, spoil, cause):
    start(wires, lines, d1=lambda device, job: spoil(*tally.count(device, job)))
    assert finish(wires) == [["d0", "d2"]] * 3
    assert cause in seen(wires, "d1").error


def test_a_slow_device_is_given_less_work_until_it_contributes(wires, lines):
    wires.operator.change(rounds=6)
    began = {}

    def slow(device, job):
        return tally.count(device, job) if wires.now >= began.setdefault(job, wires.now) + 200 * job.work else None

    start(wires, lines, d2=slow)
    assert finish(wires) == [ALL[:2]] * 2 + [ALL] * 4
    assert 0.1 < seen(wires, "d2").work < 0.25


def test_an_update_that_comes_after_its_round_has_closed_is_dropped(wires, lines):
    late = start(wires, lines, d2=never)[2]
    wires.run(5)
    wires.delays = lambda packet: [] if (packet.device, packet.up) == ("d2", False) else [0]
    wires.run(60)
    late.train = tally.count
    wires.run(1)
    assert late.orders.finished == 0 < wires.hub.rounds.finished
    assert finish(wires) == [ALL[:2]] * 3


def test_a_restarted_aggregator_gets_the_updates_again_without_new_training(wires, lines):
    trained = []
    devices = start(
        wires, lines, d0=lambda device, job: trained.append(job.round) or tally.count(device, job), d2=never
    )
    wires.run(5)
    wires.start_hub()
    devices[2].train = tally.count
    assert (finish(wires), trained) == ([ALL] * 3, [1, 2, 3])


def test_forged_uninvited_and_replayed_packets_change_nothing(wires, lines, tmp_path):
    heard = record(wires)
    start(wires, lines)
    finish(wires)
    wires.devices.clear()
    wires.operator.roll_back(0)
    wires.operator.resume()
    wires.run(1)
    uploads = [packet for packet in heard if packet.up]
    assert any(len(packet.content) > CHUNK_SIZE for packet in uploads)
    with tally.found(tmp_path / "other") as other:
        stranger = LightDevice.invited_by(other.invite(["d0"])["d0"]).identity

    def forged(packet, **changes):
        envelope = Envelope.parse(packet.content, wires.operator.id, packet.device, "aggregator")
        header = envelope.header.model_copy(update={"sequence": envelope.header.sequence + 100} | changes)
        return Packet(True, header.sender, seal(header, stranger.key, envelope.data))

    for restarted in (False, True):
        if restarted:
            wires.start_hub()
        wires.run(1)
        before = stored(wires.operator)
        for packet in uploads + [forged(each) for each in uploads] + [forged(each, sender="d9") for each in uploads]:
            wires.send(packet)
        wires.run(30)
        assert stored(wires.operator) == before
        assert not wires.hub.rounds.online
        assert wires.hub.dropped["signature"] == wires.hub.dropped["uninvited"] == len(uploads)


def test_a_device_ignores_replayed_orders_and_a_refusal_meant_for_another_key(wires, lines):
    heard = record(wires)
    start(wires, lines)
    finish(wires)
    replays = [packet for packet in heard if not packet.up]
    wires.devices.clear()
    wires.delays = lambda packet: [0] if packet in replays else []
    device = wires.start_device(lines[0])
    for packet in replays:
        wires.send(packet)
    device.tick(wires.now)
    hello = Envelope.parse(device.next_packet()[1], wires.operator.id, "d0", "aggregator").header
    thief = Identity.fresh(device.identity.invitation).key
    stolen = hello.body.model_copy(update={"key": thief.public_key().public_bytes_raw().hex()})
    wires.hub.receive("d0", seal(hello.model_copy(update={"body": stolen}), thief), wires.now)
    device.receive("d0", wires.hub.next_packet()[1], wires.now)
    wires.run(5)
    assert (device.orders, device.refused) == (None, None)


def test_an_invitation_admits_one_key_and_a_lost_reply_burns_nothing(wires, lines):
    wires.delays = lambda packet: [0] if packet.up else []
    first = with_new_key(wires, lines[0])
    wires.run(5)
    wires.delays = lambda packet: [0]
    second = with_new_key(wires, lines[0])
    wires.run(15)
    assert first.orders and not first.refused
    assert "already joined" in str(second.refused)
    assert "another device tried" in seen(wires, "d0").error


def test_an_invitation_expires_but_a_member_does_not(wires, lines, monkeypatch):
    wires.start_device(lines[0])
    wires.run(1)
    wires.devices.clear()
    monkeypatch.setattr("time.time", lambda: wires.operator.store.members()["d0"].expires + 1)
    member, latecomer = start(wires, lines[:2])
    wires.run(1)
    assert member.orders and "has expired" in str(latecomer.refused)
    assert seen(wires, "d1").state == "expired"


def test_revoking_takes_back_an_update_already_delivered(wires, lines):
    revoked, _, slow = start(wires, lines, d2=never)
    wires.run(5)
    assert seen(wires, "d0").state == "delivered"
    wires.operator.revoke("d0")
    slow.train = tally.count
    assert finish(wires) == [ALL[1:]] * 3
    assert "revoked" in str(revoked.refused)
    assert revoked.final is None
    again = wires.start_device(lines[0])
    assert wires.run(5, lambda: again.refused)


def test_a_replaced_invitation_shuts_out_the_old_device_and_admits_the_new(wires, lines):
    old = start(wires, lines, d0=never)[0]
    wires.run(5)
    wires.operator.pause()
    wires.start_device(wires.operator.invite(["d0"], replace=True)["d0"])
    wires.run(5)
    wires.operator.resume()
    assert finish(wires) == [ALL[1:], ALL, ALL]
    assert "replaced" in str(old.refused)


def test_two_devices_cloned_from_one_card_are_named_and_only_one_counts(wires, lines):
    original, _, slow = start(wires, lines, d2=never)
    wires.run(5)
    clone = wires.start_device(lines[0])
    wires.run(20)
    assert seen(wires, "d0").state == "cloned"
    assert "SD card" in seen(wires, "d0").error
    slow.train = tally.count
    assert finish(wires) == [ALL] * 3
    assert original.final
    assert wires.run(60, lambda: clone.final), "once the first has gone, the other is let in"


def test_restarting_a_device_is_not_mistaken_for_cloning(wires, lines):
    for _ in range(6):
        wires.devices.clear()
        wires.start_device(lines[0])
        wires.run(1)
    assert (seen(wires, "d0").state, seen(wires, "d0").error) == ("idle", None)


def test_rollback_pauses_and_the_rounds_then_run_again_without_the_revoked_device(wires, lines):
    wires.operator.change(rounds=4)
    start(wires, lines, **dict.fromkeys(ALL, lambda device, job: tally.count(device, job) if job.round < 4 else None))
    wires.run(5)
    wires.operator.roll_back(1)
    wires.run(100)
    assert (wires.operator.status().round, wires.operator.status().doing) == (1, "paused")
    wires.operator.revoke("d1")
    wires.operator.resume()
    for device in wires.devices:
        device.train = tally.count
    assert finish(wires) == [ALL] + [["d0", "d2"]] * 3


def test_extending_a_finished_federation_runs_more_rounds(wires, lines):
    start(wires, lines)
    finish(wires)
    wires.operator.extend(2)
    wires.run(1)
    wires.devices.clear()
    start(wires, lines)
    assert finish(wires) == [ALL] * 5


def test_a_class_added_mid_round_reaches_every_device_and_loses_no_round(wires, lines):
    devices = start(wires, lines, d2=lambda device, job: tally.count(device, job) if job.round < 2 else None)
    wires.run(5)
    wires.operator.add_classes(["maybe"])
    wires.run(5)
    devices[2].train = tally.count
    assert finish(wires) == [ALL] * 3
    assert {weights_of(device.final)["header.bias"].shape for device in devices} == {(3,)}


def test_only_the_latest_models_stay_on_disk(wires, lines):
    wires.operator.change(rounds=12, keep_models=3)
    start(wires, lines)
    assert wires.run(100, lambda: wires.hub.rounds.done)
    assert sorted(file.name[:12] for file in (wires.operator.folder / "models").iterdir()) == [
        f"round-0000{number}" for number in (10, 11, 12)
    ]
    assert not any((wires.operator.folder / "updates").iterdir())


def test_many_ready_devices_never_fill_a_brokers_queue(tmp_path):
    """30 updates of 40 chunks would be 1,200 messages at once."""
    federation = tally.found(
        tmp_path / "big", ballast=10 * CHUNK_SIZE, rounds=1, broker_bytes_per_second=50 * CHUNK_SIZE
    )
    with federation, closing(Wires(federation.folder)) as wires:
        arrivals = []
        wires.delays = lambda packet: (
            arrivals.extend([wires.now][: packet.up and len(packet.content) > CHUNK_SIZE]) or [0.5]
        )
        for line in federation.invite([f"d{slot}" for slot in range(30)]).values():
            wires.start_device(line)
        assert len(finish(wires)[0]) == 30
        assert max(map(arrivals.count, set(arrivals))) <= 50 + 8


def test_a_flood_of_valid_requests_leaves_one_answer_of_each_waiting(wires, lines):
    device = start(wires, lines, **dict.fromkeys(ALL, never))[0]
    wires.run(1)
    for _ in range(500):
        device.connected(wires.now)
        device.tick(wires.now)
        wires.hub.receive("d0", device.next_packet()[1], wires.now)
    assert len(list(iter(wires.hub.next_packet, None))) == 1


def test_devices_are_not_blamed_for_the_aggregators_own_stall(wires, lines):
    start(wires, lines, **dict.fromkeys(ALL, never))
    wires.run(5)
    wires.hub.tick(wires.now + 40)
    assert wires.hub.rounds.online == set(ALL)


def test_after_an_outage_the_next_round_is_not_only_for_the_first_to_return(wires, lines):
    start(wires, lines, **dict.fromkeys(ALL, lambda device, job: tally.count(device, job) if job.round < 2 else None))
    wires.run(5)
    wires.operator.roll_back(1)
    wires.delays = lambda packet: []
    wires.run(60)
    wires.operator.resume()
    wires.hub.connected(wires.now)
    wires.delays = lambda packet: [8 if packet.up and packet.device == "d2" else 0]
    assert wires.run(30, lambda: wires.hub.rounds.attempt)
    assert wires.hub.rounds.attempt.selected == set(ALL)
