import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmrl.wire.envelope import Dropped, Header
from fedmrl.wire.messages import Report, Want
from fedmrl.wire.session import Session

WANT, REPORT = Want(sha256="f" * 64, indices=(0,)), Report(profile={}, ready=True)


def passes(session, sequence, body=WANT):
    try:
        session.accept(Header(federation="a", sender="a", recipient="b", session="a", sequence=sequence, body=body))
    except Dropped:
        return False
    return True


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 200)))
def test_each_packet_passes_exactly_once_in_any_order(sequences):
    session = Session()
    assert [number for number in sequences if passes(session, number)] == list(dict.fromkeys(sequences))


@pytest.mark.parametrize("jump", [255, 256, 257, 2**52])
def test_a_packet_stays_spent_however_far_the_numbers_move_on(jump):
    session = Session()
    assert [passes(session, number) for number in (1, 1 + jump, 1)] == [True, True, False]


def test_an_overtaken_report_is_dropped_but_an_overtaken_request_is_not():
    session = Session()
    assert [passes(session, 3, REPORT), passes(session, 2, REPORT), passes(session, 1)] == [True, False, True]
