"""Shamir's secret sharing. The holder at position p has the polynomial's value at p + 1."""

import math
import secrets
from collections.abc import Sequence
from functools import lru_cache

SIZE = 32
"""The bytes of a secret, and of a share."""

_PRIME = 2**255 - 19


def new_secret() -> bytes:
    return _to_bytes(secrets.randbelow(_PRIME))


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """Any `threshold` of the shares give the secret, and fewer say nothing about it."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "little")]

    def value_at(x: int) -> int:
        value = 0
        for coefficient in coefficients:
            value = value * x + coefficient
        return value

    return [_to_bytes(value_at(position + 1)) for position in range(holders)]


def join(positions: tuple[int, ...], shares: Sequence[bytes]) -> bytes:
    terms = zip(_lagrange(positions), shares, strict=True)
    return _to_bytes(sum(weight * int.from_bytes(share, "little") for weight, share in terms))


@lru_cache(maxsize=1)
def _lagrange(positions: tuple[int, ...]) -> list[int]:
    """The weight of each share in the value at zero. All secrets of one sum are joined from the same holders."""
    others = {own: [other for other in positions if other != own] for own in positions}
    return [
        math.prod(other + 1 for other in rest) * pow(math.prod(other - own for other in rest), -1, _PRIME) % _PRIME
        for own, rest in others.items()
    ]


def _to_bytes(value: int) -> bytes:
    return (value % _PRIME).to_bytes(SIZE, "little")
