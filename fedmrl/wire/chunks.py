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

    On a slow link an overdue chunk is usually just late, and asking again makes it later. So a timeout repeats only the
    last request. Links keep their order: once that chunk is here, those asked for before it are really lost.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._missing = dict.fromkeys(range(-(-manifest.size // CHUNK_SIZE)))
        self._asked: list[int] = []
        self._overdue = self._probing = False
        self._patience = LEAST_PATIENCE
        self._since = 0.0

    @property
    def complete(self) -> bool:
        return not self._missing

    @property
    def expected(self) -> int:
        """How many chunks are probably on their way."""
        return 1 if self._probing else len(self._asked)

    def time_out(self, now: float) -> bool:
        """Whether the chunks asked for are overdue, in which case the next `want` asks again."""
        self._overdue = bool(self._asked) and now >= self._since + self._patience
        return self._overdue

    def want(self, now: float) -> Want | None:
        if self._overdue:
            self._overdue, self._probing = False, True
            self._patience, self._since = min(2 * self._patience, MOST_PATIENCE), now
            return Want(sha256=self.manifest.sha256, indices=(self._asked[-1],))
        if self._probing or len(self._asked) > WINDOW // 2:
            return None
        if not self._asked:
            self._since = now
        indices = tuple(islice((each for each in self._missing if each not in self._asked), WINDOW - len(self._asked)))
        self._asked += indices
        return Want(sha256=self.manifest.sha256, indices=indices) if indices else None

    def accept(self, chunk: Chunk, size: int, now: float) -> int | None:
        """The offset at which the chunk belongs, or None if it is of no use."""
        offset = chunk.index * CHUNK_SIZE
        if chunk.sha256 != self.manifest.sha256 or size != min(CHUNK_SIZE, self.manifest.size - offset):
            return None
        self._patience = min(max(LEAST_PATIENCE, 3 * (now - self._since), self._patience / 2), MOST_PATIENCE)
        self._since, self._overdue, self._probing = now, False, False
        if chunk.index not in self._missing:
            return None
        del self._missing[chunk.index]
        if chunk.index in self._asked:
            del self._asked[: self._asked.index(chunk.index) + 1]
        return offset
