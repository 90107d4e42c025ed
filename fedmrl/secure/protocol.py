"""What the two sides of a secure sum agree on: its steps, its ring, and how keys become masks."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedmrl.errors import FedMRLError
from fedmrl.secure import shamir

LARGEST = 2**15 - 1
"""Each value lies within this either way, so that the sum of `MOST_MEMBERS` fits the ring of `WIDTH` bytes."""
WIDTH = 3
CHECK_VALUES = 2
"""Zeros that end every vector. They sum to zero only if all masks have come off."""
KEY = 32
BOX = 2 * shamir.SIZE + 16
"""A share of each of a member's two secrets, encrypted for their holder."""


class Step(IntEnum):
    KEYS = 0
    """Asked with the terms of the sum. The answer is two public keys: one for boxes, one for masks."""
    SHARES = 1
    """Asked with everybody's keys, whose order gives each member a position. The answer is a box for each."""
    MASKED = 2
    """Asked with the boxes for this member, each after its sender's position. The answer is the masked vector."""
    UNMASK = 3
    """Asked with the positions whose vectors have come. The answer is one share from each box."""


class Abandoned(FedMRLError):
    """A secure sum cannot go on."""


def threshold(members: int, minimum: int) -> int:
    """How many must stay to the end. With over half, no two groups can be told different stories of who dropped out."""
    return max(minimum, members // 2 + 1)


def pieces(content: bytes, size: int) -> list[bytes]:
    return [content[start : start + size] for start in range(0, len(content), size)]


def agree(private: X25519PrivateKey, public: bytes, context: bytes) -> bytes:
    """The key that two sides share if they have the same `context`. Raises `ValueError` for an unusable key."""
    secret = private.exchange(X25519PublicKey.from_public_bytes(public))
    return HKDF(SHA256(), KEY, None, b"fedmrl/v1 " + context).derive(secret)


def add_masks(vector: np.ndarray, masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add to a uint32 vector the stream of each key, or subtract it where the flag is false."""
    zeros, stream = bytes(vector.nbytes), bytearray(vector.nbytes)
    for key, adds in masks:
        Cipher(ChaCha20(key, bytes(16)), None).encryptor().update_into(zeros, stream)
        (np.add if adds else np.subtract)(vector, np.frombuffer(stream, "<u4"), out=vector)


def to_bytes(vector: np.ndarray) -> bytes:
    """The low `WIDTH` bytes of each value, as one plane after another."""
    return vector.astype("<u4", copy=False).view(np.uint8).reshape(-1, 4)[:, :WIDTH].T.tobytes()


def from_bytes(content: bytes) -> np.ndarray:
    planes = np.frombuffer(content, np.uint8).reshape(WIDTH, -1)
    vector = np.zeros(planes.shape[1], np.uint32)
    for plane in planes[::-1]:
        vector <<= 8
        vector |= plane
    return vector


def signed(vector: np.ndarray) -> np.ndarray:
    """The ring's elements as the whole numbers nearest to zero."""
    spare = 32 - 8 * WIDTH
    return (vector << spare).view(np.int32) >> spare
