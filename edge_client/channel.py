"""A device's authenticated channel to its aggregator: the handshake, and the checks on each packet."""

from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from edge_client.identity import Identity
from fedmrl.wire.access import down_topic, up_topic
from fedmrl.wire.envelope import Dropped, Envelope, public_key
from fedmrl.wire.invitation import Invitation, proof
from fedmrl.wire.link import Endpoint, Link
from fedmrl.wire.messages import AGGREGATOR, Body, Hello, Reason, Refusal, Welcome
from fedmrl.wire.outbox import Outbox
from fedmrl.wire.session import Session, new_token, session_key

_NEW_INVITATION = "Ask the operator for a new one (`fedmrl invite FED {name} --replace`) and pass it as --invite."
_REFUSALS = {
    Reason.CLONED: "Another device is running as {name}, as after cloning an SD card. This one waits until that one "
    "stops. To run both, give this one an invitation of its own and a new folder.",
    Reason.USED: "Another device has already joined with the invitation for {name}. Each device needs its own.",
    Reason.EXPIRED: f"The invitation for {{name}} has expired. {_NEW_INVITATION}",
    Reason.REPLACED: "The invitation for {name} has been replaced. Pass the newer one as --invite.",
    Reason.REVOKED: "The operator has revoked {name}. Its private model and its ONNX file stay as they are.",
}


def explain(reason: Reason, name: str) -> str:
    return _REFUSALS[reason].format(name=name)


def link_for(identity: Identity, endpoint: Endpoint) -> Link:
    federation, name = identity.invitation.federation, identity.invitation.name
    return Link(identity.access, endpoint, down_topic(federation, name), lambda _: up_topic(federation, name))


class Channel:
    def __init__(self, identity: Identity) -> None:
        self._invitation: Invitation = identity.invitation
        self.outbox = Outbox(self._invitation.federation, self._invitation.name, identity.key)
        self.session: Session | None = None
        self._nonce, key = new_token(), public_key(identity.key)
        entitled = proof(self._invitation.secret, self._invitation.federation, self._invitation.name, key)
        self._exchange = X25519PrivateKey.generate()
        self._hello = Hello(key=key, proof=entitled, exchange=public_key(self._exchange), process=new_token())

    def greet(self) -> None:
        self.outbox.put(AGGREGATOR, Session(self._nonce), self._hello)

    def send(self, body: Body, data: bytes | memoryview = b"") -> None:
        if self.session:
            self.outbox.put(AGGREGATOR, self.session, body, data)

    def admit(self, packet: bytes) -> Envelope:
        """The packet, if the aggregator has made it for this very process. Raises `Dropped` otherwise."""
        envelope = Envelope.parse(packet, self._invitation.federation, AGGREGATOR, self._invitation.name)
        header, body = envelope.header, envelope.header.body
        in_session = self.session is not None and header.session == self.session.id
        if not in_session and header.session != self._nonce:
            raise Dropped("session")
        envelope.verify(self._invitation.aggregator_key)
        if isinstance(body, Refusal) and (in_session or body.key == self._hello.key):
            self.session = None
        elif isinstance(body, Welcome) and not self.session:
            self.session, self._nonce = Session(body.session, session_key(self._exchange, body.exchange)), new_token()
        elif self.session and in_session:
            self.session.accept(header)
            if envelope.data:
                return replace(envelope, data=memoryview(self.session.veil(header.sequence, envelope.data)))
        else:
            raise Dropped("session")
        return envelope
