"""The real hub, store and agents, joined in memory under a clock that is only a number."""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from aggregator import Federation
from aggregator.hub import Hub
from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice, Trainer


@dataclass(frozen=True)
class Packet:
    up: bool
    device: str
    content: bytes


class Wires:
    def __init__(self, folder: Path) -> None:
        self.now = 0.0
        self.operator = Federation(folder)
        self.hub: Hub | None = None
        self.devices: list[LightDevice] = []
        self.delays: Callable[[Packet], Iterable[float]] = lambda _: [0.0]
        """After how long each copy of a packet arrives. None at all loses it."""
        self._served: Federation | None = None
        self._flying: list[tuple[float, int, Packet]] = []
        self._order = itertools.count()
        self.start_hub()

    def start_hub(self) -> None:
        self.kill_hub()
        self._served = Federation(self.operator.folder)
        self.hub = Hub(self._served, self.now)
        self.hub.broker_connected = True

    def kill_hub(self) -> None:
        if self._served:
            self._served.store.close()
        self.hub = self._served = None

    def start_device(self, line: str, train: Trainer = tally.count) -> LightDevice:
        device = LightDevice(LightDevice.invited_by(line).identity, self.now, train)
        self.devices.append(device)
        return device

    def send(self, packet: Packet) -> None:
        for delay in self.delays(packet):
            heapq.heappush(self._flying, (self.now + delay, next(self._order), packet))

    def run(self, seconds: float, until: Callable[[], object] = lambda: False, step: float = 0.5) -> bool:
        """Whether `until` came true in that time."""
        end = self.now + seconds
        while not until():
            if self.now >= end:
                return False
            self._exchange()
            if not self._flying or self._flying[0][0] > self.now:
                self.now += step
        return True

    def close(self) -> None:
        self.kill_hub()
        self.operator.store.close()

    def _exchange(self) -> None:
        while self._flying and self._flying[0][0] <= self.now:
            packet = heapq.heappop(self._flying)[2]
            for receiver in [self.hub] if packet.up else [each for each in self.devices if each.name == packet.device]:
                if receiver:
                    receiver.receive(packet.device, packet.content, self.now)
        for device in self.devices:
            device.tick(self.now)
            while outgoing := device.next_packet():
                self.send(Packet(True, device.name, outgoing[1]))
        if self.hub:
            while self.hub.tick(self.now):
                pass
            while outgoing := self.hub.next_packet():
                self.send(Packet(False, *outgoing))
