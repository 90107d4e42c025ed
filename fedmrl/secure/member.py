"""A device's side of one secure sum. Its secrets live in memory and serve this sum alone."""

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fedmrl.secure import MOST_MEMBERS, protocol, shamir
from fedmrl.secure.protocol import BOX, CHECK_VALUES, KEY, Abandoned, Step, agree, pieces


class Member:
    def __init__(self, values: np.ndarray, minimum: int, context: bytes) -> None:
        """Only members with the same `context` can add up their `values`."""
        self.answered = 0
        """How many steps."""
        self._values, self._minimum, self._context = values, minimum, context
        self._own_seed, self._mask_secret = shamir.new_secret(), shamir.new_secret()
        self._box_key = X25519PrivateKey.generate()
        self._mask_key = X25519PrivateKey.from_private_bytes(self._mask_secret)
        self._keys = b"".join(key.public_key().public_bytes_raw() for key in (self._box_key, self._mask_key))
        self._held: dict[int, bytes] = {}
        """By position: a share of that member's own seed, then one of its mask key."""

    def answer(self, step: Step, request: bytes) -> bytes:
        """Each step is answered once, so nobody gets both of the shares in a box. Raises `Abandoned` to refuse."""
        if step != self.answered:
            raise Abandoned(f"it was asked for step {step.name.lower()} out of turn")
        try:
            answer = (lambda _: self._keys, self._share, self._mask, self._unmask)[step](request)
        except (InvalidTag, ValueError, LookupError):
            raise Abandoned(f"what it was sent for step {step.name.lower()} does not fit its keys") from None
        self.answered += 1
        return answer

    def _share(self, request: bytes) -> bytes:
        self._roster = pieces(request, 2 * KEY)
        self._position, members = self._roster.index(self._keys), len(self._roster)
        self._threshold = protocol.threshold(members, self._minimum)
        self._require(members)
        if members > MOST_MEMBERS or len(set(pieces(request, KEY))) != 2 * members:
            raise ValueError
        self._ciphers = [ChaCha20Poly1305(agree(self._box_key, keys[:KEY], self._context)) for keys in self._roster]
        seeds, keys = (shamir.split(secret, members, self._threshold) for secret in (self._own_seed, self._mask_secret))
        return b"".join(
            cipher.encrypt(_nonce(self._position, holder), seeds[holder] + keys[holder], None)
            for holder, cipher in enumerate(self._ciphers)
        )

    def _mask(self, request: bytes) -> bytes:
        self._held = {
            box[0]: self._ciphers[box[0]].decrypt(_nonce(box[0], self._position), box[1:], None)
            for box in pieces(request, 1 + BOX)
        }
        self._require(len(self._held))
        paired = [
            (agree(self._mask_key, self._roster[other][KEY:], self._context), self._position < other)
            for other in self._held
            if other != self._position
        ]
        vector = np.pad(self._values, (0, CHECK_VALUES)).astype(np.uint32)
        protocol.add_masks(vector, [(self._own_seed, True), *paired])
        return protocol.to_bytes(vector)

    def _unmask(self, request: bytes) -> bytes:
        """Of those in the sum it gives away the own seed, and of those who dropped out the mask key."""
        summed = set(request)
        if self._position not in summed or not summed <= self._held.keys():
            raise ValueError
        self._require(len(summed))
        return b"".join(pieces(both, shamir.SIZE)[owner not in summed] for owner, both in sorted(self._held.items()))

    def _require(self, members: int) -> None:
        if members < self._threshold:
            raise Abandoned(f"it was asked into a sum of {members} devices, and needs {self._threshold}")


def _nonce(sender: int, holder: int) -> bytes:
    return bytes([sender, holder]).ljust(12, b"\0")
