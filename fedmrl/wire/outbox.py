"""Messages that wait for room on the link."""

from collections import OrderedDict
from collections.abc import Hashable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedmrl.wire.envelope import Header, seal
from fedmrl.wire.messages import AGGREGATOR, Body, Chunk, Want
from fedmrl.wire.session import Session

_Waiting = tuple[str, Session, Body, bytes | memoryview]


class Outbox:
    """A new message replaces the waiting one that it repeats or outdates, so a slow link builds no backlog.

    Chunks go last, so that heartbeats never wait behind a model.
    """

    def __init__(self, federation: str, sender: str, key: Ed25519PrivateKey) -> None:
        self._federation, self._sender, self._key = federation, sender, key
        self._urgent: OrderedDict[Hashable, _Waiting] = OrderedDict()
        self._chunks: OrderedDict[Hashable, _Waiting] = OrderedDict()

    def put(self, recipient: str, session: Session, body: Body, data: bytes | memoryview = b"") -> bool:
        """Whether this adds a message, rather than replacing one."""
        lane = self._chunks if isinstance(body, Chunk) else self._urgent
        slot = (recipient, body if isinstance(body, Chunk | Want) else body.kind)
        added = slot not in lane
        lane[slot] = (recipient, session, body, data)
        return added

    def pop(self) -> tuple[str, bytes] | None:
        """The next recipient and its signed packet."""
        lane = self._urgent or self._chunks
        if not lane:
            return None
        recipient, session, body, data = lane.popitem(last=False)[1]
        session.sent += 1
        if data and self._sender == AGGREGATOR:
            data = session.veil(session.sent, data)
        header = Header(
            federation=self._federation,
            sender=self._sender,
            recipient=recipient,
            session=session.id,
            sequence=session.sent,
            body=body,
        )
        return recipient, seal(header, self._key, data)

    def drop_chunks(self) -> None:
        self._chunks.clear()
