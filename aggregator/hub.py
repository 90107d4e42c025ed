"""The aggregator's side of the protocol. It turns packets into the coordinator's events, and actions into packets.

It has no socket, thread or timer of its own, so tests drive it packet by packet.
"""

import logging
import math
import time
from collections import Counter
from statistics import fmean

from aggregator.federation import Federation
from aggregator.records import Activity, DeviceState, OpenRound, Round
from aggregator.roster import Roster
from aggregator.rounds import Close, Coordinator, Plan, Tell
from aggregator.sessions import Sessions
from aggregator.uploads import Uploads
from fedmrl.errors import BadUpdate
from fedmrl.shared_model import SharedModel, Update
from fedmrl.wire.chunks import Payload
from fedmrl.wire.envelope import Dropped
from fedmrl.wire.messages import AGGREGATOR, Assignment, Body, Chunk, Offer, Orders, Reason, Report, Want, printable
from fedmrl.wire.outbox import Outbox

log = logging.getLogger(__name__)

_REPORTS_PER_SECOND = 50
_SWEEP_SECONDS = 0.5
_COMPLAINTS = {
    Reason.CLONED: "two devices are running with this identity, as after cloning an SD card; invite the copy by itself",
    Reason.USED: "another device tried to join with this one's invitation; invite that device by itself",
}


class Hub:
    def __init__(self, federation: Federation, now: float) -> None:
        self.broker_connected = False
        self.dropped: Counter[str] = Counter()
        self._federation, self._store = federation, federation.store
        self._settings, self._head = federation.settings, self._store.head()
        self._outbox = Outbox(federation.id, AGGREGATOR, federation.signing_key())
        self._sessions = Sessions(federation.id, self._outbox, self._store.register, self._complain)
        self._uploads = Uploads(federation.folder / "updates", self._settings.broker_bytes_per_second)
        self._roster = Roster()
        self.rounds = Coordinator(self._plan(), self._head.finished)
        self._version: int | None = None
        self._sweep_at = self._connected_at = now
        self._activity: Activity | None = None
        self._load()
        self._follow_store()

    @property
    def doing(self) -> str:
        return self._activity.doing if self._activity else "starting"

    def connected(self, now: float) -> None:
        self._connected_at = now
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

    def tick(self, now: float) -> None:
        self._follow_store()
        while action := self.rounds.step(now):
            if isinstance(action, Close):
                self._close(action.names, now)
            else:
                self._tell(action)
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_SECONDS
            self._sweep(now)
        for name, want in self._uploads.wants(now):
            self._send(name, want)

    def nobody_is_waiting(self, now: float) -> bool:
        """Whether all rounds are finished, and every device has built on the final model or is away."""
        if not self.rounds.done or self._roster.contacts:
            return False
        joined = [name for name, member in self._sessions.members.items() if member.key and not member.revoked]
        had_time_to_call = self.broker_connected and now > self._connected_at + self.rounds.plan.gathering
        return had_time_to_call or all(self._state_of(name) == DeviceState.FINISHED for name in joined)

    def save(self, now: float) -> None:
        """Put what the operator sees into the store."""
        devices, activity = self._roster.take_changes(self._state_of), self._describe(now)
        if devices or activity != self._activity:
            with self._store.transaction():
                self._store.put_devices(devices)
                self._federation.announce(activity)
        self._activity = activity

    # What devices say

    def _on_report(self, name: str, report: Report, now: float) -> None:
        earlier = self._roster.report(name)
        self._roster.reported(name, report, now, self._heartbeat())
        if report.error and not (earlier and (earlier.error, earlier.failure) == (report.error, report.failure)):
            self._blame(name, report.error)
        if report.leaving:
            self.rounds.leave(name)
            self._forget(name)
        elif not report.ready:
            self.rounds.fall_silent(name)
        elif name not in self.rounds.online:
            log.log(logging.INFO if len(self.rounds.online) < 20 else logging.DEBUG, "%s is online.", name)
            self.rounds.arrive(name)
        self._instruct(name, dismissed=report.leaving)

    def _on_want(self, name: str, want: Want) -> None:
        for payload in (self._snapshot, self._charter):
            for chunk, data in payload.chunks(want):
                if self._send(name, chunk, data) and payload is self._snapshot:
                    self._roster.edit(name).bytes_down += len(data)
                    self._bytes_down += len(data)

    def _on_chunk(self, name: str, chunk: Chunk, data: memoryview, now: float) -> None:
        try:
            if (content := self._uploads.receive(name, chunk, data, now)) is None:
                if want := self._uploads.more(name, now):
                    self._send(name, want)
                return
            offer = self._offers[name]
            self._model.check(Update(name, offer.samples, content))
        except BadUpdate as error:
            self._reject(name, str(error))
            self._instruct(name)
            return
        self.rounds.deliver(name, now)
        device = self._roster.edit(name)
        device.score, device.samples, device.error = offer.accuracy, offer.samples, None
        device.bytes_up += len(content)

    # What devices are told

    def _instruct(self, name: str, *, dismissed: bool = False) -> None:
        """Act on the device's latest report, and send it its orders."""
        report, assignment = self._roster.report(name), self._assignment(name)
        if report and assignment and self.rounds.wants(name):
            if report.offer and report.offer.answers(assignment):
                self._take(name, report.offer)
            elif report.failure and report.failure.answers(assignment):
                self.rounds.fail(name)
        orders = Orders(
            heartbeat=self._heartbeat(),
            charter=self._charter.manifest,
            finished=self.rounds.finished,
            rounds=self.rounds.plan.rounds,
            assignment=assignment,
            final=self._snapshot.manifest if self.rounds.done else None,
            rejection=self._rejections.get(name),
            dismissed=dismissed,
        )
        self._send(name, orders)

    def _assignment(self, name: str) -> Assignment | None:
        attempt = self.rounds.attempt
        if not attempt or name not in attempt.selected:
            return None
        work = self.rounds.work.get(name, 1.0)
        return Assignment(
            round=self.rounds.finished + 1, attempt=attempt.number, base=self._snapshot.manifest, work=work
        )

    def _take(self, name: str, offer: Offer) -> None:
        if offer.update.size > self._largest_update:
            self._reject(name, f"{offer.update.size:,} bytes are more than the shared model could need")
        else:
            self._offers[name] = offer
            self._rejections.pop(name, None)
            self._uploads.begin(name, offer.update)

    def _reject(self, name: str, reason: str) -> None:
        self._uploads.cancel(name)
        self.rounds.fail(name)
        self._rejections[name] = reason
        self._blame(name, f"its update for round {self.rounds.finished + 1} was refused: {reason}")

    def _tell(self, tell: Tell) -> None:
        for name in sorted(tell.names):
            if name in self._roster.contacts:
                self._instruct(name)

    def _send(self, name: str, body: Body, data: bytes | memoryview = b"") -> bool:
        peer = self._sessions.peers.get(name)
        return bool(peer and peer.session and self._outbox.put(name, peer.session, body, data))

    # Rounds

    def _close(self, names: list[str], now: float) -> None:
        offers = [self._offers[name] for name in names]
        updates = [Update(name, self._offers[name].samples, self._uploads.file(name)) for name in names]
        model = self._model.advance(updates, self._head.charter.recipe)
        record = Round(
            round=self.rounds.finished + 1,
            closed_at=time.time(),
            seconds=now - self.rounds.opened_at,
            selected=len(self.rounds.delivered.union(self.rounds.attempt.selected if self.rounds.attempt else ())),
            updates=len(offers),
            samples=sum(offer.samples for offer in offers),
            accuracy=_mean([offer.accuracy for offer in offers]),
            loss=_mean([offer.loss for offer in offers]),
            bytes_up=sum(offer.update.size for offer in offers),
            bytes_down=self._bytes_down,
        )
        keep = self._settings.keep_models
        if not self._store.finish_round(
            record, model.to_bytes(), epoch=self._head.epoch, contributors=names, keep=keep
        ):
            self._follow_store()
            return
        score = "" if record.accuracy is None else f", validation accuracy {record.accuracy:.1f}%"
        log.info(
            "Round %d of %d: %d of %d updates in %.1f s%s.",
            *(record.round, self.rounds.plan.rounds, record.updates, record.selected, record.seconds, score),
        )
        for name in names:
            self._roster.edit(name).updates += 1
        self._adopt(model)
        tell = self.rounds.move_to(record.round)
        self._tell(Tell(frozenset(self._roster.contacts)) if self.rounds.done else tell)

    def _load(self) -> None:
        """Start the round afresh from what the store holds."""
        charter = self._head.charter
        self._charter = Payload.of(charter.model_dump_json(exclude_defaults=True).encode())
        stored = SharedModel.from_bytes(self._store.model(self._head.finished))
        self._adopt(stored.with_classes(len(charter.task.classes)))
        self.rounds.move_to(self._head.finished)

    def _adopt(self, model: SharedModel) -> None:
        self._model, self._snapshot = model, Payload.of(model.snapshot(self._head.charter.recipe))
        self._largest_update = 2 * sum(weight.nbytes for weight in model.weights.values()) + 2**16
        self._offers: dict[str, Offer] = {}
        self._rejections: dict[str, str] = {}
        self._bytes_down = 0
        self._uploads.clear()
        self._outbox.drop_chunks()

    # What the operator does

    def _follow_store(self) -> None:
        if self._version == (version := self._store.version()):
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
        today = time.time()
        self.rounds.set_members({n for n, m in members.items() if not m.revoked and (m.key or m.expires > today)})
        self._replan(restart=epoch != self._head.epoch)

    def _replan(self, *, restart: bool = False) -> None:
        was_done, self.rounds.plan = self.rounds.done, self._plan()
        if restart or (self.rounds.done and self.rounds.attempt):
            self._head = self._store.head()
            self._load()
            log.info("Going on from round %d.", self._head.finished)
        if restart or was_done != self.rounds.done:
            self._tell(Tell(frozenset(self._roster.contacts)))

    def _plan(self) -> Plan:
        settings = self._settings
        return Plan(
            rounds=settings.rounds,
            min_clients=settings.min_clients,
            participation=settings.participation,
            deadline=settings.deadline,
            quorum=settings.quorum,
            gathering=3 * self._heartbeat(),
            seed=self._head.charter.seed,
            paused=self._head.paused,
        )

    # Bookkeeping

    def _sweep(self, now: float) -> None:
        if self._settings != (settings := self._federation.settings):
            self._settings = settings
            self._replan()
        for name in self._roster.silent(now):
            log.info("%s has gone silent.", name)
            self.rounds.fall_silent(name)
            self._forget(name)
        self._uploads.time_out(now)
        for name, work in self.rounds.work.items():
            if self._roster.devices[name].work != work:
                self._roster.edit(name).work = work
        self.save(now)

    def _heartbeat(self) -> float:
        rate = min(_REPORTS_PER_SECOND, self._settings.broker_messages_per_second / 5 or math.inf)
        return max(self._settings.heartbeat, len(self._sessions.members) / rate)

    def _forget(self, name: str) -> None:
        self._roster.forget(name)
        self._sessions.release(name)

    def _complain(self, name: str, reason: Reason) -> None:
        self._blame(name, _COMPLAINTS[reason])

    def _blame(self, name: str, error: str) -> None:
        device, error = self._roster.edit(name), printable(error)
        if device.error != error:
            log.warning("%s: %s.", name, error)
        device.error = error

    def _state_of(self, name: str) -> DeviceState:
        report, attempt = self._roster.report(name), self.rounds.attempt
        if self.rounds.done and self._roster.devices[name].exported == self._snapshot.manifest.sha256:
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
                round=self.rounds.finished + 1,
                attempt=attempt.number,
                selected=len(attempt.selected | self.rounds.delivered),
                delivered=len(self.rounds.delivered),
                quorum=attempt.quorum,
                deadline_at=round(time.time() - now + attempt.began + self.rounds.plan.deadline),
                waiting_for=sorted(attempt.awaited),
            )
        doing = self.rounds.doing() if self.broker_connected else f"cannot reach {self._settings.address.url}"
        return Activity(
            doing=doing, broker_connected=self.broker_connected, current=current, dropped=dict(self.dropped)
        )


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
