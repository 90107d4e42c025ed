"""What `serve` knows of each device, and when it last heard from it."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aggregator.records import Device, DeviceState
from fedmrl.wire.messages import MISSED_HEARTBEATS, Offer, Report, printable

log = logging.getLogger(__name__)

_STRIKES_TO_MARK, _MOST_STRIKES = 3, 5


@dataclass
class _Contact:
    report: Report
    heard: float
    heartbeat: float
    """The interval that this device was last told, which is the one to hold it to."""


class Roster:
    def __init__(self) -> None:
        self.devices: dict[str, Device] = {}
        self.contacts: dict[str, _Contact] = {}
        self._changed: set[str] = set()

    def edit(self, name: str) -> Device:
        self._changed.add(name)
        return self.devices[name]

    def report(self, name: str) -> Report | None:
        return self.contacts[name].report if name in self.contacts else None

    def heard(self, name: str, now: float) -> None:
        self.edit(name).last_seen = time.time()
        if contact := self.contacts.get(name):
            contact.heard = now

    def reported(self, name: str, report: Report, now: float, heartbeat: float) -> None:
        self.contacts[name] = _Contact(report, now, heartbeat)
        device = self.edit(name)
        device.profile, device.exported = dict(report.profile), report.exported
        if report.error:
            self.blame(name, report.error)

    def delivered(self, name: str, offer: Offer) -> None:
        device = self.edit(name)
        device.score, device.samples = offer.accuracy, offer.samples
        device.bytes_up += offer.update.size

    def counted(self, name: str, oddity: str | None) -> None:
        """Its update was in a round, and may have stood out there."""
        device = self.edit(name)
        device.updates += 1
        device.strikes = min(device.strikes + 1, _MOST_STRIKES) if oddity else max(device.strikes - 1, 0)
        if oddity and device.strikes >= _STRIKES_TO_MARK:
            if not device.stands_out:
                log.warning("%s stands out round after round: its updates are %s.", name, oddity)
            device.stands_out = oddity
        elif not device.strikes:
            device.stands_out = None

    def blame(self, name: str, error: str) -> None:
        """The error stays on the device's record until another replaces it."""
        device, error = self.edit(name), printable(error)
        if device.error != error:
            log.warning("%s: %s.", name, error)
        device.error, device.error_at = error, time.time()

    def excuse(self, seconds: float) -> None:
        """Nobody could be heard for so long, because the aggregator itself was busy."""
        for contact in self.contacts.values():
            contact.heard += seconds

    def silent(self, now: float) -> list[str]:
        return [name for name, last in self.contacts.items() if now > last.heard + MISSED_HEARTBEATS * last.heartbeat]

    def take_changes(self, state_of: Callable[[str], DeviceState], work: Mapping[str, float]) -> list[Device]:
        """The records that differ from the stored ones."""
        for name, device in self.devices.items():
            if (device.state, device.work) != (now := (state_of(name), work[name])):
                self.edit(name).state, device.work = now
        changed, self._changed = self._changed, set()
        return [self.devices[name] for name in changed]
