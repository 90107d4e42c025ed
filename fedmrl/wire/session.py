"""Replay protection: a random session that lives in memory only, and a number on each packet in it.

No clock or stored counter is involved, so restarts, rollbacks and restored backups cannot revive an old packet.

A session also has a key, under which the aggregator's chunks travel. A device's broker login is in its invitation, and
whoever finds a used one can listen on that device's topic.
"""

import secrets
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20

from fedmrl.secure.protocol import agree
from fedmrl.wire.envelope import Dropped, Header
from fedmrl.wire.messages import Orders, Report

_WINDOW = 256


def new_token() -> str:
    return secrets.token_hex(12)


def session_key(own: X25519PrivateKey, other: str) -> bytes:
    try:
        return agree(own, bytes.fromhex(other), b"session")
    except ValueError:
        raise Dropped("malformed") from None


@dataclass
class Session:
    id: str = field(default_factory=new_token)
    key: bytes = field(default=b"", repr=False)
    sent: int = 0
    _highest: int = 0
    _seen: int = 0
    """Bit i is set when packet `_highest - i` has come."""
    _newest_state: int = 0

    def veil(self, sequence: int, data: bytes | memoryview) -> bytes:
        """Encrypts and decrypts alike. It needs no tag, since the packet is signed."""
        nonce = bytes(4) + sequence.to_bytes(12, "little")
        return Cipher(ChaCha20(self.key, nonce), None).encryptor().update(data)

    def accept(self, header: Header) -> None:
        """Let each packet through once and in any order, but never a state older than one already seen."""
        if header.sequence > self._highest:
            self._seen = (self._seen << min(header.sequence - self._highest, _WINDOW)) % (1 << _WINDOW)
            self._highest = header.sequence
        age = self._highest - header.sequence
        if age >= _WINDOW or self._seen >> age & 1:
            raise Dropped("repeated")
        self._seen |= 1 << age
        if isinstance(header.body, Report | Orders):
            if header.sequence < self._newest_state:
                raise Dropped("outdated")
            self._newest_state = header.sequence
