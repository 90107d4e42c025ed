"""Who is really speaking: registration, signatures, sessions, and devices that share one identity.

A hello only offers a session. It takes effect when the device uses it, which no recording of old packets can do.
"""

import hmac
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from aggregator.store import Member
from fedmrl.wire.envelope import Dropped, Envelope, public_key
from fedmrl.wire.invitation import proof
from fedmrl.wire.messages import AGGREGATOR, Hello, Reason, Refusal, Welcome
from fedmrl.wire.outbox import Outbox
from fedmrl.wire.session import Session, session_key

_REMEMBERED = 4
_CLONED = "two devices are running with this identity, as after cloning an SD card; invite the copy by itself"
_USED = "another device tried to join with this one's invitation; invite that device by itself"


@dataclass(frozen=True)
class _Offered:
    nonce: str
    process: str
    session: Session
    exchange: str


@dataclass
class Peer:
    session: Session | None = None
    process: str | None = None
    offered: deque[_Offered] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    displaced: deque[str] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    """Processes that lost the session to another. One that comes back proves that two run at once."""
    cloned: bool = False


class Sessions:
    def __init__(
        self,
        federation: str,
        outbox: Outbox,
        register: Callable[[Member, str], None],
        complain: Callable[[str, str], None],
    ) -> None:
        self._members: dict[str, Member] = {}
        self.joined: set[str] = set()
        self.peers: dict[str, Peer] = {}
        self._federation, self._outbox, self._register, self._complain = federation, outbox, register, complain

    def set_members(self, members: dict[str, Member]) -> list[str]:
        """Returns the devices that this cuts off, after telling them."""
        self._members = members
        self.joined = {name for name, member in members.items() if member.key and not member.revoked}
        cut = sorted(self.peers.keys() - self.joined)
        for name in cut:
            if session := self.peers.pop(name).session:
                self._outbox.put(
                    name, session, Refusal(reason=Reason.REVOKED if members[name].revoked else Reason.REPLACED)
                )
        return cut

    def release(self, name: str) -> None:
        """The device is gone, so whoever comes next under its name is not a clone."""
        if peer := self.peers.get(name):
            peer.cloned = False
            peer.displaced.clear()

    def admit(self, name: str, packet: bytes) -> Envelope | None:
        """The packet, if it is fresh and from this device. None if it was a hello. Raises `Dropped` otherwise."""
        if not (member := self._members.get(name)):
            raise Dropped("uninvited")
        envelope = Envelope.parse(packet, self._federation, name, AGGREGATOR)
        header = envelope.header
        if isinstance(header.body, Hello):
            envelope.verify(header.body.key)
            self._greet(member, header.body, header.session)
            return None
        if member.revoked or not member.key:
            raise self._refuse(name, header.session, Reason.REVOKED if member.revoked else Reason.SESSION)
        envelope.verify(member.key)
        self._session(name, header.session).accept(header)
        return envelope

    def _greet(self, member: Member, hello: Hello, nonce: str) -> None:
        name = member.name
        if not hmac.compare_digest(hello.proof, proof(member.secret, self._federation, name, hello.key)):
            raise self._refuse(name, nonce, Reason.REPLACED, hello.key)
        if member.revoked:
            raise self._refuse(name, nonce, Reason.REVOKED, hello.key)
        if not member.key:
            if not member.is_welcome():
                raise self._refuse(name, nonce, Reason.EXPIRED, hello.key)
            self._register(member, hello.key)
            self._members[name] = replace(member, key=hello.key)
            self.joined.add(name)
        elif member.key != hello.key:
            self._complain(name, _USED)
            raise self._refuse(name, nonce, Reason.USED, hello.key)
        peer = self.peers.setdefault(name, Peer())
        if peer.cloned and hello.process != peer.process:
            raise self._refuse(name, nonce, Reason.CLONED, hello.key)
        offer = next((offer for offer in peer.offered if offer.nonce == nonce), None)
        if not offer:
            exchange = X25519PrivateKey.generate()
            session = Session(key=session_key(exchange, hello.exchange))
            peer.offered.append(offer := _Offered(nonce, hello.process, session, public_key(exchange)))
        welcome = Welcome(session=offer.session.id, exchange=offer.exchange, clock=time.time())
        self._outbox.put(name, Session(nonce), welcome)

    def _session(self, name: str, session: str) -> Session:
        peer = self.peers.setdefault(name, Peer())
        if peer.session and peer.session.id == session:
            return peer.session
        offer = next((offer for offer in peer.offered if offer.session.id == session), None)
        if not offer:
            raise self._refuse(name, session, Reason.SESSION)
        if peer.process and peer.process != offer.process:
            peer.displaced.append(peer.process)
            if offer.process in peer.displaced:
                peer.cloned = True
                self._complain(name, _CLONED)
        peer.offered.clear()
        peer.session, peer.process = offer.session, offer.process
        return offer.session

    def _refuse(self, name: str, session: str, reason: Reason, key: str | None = None) -> Dropped:
        self._outbox.put(name, Session(session), Refusal(reason=reason, key=key))
        return Dropped(reason.value)
