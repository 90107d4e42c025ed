"""Tries each step of a device's way to its aggregator, for `doctor`. It changes nothing on either side."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from edge_client.channel import Channel, explain, link_for
from edge_client.identity import Identity
from fedmrl.wire.access import Address
from fedmrl.wire.envelope import Dropped
from fedmrl.wire.link import Reactor
from fedmrl.wire.messages import Body, Reason, Refusal, Welcome

_CLOCK_TOLERANCE = 300
_FIXES = {
    "broker": "Check that it runs and that no firewall blocks its port. If it has moved, pass `client` --broker URL.",
    "tls": "Check that this is the federation's broker, that it uses TLS, and that this device's date is right.",
    "credentials": "Ask the operator for a new invitation (`fedmrl invite --replace`).",
}


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


class _Caller:
    """Says hello once, and never takes up the session that is offered."""

    def __init__(self, identity: Identity, greets: bool) -> None:
        self.answer: Body | None = None
        self._channel, self._greets = Channel(identity), greets

    def connected(self, now: float) -> None:
        if self._greets:
            self._channel.greet()

    def receive(self, device: str, packet: bytes, now: float) -> None:
        with suppress(Dropped):
            self.answer = self._channel.admit(packet).header.body

    def tick(self, now: float) -> None:
        pass

    def next_packet(self) -> tuple[str, bytes] | None:
        return self._channel.outbox.pop()


def probe(folder: Path, invitation: str | None = None, patience: float = 10.0) -> list[Finding]:
    """The steps in order, up to the first that fails. Before a device has joined it stops short of the aggregator."""
    identity = Identity.of(folder, invitation)
    joined = Identity.is_in(folder)  # A hello would spend the invitation on a key that is not saved.
    caller = _Caller(identity, greets=joined)
    link, address = link_for(identity, caller), Address.parse(identity.access.url)
    give_up = time.monotonic() + patience
    with closing(Reactor(link)) as reactor:
        while not (link.trouble or caller.answer or (link.up and not joined)) and time.monotonic() < give_up:
            reactor.turn()
        up, trouble = link.up, link.trouble

    findings: list[Finding] = []
    tls = "the broker's certificate is trusted" if address.tls else "not in use: anyone on the path can read updates"
    for step, fine in {"broker": f"{address.url} answers", "tls": tls, "credentials": "accepted"}.items():
        if trouble and trouble.step == step:
            return [*findings, Finding(step, False, f"{address.url} {trouble.text}. {_FIXES[step]}")]
        if step == "credentials" and not up:
            return [*findings, Finding(step, False, f"{address.url} does not answer as an MQTT broker.")]
        findings.append(Finding(step, True, fine))
    return findings + (_judge(caller.answer, identity.invitation.name) if joined else [])


def _judge(answer: Body | None, name: str) -> list[Finding]:
    if isinstance(answer, Refusal) and answer.reason != Reason.SESSION:
        return [Finding("aggregator", False, explain(answer.reason, name))]
    if not isinstance(answer, Welcome):
        return [Finding("aggregator", False, "It does not answer. Ask the operator whether `fedmrl serve` is running.")]
    offset = abs(time.time() - answer.clock)
    advice = "" if offset < _CLOCK_TOLERANCE else ". Turn on time synchronisation: `timedatectl set-ntp true`."
    clock = Finding("clock", not advice, f"{offset:.0f} s from the aggregator's{advice}")
    return [Finding("aggregator", True, f"it knows this device as {name}"), clock]
