"""The aggregator's side of the protocol. It turns packets into the coordinator's events, and actions into packets.

It has no socket, thread or timer of its own, so tests drive it packet by packet.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable

from aggregator.book import Folded, FollowUp, PrivateBook, RoundBook, SecureBook
from aggregator.federation import Federation
from aggregator.receipts import Receipts
from aggregator.records import Activity, DeviceState, OpenRound
from aggregator.roster import Roster
from aggregator.rounds import Close, Coordinator, Plan
from aggregator.sessions import Sessions
from aggregator.uploads import Uploads
from fedmrl.errors import BadUpdate
from fedmrl.secure.protocol import Abandoned
from fedmrl.shared_model import SharedModel
from fedmrl.wire.chunks import Payload
from fedmrl.wire.envelope import Dropped
from fedmrl.wire.messages import AGGREGATOR, Assignment, Body, Chunk, Offer, Orders, Receipt, Report, Want
from fedmrl.wire.outbox import Outbox

log = logging.getLogger(__name__)

_REPORTS_PER_SECOND = 50
_SWEEP_SECONDS = 0.5
_STALL_SECONDS = 1.0


class Hub:
    def __init__(self, federation: Federation, now: float) -> None:
        self.broker_connected = False
        self.dropped: Counter[str] = Counter()
        self._federation, self._store = federation, federation.store
        self._receipts = Receipts(federation.keys.signing_key())
        self._settings, self._head = federation.adopt_settings(), self._store.head()
        self._roster = Roster()
        self._outbox = Outbox(federation.id, AGGREGATOR, federation.keys.signing_key())
        self._sessions = Sessions(federation.id, self._outbox, self._store.register, self._roster.blame)
        self._uploads = Uploads(federation.folder / "updates", self._settings.broker_bytes_per_second)
        self.rounds = Coordinator(self._plan(), self._head.finished)
        self._version: int | None = None
        self._sweep_at = self._connected_at = now
        self._activity: Activity | None = None
        self._load()
        self._follow_store()

    @property
    def doing(self) -> str:
        return self._activity.doing if self._activity else "starting"

    def nobody_is_waiting(self, now: float) -> bool:
        """Whether all rounds are finished, and every device has built on the final model or is away."""
        if not self.rounds.done or self._roster.contacts:
            return False
        had_time_to_call = self.broker_connected and now > self._connected_at + self.rounds.plan.gathering
        return had_time_to_call or all(self._state_of(name) == DeviceState.FINISHED for name in self._sessions.joined)

    # What the link calls

    def connected(self, now: float) -> None:
        self._connected_at = now
        self.rounds.gather()
        self._outbox.drop_chunks()

    def next_packet(self) -> tuple[str, bytes] | None:
        return self._outbox.pop()

    def receive(self, device: str, packet: bytes, now: float) -> None:
        self._follow_store()
        try:
            envelope = self._sessions.admit(device, packet)
        except Dropped as reason:
            self.dropped[str(reason)] += 1
            return
        if not envelope:
            return
        self._roster.heard(device, now)
        match envelope.header.body:
            case Report() as report:
                self._on_report(device, report, now)
            case Want() as want:
                self._on_want(device, want)
            case Chunk() as chunk:
                self._on_chunk(device, chunk, envelope.data, now)

    def tick(self, now: float) -> bool:
        self._follow_store()
        while action := self.rounds.step(now):
            if isinstance(action, Close):
                self._close(action.names, now)
                return True  # Averaging takes time, which must not come off the next round's deadline.
            self._tell(action.names)
        if now >= self._sweep_at:
            self._sweep(now)
        for name, want in self._uploads.wants(now):
            self._send(name, want)
        return False

    # What devices say

    def _on_report(self, name: str, report: Report, now: float) -> None:
        self._roster.reported(name, report, now, self._heartbeat())
        if report.receipt:
            self._on_receipt(report.receipt)
        if report.leaving:
            self.rounds.leave(name)
            self._forget(name)
        elif not report.ready:
            self.rounds.fall_silent(name)
        elif name not in self.rounds.online:
            log.log(logging.INFO if len(self.rounds.online) < 20 else logging.DEBUG, "%s is online.", name)
            self.rounds.arrive(name)
        self._instruct(name, dismissed=report.leaving)

    def _on_receipt(self, receipt: Receipt) -> None:
        if receipt.published > self._published and self._receipts.is_genuine(receipt):
            log.warning("%d rounds have spent privacy budget, more than this folder knew of.", receipt.published)
            self._store.count_published(receipt.published)
            self._follow_store(own_change=True)

    def _on_want(self, name: str, want: Want) -> None:
        for chunk, data in self._charter.chunks(want):
            self._send(name, chunk, data)
        for chunk, data in self._book.snapshot.chunks(want):
            if self._send(name, chunk, data):
                self._roster.edit(name).bytes_down += len(data)
                self._book.bytes_down += len(data)

    def _on_chunk(self, name: str, chunk: Chunk, data: memoryview, now: float) -> None:
        try:
            if content := self._uploads.receive(name, chunk, data, now):
                self._book.take(name, content)
                self.rounds.deliver(name, now)
                self._roster.delivered(name, self._book.offers[name])
            elif want := self._uploads.more(name, now):
                self._send(name, want)
        except BadUpdate as error:
            self._reject(name, error)
            self._instruct(name)

    def _on_offer(self, name: str, offer: Offer) -> None:
        try:
            self._book.enter(name, offer)
            self._uploads.begin(name, offer.update)
        except BadUpdate as error:
            self._reject(name, error)

    def _reject(self, name: str, error: BadUpdate) -> None:
        self._uploads.cancel(name)
        self.rounds.fail(name)
        self._book.rejections[name] = str(error)
        self._roster.blame(name, f"its update for round {self._book.number} was refused: {error}")

    # What devices are told

    def _instruct(self, name: str, *, dismissed: bool = False) -> None:
        """Act on the device's latest report, and send it its orders."""
        report, assignment = self._roster.report(name), self._assignment(name)
        if report and assignment and self.rounds.wants(name):
            if report.offer and report.offer.answers(assignment):
                self._on_offer(name, report.offer)
            else:
                self._uploads.cancel(name)  # It has restarted, and will offer its update again when it has loaded it.
            if report.failure and report.failure.answers(assignment):
                self.rounds.fail(name)
        orders = Orders(
            heartbeat=self._heartbeat(),
            charter=self._charter.manifest,
            finished=self.rounds.finished,
            rounds=self.rounds.plan.rounds,
            assignment=assignment,
            final=self._book.snapshot.manifest if self.rounds.done else None,
            rejection=self._book.rejections.get(name),
            dismissed=dismissed,
            receipt=self._receipts.issue(self._published) if self._head.budget else None,
        )
        self._send(name, orders)

    def _assignment(self, name: str) -> Assignment | None:
        attempt, book = self.rounds.attempt, self._book
        if not attempt or name not in attempt.selected:
            return None
        work, turn = self.rounds.work.get(name, 1.0), book.turn(name, self.rounds.wants(name))
        return Assignment(round=book.number, attempt=attempt.number, base=book.snapshot.manifest, work=work, turn=turn)

    def _tell(self, names: Iterable[str]) -> None:
        for name in sorted(self._roster.contacts.keys() & names):
            self._instruct(name)

    def _send(self, name: str, body: Body, data: bytes | memoryview = b"") -> bool:
        peer = self._sessions.peers.get(name)
        return bool(peer and peer.session and self._outbox.put(name, peer.session, body, data))

    # Rounds

    @property
    def _published(self) -> int:
        return self.rounds.finished + self._head.undone

    def _close(self, names: list[str], now: float) -> None:
        try:
            folded = self._book.fold(names, self.rounds.members)
        except Abandoned as reason:
            log.warning("Round %d abandoned its secure sum: %s.", self._book.number, reason)
            self._uploads.clear()
            self.rounds.abandon(str(reason), now)
            return
        if isinstance(folded, FollowUp):
            self._uploads.clear()
            self._tell(self.rounds.follow_up(folded.names, folded.quorum, now).names)
        else:
            self._publish(folded, now)

    def _publish(self, folded: Folded, now: float) -> None:
        done = self._book.record(folded, self.rounds.involved, now - self.rounds.opened_at)
        model, names, keep = folded.model, folded.contributors, self._settings.keep_models
        if not self._store.finish_round(done, model.to_bytes(), epoch=self._head.epoch, contributors=names, keep=keep):
            self._follow_store()
            return
        score = "" if done.accuracy is None else f", validation accuracy {done.accuracy:.1f}%"
        outcome = f"{done.updates} of {done.selected} updates in {done.seconds:.1f} s{score}"
        log.info("Round %d of %d: %s.", done.round, self.rounds.plan.rounds, outcome)
        for name in names:
            self._roster.counted(name, folded.standing_out.get(name))
        overtaken = self._go_on_from(done.round, model)
        self._tell(self._roster.contacts if self.rounds.done else overtaken)

    def _load(self) -> None:
        """Start the round afresh from what the store holds."""
        with self._store.transaction():
            self._head = head = self._store.head()
            stored = SharedModel.from_bytes(self._store.model(head.finished))
        self._charter = Payload.of(head.charter.model_dump_json(exclude_defaults=True).encode())
        self._go_on_from(head.finished, stored.with_classes(len(head.charter.task.classes)))

    def _go_on_from(self, finished: int, model: SharedModel) -> frozenset[str]:
        """Returns the devices that were still at work."""
        charter, budget = self._head.charter, self._head.budget
        material = (finished + 1, model, self._settings.averaged(charter.recipe), self._uploads.file)
        self._book: RoundBook
        if charter.defences.secure:
            self._book = SecureBook(*material, charter.defences.minimum)
        else:
            self._book = PrivateBook(*material, budget) if budget else RoundBook(*material)
        self._uploads.clear()
        self._outbox.drop_chunks()
        return self.rounds.move_to(finished).names

    # What the operator does

    def _follow_store(self, *, own_change: bool = False) -> None:
        if self._version == (version := self._store.version()) and not own_change:
            return
        self._version, epoch, self._head = version, self._head.epoch, self._store.head()
        members = self._store.members()
        if members.keys() - self._roster.devices.keys():
            for device in self._store.devices(serving=True):
                self._roster.devices.setdefault(device.name, device)
                self.rounds.work.setdefault(device.name, device.work)
        for name in self._sessions.set_members(members):
            self.rounds.leave(name)
            self._forget(name)
        self.rounds.set_members({name for name, member in members.items() if member.is_welcome()})
        self._replan(restart=epoch != self._head.epoch)

    def _replan(self, *, restart: bool = False) -> None:
        was_done, self.rounds.plan = self.rounds.done, self._plan()
        if restart or (self.rounds.done and self.rounds.attempt):
            self._load()
            log.info("Going on from round %d.", self._head.finished)
        if restart or was_done != self.rounds.done:
            self._tell(self._roster.contacts)

    def _plan(self) -> Plan:
        head, last = self._head, self._head.last_round(self._settings.rounds)
        return Plan(
            **self._settings.model_dump(include={"min_clients", "participation", "deadline", "quorum"}),
            rounds=last,
            gathering=3 * self._heartbeat(),
            seed=head.charter.seed,
            paused=head.paused,
            defences=head.charter.defences,
            budget_ends_it=head.last_round(last + 1) == last,
        )

    def _heartbeat(self) -> float:
        rate = min(_REPORTS_PER_SECOND, self._settings.broker_messages_per_second / 5 or math.inf)
        return max(self._settings.heartbeat, len(self._sessions.joined) / rate)

    def _sweep(self, now: float) -> None:
        if (stalled := now - self._sweep_at) > _STALL_SECONDS:
            self._roster.excuse(stalled)
        self._sweep_at = now + _SWEEP_SECONDS
        if self._settings != self._federation.settings:
            self._settings = self._federation.adopt_settings()
            self._book.recipe = self._settings.averaged(self._head.charter.recipe)
            self._follow_store(own_change=True)
        for name in self._roster.silent(now):
            log.info("%s has gone silent.", name)
            self.rounds.fall_silent(name)
            self._forget(name)
        self._uploads.time_out(now)
        self.save(now)

    def _forget(self, name: str) -> None:
        self._roster.contacts.pop(name, None)
        self._sessions.release(name)

    # What the operator sees

    def save(self, now: float) -> None:
        devices, activity = self._roster.take_changes(self._state_of, self.rounds.work), self._describe(now)
        if devices or activity != self._activity:
            with self._store.transaction():
                self._store.put_devices(devices)
                self._federation.announce(activity)
        self._activity = activity

    def _state_of(self, name: str) -> DeviceState:
        report, attempt = self._roster.report(name), self.rounds.attempt
        if self.rounds.done and self._roster.devices[name].exported == self._book.snapshot.manifest.sha256:
            return DeviceState.FINISHED
        if not report:
            return DeviceState.OFFLINE
        if self._sessions.peers[name].cloned:
            return DeviceState.CLONED
        if not report.ready:
            return DeviceState.STARTING
        if name in self.rounds.delivered:
            return DeviceState.DELIVERED
        if not attempt or name not in attempt.selected:
            return DeviceState.IDLE
        if name in attempt.failed:
            return DeviceState.FAILED
        return DeviceState.UPLOADING if name in self._uploads else DeviceState.TRAINING

    def _describe(self, now: float) -> Activity:
        current = None
        if attempt := self.rounds.attempt:
            current = OpenRound(
                round=self._book.number,
                attempt=attempt.number,
                selected=self.rounds.involved,
                delivered=len(self.rounds.delivered),
                quorum=attempt.quorum,
                deadline_at=round(time.time() - now + attempt.began + self.rounds.plan.deadline),
                waiting_for=sorted(attempt.awaited),
            )
        doing = self.rounds.doing() if self.broker_connected else f"cannot reach {self._settings.address.url}"
        return Activity(
            doing=doing, broker_connected=self.broker_connected, current=current, dropped=dict(self.dropped)
        )
