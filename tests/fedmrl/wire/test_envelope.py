import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmrl.wire.envelope import CHUNK_SIZE, LARGEST_PACKET, Dropped, Envelope, Header, public_key, seal
from fedmrl.wire.messages import Chunk, Report

KEY = Ed25519PrivateKey.generate()


def header(body, sender="pi"):
    return Header(federation="ab", sender=sender, recipient="aggregator", session="cd", sequence=1, body=body)


def opened(packet, sender="pi", key=KEY):
    envelope = Envelope.parse(packet, "ab", sender, "aggregator")
    envelope.verify(public_key(key))
    return envelope


def test_the_largest_chunk_from_the_longest_name_fits_a_packet():
    sent = header(Chunk(sha256="f" * 64, index=2**40), "n" * 63)
    envelope = opened(seal(sent, KEY, b"x" * CHUNK_SIZE), "n" * 63)
    assert (envelope.header, envelope.data) == (sent, b"x" * CHUNK_SIZE)


def test_no_byte_of_a_packet_can_change():
    packet = seal(header(Chunk(sha256="f" * 64, index=3)), KEY, b"data")
    for position in range(len(packet)):
        changed = bytearray(packet)
        changed[position] ^= 1
        with pytest.raises(Dropped):
            opened(bytes(changed))


def test_another_key_sender_or_federation_is_dropped():
    packet = seal(header(Report(profile={}, ready=True)), KEY)
    with pytest.raises(Dropped, match="signature"):
        opened(packet, key=Ed25519PrivateKey.generate())
    for address in [("ab", "other", "aggregator"), ("ef", "pi", "aggregator"), ("ab", "pi", "other")]:
        with pytest.raises(Dropped, match="misaddressed"):
            Envelope.parse(packet, *address)


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=300))
def test_noise_is_dropped(noise):
    with pytest.raises(Dropped):
        opened(noise)


def test_oversized_and_deeply_nested_packets_are_dropped():
    with pytest.raises(Dropped, match="oversized"):
        opened(bytes(LARGEST_PACKET + 1))
    with pytest.raises(Dropped, match="malformed"):
        opened(bytes(64) + (60_000).to_bytes(2, "big") + b"[" * 60_000)


def test_a_peers_text_arrives_short_and_without_control_codes():
    report = Report.model_construct(profile={"a\n": "\x1b[2Jb"}, ready=True, error="\r\x07" + "x" * 5000)
    body = opened(seal(header(report), KEY)).header.body
    assert body.profile == {"a ": " [2Jb"}
    assert body.error == "  " + "x" * 298
