"""Seeded schedules of lost, repeated, delayed and reordered packets, with restarts, deaths and rollbacks.

python -m benchmarks.fleet.schedules [FIRST_SEED] [COUNT]
"""

import logging
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice, weights_of
from benchmarks.fleet.wires import Packet, Wires
from edge_client.jobs import Train
from fedmrl.shared_model import SharedModel

ROUNDS = 3
_HANG_SECONDS = 3000


class Schedule:
    def __init__(self, seed: int, wires: Wires, lines: list[str]) -> None:
        self.events: Counter[str] = Counter()
        self._random, self._wires = random.Random(seed), wires
        self._lines = lines[: self._random.randint(2, len(lines))]
        self._loss, self._repeats = self._random.uniform(0, 0.25), self._random.uniform(0, 0.3)
        self._lateness = self._random.uniform(0, 0.3)
        self._running: dict[str, LightDevice] = {}
        self._ready_at: dict[tuple[LightDevice, Train], float] = {}
        self._finished: dict[int, str] = {}
        wires.delays = self._delays
        if self._random.random() < 0.3:
            wires.operator.change(participation=0.6)
        for line in self._lines:
            self._restart(line)

    def play(self) -> None:
        """Processes stop failing after a while. The network never does."""
        wires, chance = self._wires, self._random
        for _ in range(chance.randint(1, 6)):
            wires.run(chance.uniform(0, 20), self._watch, step=1)
            self._strike()
        if not wires.hub:
            wires.start_hub()
        dead = chance.sample(self._lines, chance.randint(0, len(self._lines) - 2))
        for line in self._lines:
            if line in dead:
                self._kill(line)
            elif line not in self._running or self._running[line].final:
                self._restart(line)
        ended = wires.run(_HANG_SECONDS, lambda: self._watch() or all(each.final for each in wires.devices), step=1)
        assert ended, f"hangs: {wires.hub and wires.hub.doing}"
        assert len(tally.audit(wires.operator)) == ROUNDS
        final = SharedModel.from_bytes(wires.operator.store.model(ROUNDS)).weights["share"]
        assert all((weights_of(device.final)["share"] == final).all() for device in wires.devices if device.final)

    def _strike(self) -> None:
        wires, line = self._wires, self._random.choice(self._lines)
        event = self._random.choice(
            ["hub restart"] * 3 + ["device restart"] * 3 + ["hub kill", "device kill", "rollback"]
        )
        self.events[event] += 1
        if event == "hub restart":
            wires.start_hub()
        elif event == "hub kill":
            wires.kill_hub()
        elif event == "device restart":
            self._restart(line)
        elif event == "device kill":
            self._kill(line)
        else:
            number = self._random.randint(0, wires.operator.store.head().finished)
            wires.operator.roll_back(number)
            wires.operator.resume()
            self._finished = {kept: file for kept, file in self._finished.items() if kept <= number}
            for each in [each for each in self._running if self._running[each].orders]:
                if (orders := self._running[each].orders) and orders.final:
                    self._restart(each)

    def _watch(self) -> bool:
        """A round that has once finished stays as it is, until a rollback."""
        store = self._wires.operator.store
        finished = self._wires.hub.rounds.finished if self._wires.hub else None
        if finished is not None and finished != max(self._finished, default=None):
            now = {number: store.model_file(number).name for number in range(store.head().finished + 1)}
            assert self._finished.items() <= now.items(), "lost a finished round"
            self._finished = now
        return False

    def _delays(self, _: Packet) -> Iterable[float]:
        chance = self._random
        copies = 0 if chance.random() < self._loss else 1 + (chance.random() < self._repeats)
        self.events[["lost", "delivered", "repeated"][copies]] += 1
        return [
            chance.expovariate(1 / chance.choice([1, 1, 30])) * (chance.random() < self._lateness)
            for _ in range(copies)
        ]

    def _train(self, device: LightDevice, job: Train) -> tuple[bytes, int] | None:
        seconds = self._random.choice([0, 0, 0, 3, 30 * job.work])
        if self._wires.now < self._ready_at.setdefault((device, job), self._wires.now + seconds):
            return None
        if self._random.random() < 0.05:
            device.failed(job, "training failed")
            return None
        return tally.count(device, job)

    def _kill(self, line: str) -> None:
        if device := self._running.pop(line, None):
            self._wires.devices.remove(device)

    def _restart(self, line: str) -> None:
        self._kill(line)
        self._running[line] = self._wires.start_device(line, self._train)


def play(seeds: Iterable[int]) -> Counter[str]:
    """Raises at the first schedule that hangs, counts an update twice or loses a round. Returns what happened."""
    events: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as scratch:
        template, folder = Path(scratch, "template"), Path(scratch, "fed")
        with tally.found(template, ballast=16_000, rounds=ROUNDS, deadline=20, min_clients=2) as federation:
            lines = list(federation.invite([f"d{slot}" for slot in range(4)]).values())
        for seed in seeds:
            shutil.copytree(template, folder)
            with closing(Wires(folder)) as wires:
                schedule = Schedule(seed, wires, lines)
                try:
                    schedule.play()
                except AssertionError as error:
                    raise AssertionError(f"seed {seed}: {error}") from error
            events += schedule.events
            shutil.rmtree(folder)
    return events


if __name__ == "__main__":
    logging.disable()
    first, count = (int(text) for text in [*sys.argv[1:], *["0", "10000"][len(sys.argv) - 1 :]])
    began = time.monotonic()
    happened = play(range(first, first + count))
    print(f"{count} schedules from seed {first} passed in {time.monotonic() - began:.0f} s: {dict(happened)}")
