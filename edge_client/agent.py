"""A device's side of the protocol, as a pure state machine: packets and the time go in, packets and a job come out."""

import hashlib
import logging
import math
from typing import Any

from edge_client.channel import Channel, explain
from edge_client.identity import Identity
from edge_client.jobs import Export, Job, Prepare, Train
from edge_client.summing import Summing
from fedmrl import codec
from fedmrl.errors import InputError
from fedmrl.secure.grid import Summand
from fedmrl.secure.protocol import Abandoned
from fedmrl.wire.charter import Charter
from fedmrl.wire.chunks import Fetch, Payload
from fedmrl.wire.envelope import Dropped
from fedmrl.wire.messages import (
    MISSED_HEARTBEATS,
    Answer,
    Assignment,
    Chunk,
    Failure,
    Manifest,
    Offer,
    Orders,
    Profile,
    Reason,
    Receipt,
    Refusal,
    Report,
    Want,
    Welcome,
)

log = logging.getLogger(__name__)

_FIRST_HEARTBEAT = 3.0
_LONGEST_GREETING = 10.0


class Agent:
    def __init__(self, identity: Identity, profile: Profile, now: float, receipt: Receipt | None = None) -> None:
        self.name = identity.invitation.name
        self.orders: Orders | None = None
        self.refused: InputError | None = None
        """Set when the aggregator has turned this device away for good."""
        self._channel = Channel(identity)
        self._report = Report(profile=profile, ready=False, receipt=receipt)
        self._prepared: str | None = None
        self._assignment: Assignment | None = None
        self._update: Payload | None = None
        self._summing: Summing | None = None
        """Set under secure aggregation, where an update leaves through it or not at all."""
        self._held: dict[str, bytes] = {}
        self._fetch: Fetch | None = None
        self._fetched = bytearray()
        self._heard = self._speak_at = now
        self._greeting_pause = 0.5
        self._said: str | None = None

    @property
    def job(self) -> Job | None:
        """What the workshop should be doing now."""
        if not (orders := self.orders) or self._report.leaving:
            return None
        if (charter := orders.charter.sha256) != self._prepared:
            return Prepare(charter, Charter.parse(self._held[charter])) if charter in self._held else None
        if not (model := self._model_needed()) or not (snapshot := self._held.get(model.sha256)):
            return None
        if assignment := self._assignment:
            return Train(assignment.round, model.sha256, snapshot, orders.rounds, assignment.work)
        return Export(model.sha256, snapshot)

    @property
    def dismissed(self) -> bool:
        return self._report.leaving and self.orders is not None and self.orders.dismissed

    @property
    def receipt(self) -> Receipt | None:
        return self._report.receipt

    # What the workshop reports

    def prepared(self, job: Prepare) -> None:
        self._prepared = job.sha256
        self._summing = Summing(self.name, job.charter) if job.charter.defences.secure else None
        self._tell(ready=True)
        self._take_turn()

    def trained(
        self, job: Train, update: bytes, samples: int, loss: float | None, accuracy: float | None, seconds: float
    ) -> None:
        if job != self.job:
            return
        done, loss = Answer(round=job.round, base=job.base), loss if loss is not None and abs(loss) < 1e30 else None
        if self._summing:
            self._summing.hold(done, Summand(codec.decode(update), samples, loss, accuracy))
            self._take_turn()
        else:
            self._offer(update, **dict(done), samples=samples, loss=loss, accuracy=accuracy, seconds=seconds)

    def failed(self, job: Train, error: str) -> None:
        if job == self.job and self._assignment:
            self._fail(self._assignment, error)

    def leave(self, *, exported: Export | None = None, error: str | None = None) -> None:
        self._tell(leaving=True, exported=exported and exported.sha256, error=error)

    # What the link calls

    def connected(self, now: float) -> None:
        self._speak_at, self._heard = now, now

    def next_packet(self) -> tuple[str, bytes] | None:
        return self._channel.outbox.pop()

    def receive(self, device: str, packet: bytes, now: float) -> None:
        try:
            envelope = self._channel.admit(packet)
        except Dropped:
            return
        self._heard = now
        match envelope.header.body:
            case Welcome():
                self._speak_at, self._greeting_pause = now, 0.5
            case Refusal(reason=reason):
                self._on_refusal(reason, now)
            case Orders() as orders:
                self._on_orders(orders, now)
            case Want() as want if self._update:
                for chunk, data in self._update.chunks(want):
                    self._channel.send(chunk, data)
            case Chunk() as chunk:
                self._on_chunk(chunk, envelope.data, now)

    def tick(self, now: float) -> None:
        if now >= self._speak_at and not self.refused:
            self._speak(now)
        wanted = next((manifest for manifest in self._needed() if manifest.sha256 not in self._held), None)
        if wanted != (self._fetch and self._fetch.manifest):
            self._fetch, self._fetched = (Fetch(wanted), bytearray(wanted.size)) if wanted else (None, bytearray())
        if self._fetch and self._channel.session:
            self._fetch.time_out(now)
            if want := self._fetch.want(now):
                self._channel.send(want)

    def _speak(self, now: float) -> None:
        heartbeat = self.orders.heartbeat if self.orders else _FIRST_HEARTBEAT
        silent = now > self._heard + MISSED_HEARTBEATS * heartbeat
        if silent:
            self._say("The aggregator does not answer. This device keeps its model, and goes on calling.")
        if silent or not self._channel.session:
            self._channel.greet()  # Within a session too: a device that was replaced learns of it only so.
        if self._channel.session:
            self._channel.send(self._report)
            self._speak_at = now + (min(heartbeat, 1.0) if self._report.leaving else heartbeat)
        else:
            self._greeting_pause = min(2 * self._greeting_pause, _LONGEST_GREETING, 2 * heartbeat)
            self._speak_at = now + self._greeting_pause

    def _on_refusal(self, reason: Reason, now: float) -> None:
        if reason == Reason.SESSION:
            self._speak_at = now
        elif reason == Reason.CLONED:
            self._assignment = None
            self._say(explain(reason, self.name))
        else:
            self.refused = InputError(explain(reason, self.name))

    def _on_orders(self, orders: Orders, now: float) -> None:
        earlier, self.orders = self.orders, orders
        self._speak_at = min(self._speak_at, now + orders.heartbeat)
        if self._said:
            self._said = None
            log.info("The aggregator answers.")
        if orders.rejection and not (earlier and earlier.rejection):
            log.warning("The aggregator refused this round's update: %s.", orders.rejection)
        # A restarted aggregator assigns nothing at first. Work on the round that it has yet to reopen goes on.
        same_round = earlier and (earlier.finished, earlier.charter) == (orders.finished, orders.charter)
        self._assignment = orders.assignment or (self._assignment if same_round and not orders.final else None)
        if self._report.offer and not (self._assignment and self._report.offer.answers(self._assignment)):
            self._update, self._report = None, self._report.model_copy(update={"offer": None})
        if self._report.failure and not (self._assignment and self._report.failure.answers(self._assignment)):
            self._report = self._report.model_copy(update={"failure": None, "error": None})
        current = [orders.charter, orders.final, self._assignment and self._assignment.base]
        self._held = {each.sha256: self._held[each.sha256] for each in current if each and each.sha256 in self._held}
        if orders.receipt and orders.receipt.published > (self.receipt.published if self.receipt else 0):
            self._report = self._report.model_copy(update={"receipt": orders.receipt})
        self._take_turn()

    def _take_turn(self) -> None:
        assignment = self._assignment
        if not (self._summing and assignment and assignment.turn) or self._report.failure:
            return
        try:
            if answer := self._summing.answer(assignment):
                self._offer(answer, round=assignment.round, base=assignment.base.sha256, turn=assignment.turn.id)
        except Abandoned as reason:
            log.warning("This device leaves round %d's secure sum: %s.", assignment.round, reason)
            self._fail(assignment, f"it left the secure sum: {reason}")

    def _offer(self, content: bytes, **about: Any) -> None:
        self._update = Payload.of(content)
        self._tell(offer=Offer(update=self._update.manifest, **about), failure=None, error=None)

    def _fail(self, assignment: Assignment, error: str) -> None:
        failure = Failure(round=assignment.round, base=assignment.base.sha256, attempt=assignment.attempt)
        self._tell(failure=failure, error=error)

    def _on_chunk(self, chunk: Chunk, data: memoryview, now: float) -> None:
        if self._fetch and (offset := self._fetch.accept(chunk, len(data), now)) is not None:
            self._fetched[offset : offset + len(data)] = data
            if self._fetch.complete:
                if hashlib.sha256(self._fetched).hexdigest() == chunk.sha256:
                    self._held[chunk.sha256] = bytes(self._fetched)
                self._fetch, self._fetched = None, bytearray()

    def _needed(self) -> list[Manifest]:
        if not self.orders or self._report.leaving:
            return []
        return [manifest for manifest in (self.orders.charter, self._model_needed()) if manifest]

    def _model_needed(self) -> Manifest | None:
        if not self._assignment:
            return self.orders.final if self.orders else None
        if self._summing and not self._summing.needs_training(self._assignment):
            return None
        return None if self._report.offer or self._report.failure else self._assignment.base

    def _tell(self, **changes: object) -> None:
        self._report, self._speak_at = self._report.model_copy(update=changes), -math.inf

    def _say(self, trouble: str) -> None:
        if trouble != self._said:
            log.warning("%s", trouble)
        self._said = trouble
