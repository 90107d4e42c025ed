"""Both sides of a secure sum, joined by function calls."""

import numpy as np
import pytest

from fedmrl.errors import BadUpdate
from fedmrl.secure import MOST_MEMBERS, protocol, shamir
from fedmrl.secure.collector import Collector
from fedmrl.secure.member import Member
from fedmrl.secure.protocol import LARGEST, Abandoned, Step


class Sum:
    def __init__(self, devices, minimum=3, length=50, seed=0):
        values = np.random.default_rng(seed).integers(-LARGEST, LARGEST, (devices, length), np.int32, endpoint=True)
        values[:, :2] = LARGEST, -LARGEST
        self.values = {f"d{number:03}": row for number, row in enumerate(values)}
        self.members = {name: Member(row, minimum, b"round") for name, row in self.values.items()}
        self.collector = Collector(length, minimum, b"terms", b"round")
        self.answers = {step: {} for step in Step}

    def ask(self, step):
        for name, member in self.members.items():
            self.answers[step][name] = member.answer(step, self.collector.request(name))
            self.collector.take(name, self.answers[step][name])

    def run(self, deaths=None, until=None):
        """`deaths` has for a step the names that die before they answer it."""
        for step in Step:
            if step == until:
                break
            for name in (deaths or {}).get(step, ()):
                del self.members[name]
            self.ask(step)
            self.collector.close_step(list(self.members))
        return self

    def plain(self):
        return sum(self.values[name].astype(np.int64) for name in self.answers[Step.MASKED])


@pytest.mark.parametrize("devices", [10, 20])
@pytest.mark.parametrize("step", Step)
def test_the_secure_sum_is_the_plain_sum_when_three_in_ten_die_at_any_step(devices, step):
    summing = Sum(devices)
    dead = np.random.default_rng(step).choice(list(summing.members), devices * 3 // 10, replace=False)
    summing.run({step: dead})
    assert len(summing.collector.summed) == devices - len(dead) * (step != Step.UNMASK)
    np.testing.assert_array_equal(summing.collector.total, summing.plain())


@pytest.mark.parametrize("seed", range(30))
def test_any_deaths_give_the_plain_sum_of_enough_devices_or_nothing(seed):
    rng = np.random.default_rng(seed)
    minimum = int(rng.integers(2, 6))
    summing = Sum(int(rng.integers(2, 14)), minimum, seed=seed)
    dies_at = {name: rng.integers(0, 12) for name in summing.members}
    began, ended = (sum(at > step for at in dies_at.values()) for step in (Step.KEYS, Step.UNMASK))
    deaths = {step: [name for name, at in dies_at.items() if at == step] for step in Step}
    if ended >= minimum and 2 * ended > began:
        np.testing.assert_array_equal(summing.run(deaths).collector.total, summing.plain())
    else:
        with pytest.raises(Abandoned):
            summing.run(deaths)
        assert summing.collector.total is None


def test_the_largest_values_of_the_most_members_fit_the_ring():
    total = np.array([LARGEST, -LARGEST, -1]) * MOST_MEMBERS
    assert protocol.signed(protocol.from_bytes(protocol.to_bytes(total.astype(np.uint32)))).tolist() == total.tolist()


@pytest.mark.parametrize("step", [Step.KEYS, Step.SHARES, Step.MASKED])
def test_below_the_minimum_no_share_is_asked_for(step):
    summing = Sum(6, minimum=5)
    with pytest.raises(Abandoned, match=r"4 devices .* of 5 needed"):
        summing.run({step: ["d000", "d003"]})
    assert (summing.answers[Step.UNMASK], summing.collector.total) == ({}, None)


@pytest.mark.parametrize(("step", "piece"), [(Step.SHARES, 64), (Step.MASKED, 1 + protocol.BOX), (Step.UNMASK, 1)])
def test_a_member_holds_to_the_minimum_whatever_the_collector_asks(step, piece):
    summing = Sum(6, minimum=5).run(until=step)
    with pytest.raises(Abandoned, match="a sum of 4 devices, and needs 5"):
        summing.members["d000"].answer(step, summing.collector.request("d000")[: 4 * piece])


def test_a_member_does_not_unmask_for_half_of_the_devices_or_by_counting_one_twice():
    member = Sum(8, minimum=2).run(until=Step.UNMASK).members["d000"]
    for request in (bytes([0, 1, 2, 3]), bytes([0, 1, 1, 1, 1, 1]), bytes([0, 100, 101, 102, 103])):
        with pytest.raises(Abandoned):
            member.answer(Step.UNMASK, request)


def test_no_member_gives_both_shares_of_one_device():
    summing = Sum(5).run()
    with pytest.raises(Abandoned, match="out of turn"):
        summing.members["d000"].answer(Step.UNMASK, bytes([0, 1, 2, 3]))


def test_a_vector_that_comes_too_late_stays_hidden_although_its_mask_key_is_revealed():
    summing = Sum(5, length=4000).run(until=Step.MASKED)
    late = summing.members.pop("d004").answer(Step.MASKED, summing.collector.request("d004"))
    for step in (Step.MASKED, Step.UNMASK):
        summing.ask(step)
        summing.collector.close_step(list(summing.members))
    everything = sum(map(protocol.from_bytes, [late, *summing.answers[Step.MASKED].values()]))
    revealed = zip(*(protocol.pieces(answer, 32) for answer in summing.answers[Step.UNMASK].values()), strict=True)
    protocol.add_masks(everything, [(shamir.join((0, 1, 2, 3), shares), False) for shares in list(revealed)[:4]])
    rest = protocol.signed(everything)[:4000] - summing.plain()
    assert abs(np.corrcoef(rest, summing.values["d004"])[0, 1]) < 0.1


def test_members_who_were_given_different_models_send_no_vector():
    summing = Sum(4)
    summing.members["d000"] = Member(summing.values["d000"], 3, b"another model")
    with pytest.raises(Abandoned, match="step masked does not fit"):
        summing.run()
    assert summing.answers[Step.MASKED] == {}


def test_a_member_refuses_a_list_that_lacks_its_own_keys_or_repeats_some():
    summing = Sum(4).run(until=Step.SHARES)
    keys = summing.collector.request("d000")
    for request in (keys[64:], keys + keys[64:128]):
        with pytest.raises(Abandoned, match="does not fit"):
            summing.members["d000"].answer(Step.SHARES, request)


def test_keys_that_would_stop_the_others_are_refused():
    summing = Sum(3)
    summing.ask(Step.KEYS)
    for keys, cause in [(summing.answers[Step.KEYS]["d000"], "not its own"), (bytes(64), "used"), (b"x", "1 bytes")]:
        with pytest.raises(BadUpdate, match=cause):
            summing.collector.take("stranger", keys)


def test_a_wrong_share_is_noticed():
    summing = Sum(3).run(until=Step.UNMASK)
    for name, member in summing.members.items():
        answer = member.answer(Step.UNMASK, summing.collector.request(name))
        summing.collector.take(name, answer[::-1] if name == "d001" else answer)
    with pytest.raises(Abandoned, match="do not cancel"):
        summing.collector.close_step(list(summing.members))


def test_a_secret_takes_its_threshold_of_shares():
    shares = shamir.split(secret := shamir.new_secret(), holders=7, threshold=4)
    assert shamir.join((6, 0, 3, 2), [shares[6], shares[0], shares[3], shares[2]]) == secret
    assert shamir.join((0, 1, 2), shares[:3]) != secret
