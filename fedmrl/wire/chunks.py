"""Payloads travel in chunks, and only when the receiver asks for them. That paces the sender and repairs losses."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fedmrl.wire.envelope import CHUNK_SIZE
from fedmrl.wire.messages import Chunk, Manifest, Want

WINDOW = 8
LEAST_PATIENCE = 5.0
MOST_PATIENCE = 40.0


@dataclass(frozen=True)
class Payload:
    content: bytes
    manifest: Manifest

    @classmethod
    def of(cls, content: bytes) -> "Payload":
        return cls(content, Manifest(sha256=hashlib.sha256(content).hexdigest(), size=len(content)))

    def chunks(self, want: Want) -> Iterator[tuple[Chunk, memoryview]]:
        """What `want` asks of this payload, which may be nothing."""
        if want.sha256 == self.manifest.sha256:
            for index in want.indices:
                if data := memoryview(self.content)[index * CHUNK_SIZE : (index + 1) * CHUNK_SIZE]:
                    yield Chunk(sha256=want.sha256, index=index), data


class Fetch:
    """Which chunks of one payload to ask for, and when to ask again. The caller stores them and checks the hash.

    On a slow link a chunk that seems lost is usually just late, and asking again makes it later. So each timeout
    doubles the patience and shrinks the window.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.asked: set[int] = set()
        self._missing = dict.fromkeys(range(-(-manifest.size // CHUNK_SIZE)))
        self._window = WINDOW
        self._patience = LEAST_PATIENCE
        self._since = 0.0

    @property
    def complete(self) -> bool:
        return not self._missing

    def time_out(self, now: float) -> bool:
        """Give up on the chunks asked for, if they are overdue."""
        if not self.asked or now < self._since + self._patience:
            return False
        self.asked.clear()
        self._window, self._patience = 1, min(2 * self._patience, MOST_PATIENCE)
        return True

    def want(self, now: float) -> Want | None:
        if len(self.asked) > self._window // 2:
            return None
        unasked = (index for index in self._missing if index not in self.asked)
        indices = tuple(islice(unasked, self._window - len(self.asked)))
        if not indices:
            return None
        if not self.asked:
            self._since = now
        self.asked.update(indices)
        return Want(sha256=self.manifest.sha256, indices=indices)

    def accept(self, chunk: Chunk, size: int, now: float) -> int | None:
        """The offset at which the chunk belongs, or None if it is of no use."""
        offset = chunk.index * CHUNK_SIZE
        fits = size == min(CHUNK_SIZE, self.manifest.size - offset)
        if chunk.sha256 != self.manifest.sha256 or chunk.index not in self._missing or not fits:
            return None
        del self._missing[chunk.index]
        self.asked.discard(chunk.index)
        self._window = min(self._window + 1, WINDOW)
        self._patience = min(max(LEAST_PATIENCE, 3 * (now - self._since), self._patience / 2), MOST_PATIENCE)
        self._since = now
        return offset
