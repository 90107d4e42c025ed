from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from aggregator.rounds import LEAST_WORK, RETRY_SECONDS, Close, Coordinator, Plan, Tell
from fedmrl.defences import Defences

PLAN = Plan(rounds=5, min_clients=2, participation=1, deadline=100, quorum=0.5, gathering=15, seed=0)


def coordinator(names, online=None, **changes):
    rounds = Coordinator(replace(PLAN, **changes), 0)
    rounds.set_members(set(names))
    for name in names if online is None else online:
        rounds.arrive(name)
    return rounds


def opened(names, **changes):
    rounds = coordinator(names, **changes)
    assert isinstance(rounds.step(0), Tell)
    return rounds


def test_round_closes_as_soon_as_all_have_answered():
    rounds = opened("abc")
    rounds.deliver("b", 1)
    rounds.fail("c")
    assert (rounds.step(1), rounds.doing()) == (None, "round 1 waits for a")
    rounds.deliver("a", 2)
    assert rounds.step(2) == Close(["a", "b"])


def test_round_closes_on_deadline_when_one_of_two_devices_dies():
    rounds = opened("ab")
    rounds.deliver("a", 1)
    assert rounds.step(99.9) is None
    assert rounds.step(100) == Close(["a"])


def test_round_does_not_wait_for_a_device_that_said_goodbye():
    rounds = opened("ab")
    rounds.deliver("a", 1)
    rounds.leave("b")
    assert rounds.step(1) == Close(["a"])


def test_without_a_quorum_it_says_what_it_waits_for_and_keeps_what_it_has():
    rounds = opened("abcde")
    rounds.deliver("a", 1)
    for name in "bcde":
        rounds.fall_silent(name)
    assert (rounds.step(100), rounds.doing()) == (None, "round 1 needs 2 devices online and has 1")
    rounds.arrive("c")
    assert rounds.step(500) == Tell(frozenset("ac"))
    rounds.deliver("c", 501)
    assert rounds.step(501) == Close(["a", "c"])


def test_a_round_in_which_every_device_fails_does_not_count_and_is_retried_after_a_rest():
    rounds = opened("ab")
    rounds.fail("a")
    rounds.fail("b")
    assert rounds.step(1) is None
    assert "a, b failed" in rounds.doing()
    assert rounds.step(RETRY_SECONDS) == Tell(frozenset("ab"))
    assert (rounds.finished, rounds.attempt.number) == (0, 2)


def test_first_round_gives_invited_devices_a_moment_and_later_rounds_do_not():
    rounds = coordinator("abc", online="ab")
    assert (rounds.step(0), rounds.doing()) == (None, "round 1 gives c a moment to connect")
    assert rounds.step(15) == Tell(frozenset("ab"))
    rounds.move_to(1)
    assert rounds.step(15) == Tell(frozenset("ab"))


def test_a_late_joiner_starts_with_the_next_round():
    rounds = coordinator("abc", online="ab", gathering=0)
    rounds.step(0)
    rounds.arrive("c")
    assert not rounds.wants("c")
    rounds.move_to(1)
    assert rounds.step(1) == Tell(frozenset("abc"))


def test_a_pause_lets_the_open_round_finish():
    rounds = opened("ab")
    rounds.plan = replace(rounds.plan, paused=True)
    rounds.deliver("a", 1)
    rounds.deliver("b", 1)
    assert rounds.step(1) == Close(["a", "b"])
    rounds.move_to(1)
    assert (rounds.step(1000), rounds.doing()) == (None, "paused")


def test_work_halves_with_each_missed_deadline_and_grows_back():
    rounds, now = opened("ab", rounds=100), 0
    for number in range(1, 21):
        rounds.deliver("a", now)
        if number > 10:
            rounds.deliver("b", now)
        rounds.step(now := now + 100)
        assert rounds.work["b"] == (
            max(0.5**number, LEAST_WORK) if number <= 10 else min(LEAST_WORK * 2 ** (number - 10), 1)
        )
        rounds.move_to(number)
        rounds.step(now)
    assert rounds.work["a"] == 1


EVENTS = st.tuples(st.sampled_from(["arrive", "fall_silent", "leave", "fail", "deliver"]), st.sampled_from("abcdef"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(EVENTS, st.sampled_from([0, 1, 60]))), st.sampled_from([0.2, 0.5, 1]))
def test_after_any_history_two_working_devices_finish_all_rounds_past_the_stuck_ones(history, participation):
    rounds, now = coordinator("abcdef", participation=participation, quorum=0.3), 0

    def settle():
        while action := rounds.step(now):
            if isinstance(action, Close):
                assert action.names == sorted(set(action.names)) != []
                rounds.move_to(rounds.finished + 1)

    for (event, name), seconds in history:
        now += seconds
        getattr(rounds, event)(name, *[now][: event == "deliver"])
        settle()
    for _ in range(300):
        for name in "ab":
            rounds.arrive(name)
            rounds.deliver(name, now)
        now += 50
        settle()
    assert rounds.finished == PLAN.rounds


def private(draws):
    """Over a, b and c, whose draws for the sample are these bytes."""
    plan = replace(PLAN, participation=0.5, defences=Defences(epsilon=8))
    rounds = Coordinator(plan, 0, lambda _: b"".join(bytes([draw]) * 8 for draw in draws))
    rounds.set_members(set("abc"))
    for name in "abc":
        rounds.arrive(name)
    return rounds


def test_a_private_round_closes_with_nobody_and_never_samples_again():
    nobody, silent = private([200, 200, 200]), private([0, 200, 0])
    assert (nobody.step(0), nobody.step(0)) == (Tell(frozenset()), Close([]))
    assert (silent.step(0), silent.step(99), silent.step(100)) == (Tell(frozenset("ac")), None, Close([]))


def test_a_private_round_in_which_all_fail_counts_but_only_after_a_rest():
    rounds = private([0, 200, 200])
    rounds.step(0)
    rounds.fail("a")
    assert (rounds.step(1), rounds.step(RETRY_SECONDS)) == (None, Close([]))
