import textwrap

import pytest

from fedmrl.errors import InputError
from fedmrl.wire.access import Address, BrokerAccess
from fedmrl.wire.invitation import Invitation

INVITATION = Invitation(
    federation="ab12", name="pi-1", aggregator_key="a1" * 32, secret="b2" * 32, broker=BrokerAccess(url="mqtts://hub:1")
)
LINE = INVITATION.to_line()


@pytest.mark.parametrize(
    "typed", [LINE, f" {LINE}\r\n", f"'{LINE}'", f"pi-1 {LINE}", textwrap.fill(LINE, 40, subsequent_indent="  ")]
)
def test_an_invitation_survives_being_copied(typed):
    assert Invitation.from_line(typed) == INVITATION


def test_any_cut_is_noticed():
    for length in range(len(LINE)):
        with pytest.raises(InputError, match="damaged"):
            Invitation.from_line(LINE[:length])


def test_no_typo_gives_another_invitation():
    refused = 0
    for position in range(len(LINE)):
        try:
            assert (
                Invitation.from_line(f"{LINE[:position]}{'AB'[LINE[position] == 'A']}{LINE[position + 1 :]}")
                == INVITATION
            )
        except InputError:
            refused += 1
    assert refused > len(LINE) - 5


def test_several_lines_at_once_are_named_as_such():
    with pytest.raises(InputError, match="several invitations"):
        Invitation.from_line(f"{LINE}\n{LINE}")


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtts://Hub.lan", ("hub.lan", 8883, True)),
        ("MQTT://hub/", ("hub", 1883, False)),
        ("mqtts://[::1]:9", ("::1", 9, True)),
    ],
)
def test_broker_addresses(url, address):
    assert Address.parse(url) == address == Address.parse(Address.parse(url).url)


@pytest.mark.parametrize(
    "url", ["hub:8883", "http://hub:1", "mqtts://", "mqtts://hub:x", "mqtts://me:hush@hub", "mqtt://a..b"]
)
def test_a_bad_address_is_refused_without_repeating_a_password(url):
    with pytest.raises(InputError, match="mqtts://HOST:PORT") as refusal:
        Address.parse(url)
    assert "hush" not in str(refusal.value)
