"""The aggregator's side of one secure sum. Its caller decides how long a step waits."""

from collections.abc import Iterator

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedmrl.errors import BadUpdate
from fedmrl.secure import MOST_MEMBERS, protocol, shamir
from fedmrl.secure.protocol import BOX, CHECK_VALUES, KEY, WIDTH, Abandoned, Step, agree, pieces


class Collector:
    def __init__(self, length: int, minimum: int, terms: bytes, context: bytes) -> None:
        self.step = Step.KEYS
        self.threshold = minimum
        self.asked: list[str] = []
        """Who is still there, after the first step, which anybody may answer."""
        self.total: np.ndarray | None = None
        """The result, once the last step is closed."""
        self._terms, self._context = terms, context
        self._answers: dict[Step, dict[str, bytes]] = {step: {} for step in Step}
        self._positions: dict[str, int] = {}
        self._sum = np.zeros(length + CHECK_VALUES, np.uint32)

    @property
    def summed(self) -> list[str]:
        """Whose vectors are in the sum."""
        return sorted(self._answers[Step.MASKED])

    @property
    def answer_size(self) -> int:
        shares = len(self._answers[Step.SHARES]) * shamir.SIZE
        return (2 * KEY, len(self._positions) * BOX, len(self._sum) * WIDTH, shares)[self.step]

    def request(self, name: str) -> bytes:
        if self.step == Step.KEYS:
            return self._terms
        if self.step == Step.SHARES:
            return b"".join(self._answers[Step.KEYS][member] for member in self.asked)
        if self.step == Step.MASKED:
            start, boxes = self._positions[name] * BOX, self._answers[Step.SHARES]
            return b"".join(bytes([self._positions[each]]) + boxes[each][start : start + BOX] for each in self.asked)
        return bytes(self._positions[member] for member in self.asked)

    def take(self, name: str, answer: bytes) -> None:
        """Raises `BadUpdate` for an answer that cannot be used, whose sender has then dropped out."""
        answers = self._answers[self.step]
        if self.step != Step.KEYS and (name in answers or name not in self.asked):
            raise BadUpdate("it answered out of turn")
        if len(answer) != self.answer_size:
            raise BadUpdate(f"its answer has {len(answer):,} bytes, not {self.answer_size:,}")
        if self.step == Step.KEYS:
            self._check_keys(name, answer)
        elif self.step == Step.MASKED:
            self._sum += protocol.from_bytes(answer)
            answer = b""
        answers[name] = answer

    def close_step(self, names: list[str]) -> None:
        """Go on with `names`, who have all answered. Raises `Abandoned` if they are too few, or the sum is garbled."""
        if len(names) < self.threshold:
            raise Abandoned(f"{len(names)} devices answered step {self.step.name.lower()}, of {self.threshold} needed")
        self.asked = sorted(names)[:MOST_MEMBERS]
        self._answers[self.step] = {name: self._answers[self.step][name] for name in self.asked}
        if self.step == Step.KEYS:
            self._positions = {name: position for position, name in enumerate(self.asked)}
            self.threshold = protocol.threshold(len(self.asked), self.threshold)
        if self.step != Step.UNMASK:
            self.step = Step(self.step + 1)
            return
        protocol.add_masks(self._sum, self._cancelling_masks())
        total = protocol.signed(self._sum)
        if total[-CHECK_VALUES:].any():
            raise Abandoned("the masks do not cancel, so some device has sent a wrong vector or share")
        self.total = total[:-CHECK_VALUES]

    def _check_keys(self, name: str, answer: bytes) -> None:
        """A repeated or degenerate key would make every other member refuse."""
        keys, others = pieces(answer, KEY), [each for owner, each in self._answers[Step.KEYS].items() if owner != name]
        try:
            for key in keys:
                agree(X25519PrivateKey.generate(), key, b"")
        except ValueError:
            raise BadUpdate("its keys cannot be used") from None
        if keys[0] == keys[1] or any(key in other for key in keys for other in others):
            raise BadUpdate("its keys are not its own")

    def _cancelling_masks(self) -> Iterator[tuple[bytes, bool]]:
        helpers, summed = self.asked[: self.threshold], self.summed
        positions = tuple(self._positions[name] for name in helpers)
        shares = zip(*(pieces(self._answers[Step.UNMASK][name], shamir.SIZE) for name in helpers), strict=True)
        for owner, of_owner in zip(self._answers[Step.SHARES], shares, strict=True):
            secret = shamir.join(positions, of_owner)
            if owner in summed:
                yield secret, False
                continue
            mask_key = X25519PrivateKey.from_private_bytes(secret)
            for other in summed:
                key = agree(mask_key, self._answers[Step.KEYS][other][KEY:], self._context)
                yield key, self._positions[owner] < self._positions[other]
