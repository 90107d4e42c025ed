"""One signed packet: `signature (64 bytes) | header length (2) | header (JSON) | data`.

MQTT does not say who published, so the signature covers everything after it: who speaks to whom, in which federation
and session, and what is said.
"""

import hashlib
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import Field, ValidationError

from fedmrl.wire.messages import Body, Count, Message, Name, Token

CHUNK_SIZE = 60 * 1024
LARGEST_PACKET = 64 * 1024
_SIGNATURE = 64
_HEADER = _SIGNATURE + 2


class Dropped(Exception):
    """A packet changes nothing. The argument is one word for why, fit for a metric's label."""


class Header(Message):
    federation: Token
    sender: Name
    recipient: Name
    session: Token
    sequence: Count
    body: Body = Field(discriminator="kind")


def _signed_bytes(content: bytes | memoryview) -> bytes:
    return b"fedmrl/v1 packet " + hashlib.sha256(content).digest()


def seal(header: Header, key: Ed25519PrivateKey, data: bytes | memoryview = b"") -> bytes:
    text = header.model_dump_json().encode()
    content = b"".join([len(text).to_bytes(2, "big"), text, data])
    return key.sign(_signed_bytes(content)) + content


def public_key(key: Ed25519PrivateKey | X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


@dataclass(frozen=True)
class Envelope:
    """A packet taken apart. Nothing in it may be believed before `verify` has passed."""

    header: Header
    data: memoryview
    packet: bytes

    @classmethod
    def parse(cls, packet: bytes, federation: str, sender: str, recipient: str) -> "Envelope":
        if len(packet) > LARGEST_PACKET:
            raise Dropped("oversized")
        end = _HEADER + int.from_bytes(packet[_SIGNATURE:_HEADER], "big")
        try:
            header = Header.model_validate_json(packet[_HEADER:end])
        except ValidationError:
            raise Dropped("malformed") from None
        if (header.federation, header.sender, header.recipient) != (federation, sender, recipient):
            raise Dropped("misaddressed")
        return cls(header, memoryview(packet)[end:], packet)

    def verify(self, key: str) -> None:
        signed = _signed_bytes(memoryview(self.packet)[_SIGNATURE:])
        try:
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(self.packet[:_SIGNATURE], signed)
        except InvalidSignature:
            raise Dropped("signature") from None
