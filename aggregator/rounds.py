"""When rounds open and close, as a pure state machine: events and the time go in, actions come out.

A round has one base model and one or more attempts. An attempt that cannot close the round is followed by a fresh
selection, and the updates already delivered keep counting. So no set of dead or stuck devices can hold a round open
while enough others are online.

A secure sum follows up on an attempt with its further steps. Under differential privacy there is one attempt, which
closes the round however few deliver: waiting for enough devices would make one device's absence show.
"""

import math
import os
from dataclasses import dataclass, field

from fedmrl.defences import Defences
from fedmrl.privacy import Entropy, sample
from fedmrl.secure import MOST_MEMBERS
from fedmrl.seeds import derive
from fedmrl.selection import select

RETRY_SECONDS = 30.0
LEAST_WORK = 1 / 64
_AIM = 0.6
"""The share of the deadline that a slow device's round is sized to take."""


@dataclass(frozen=True)
class Plan:
    rounds: int
    min_clients: int
    participation: float
    deadline: float
    quorum: float
    gathering: float
    """How long the first round after a start or an outage waits for invited devices that are not yet online."""
    seed: int
    paused: bool = False
    defences: Defences = field(default_factory=Defences)
    budget_ends_it: bool = False


@dataclass(frozen=True)
class Tell:
    """These devices' orders have changed."""

    names: frozenset[str]


@dataclass(frozen=True)
class Close:
    """Fold these devices' updates into the model, then call `move_to`. Or `follow_up`, or `abandon`."""

    names: list[str]


@dataclass
class Attempt:
    number: int
    began: float
    selected: frozenset[str]
    quorum: int
    awaited: set[str]
    failed: set[str] = field(default_factory=set)
    follows: int = 0
    """For a follow-up, how many devices the attempt involved at first."""
    abandoned: str | None = None


class Coordinator:
    def __init__(self, plan: Plan, finished: int, entropy: Entropy = os.urandom) -> None:
        self.plan, self.finished, self._entropy = plan, finished, entropy
        self.attempt: Attempt | None = None
        self.opened_at = 0.0
        self.delivered: set[str] = set()
        self.online: set[str] = set()
        self.work: dict[str, float] = {}
        self.members: set[str] = set()
        self._gathered_at: float | None = None

    @property
    def done(self) -> bool:
        return self.finished >= self.plan.rounds

    @property
    def involved(self) -> int:
        """How many devices the open round has selected, or has an update from."""
        return (self.attempt.follows or len(self.delivered | self.attempt.selected)) if self.attempt else 0

    def set_members(self, names: set[str]) -> None:
        """Whoever is no longer a member leaves at once, with any update that is not folded in yet."""
        for name in self.members - names:
            self.leave(name)
            self.delivered.discard(name)
        self.members = names

    def gather(self) -> None:
        """The broker is back, and devices will return one by one. The next round is not just for the first few."""
        self._gathered_at = None

    def arrive(self, name: str) -> None:
        self.online.add(name)
        if self.wants(name) and self.attempt:
            self.attempt.awaited.add(name)

    def fall_silent(self, name: str) -> None:
        """It is selected no more, but an open round waits until the deadline: its link may come back."""
        self.online.discard(name)

    def leave(self, name: str) -> None:
        self.online.discard(name)
        if self.attempt:
            self.attempt.awaited.discard(name)

    def wants(self, name: str) -> bool:
        """Whether an update from this device would count now."""
        asked = self.attempt is not None and name in self.attempt.selected and name not in self.attempt.failed
        return asked and name in self.members and name not in self.delivered

    def deliver(self, name: str, now: float) -> None:
        if self.attempt and self.wants(name):
            self.attempt.awaited.discard(name)
            self.delivered.add(name)
            if self.attempt.number == 1 and not self.attempt.follows:
                taken = (now - self.attempt.began) / self.plan.deadline
                self._scale_work(name, _AIM / max(taken, _AIM / 2))

    def fail(self, name: str) -> None:
        if self.attempt and self.wants(name):
            self.attempt.awaited.discard(name)
            self.attempt.failed.add(name)

    def move_to(self, finished: int) -> Tell:
        """A round has closed, or the operator has rolled back. Updates that come later are too late."""
        abandoned = frozenset(self.attempt.awaited if self.attempt else ())
        self.finished, self.attempt, self.delivered = finished, None, set()
        return Tell(abandoned)

    def follow_up(self, names: list[str], quorum: int, now: float) -> Tell:
        """Ask these devices for one more answer. The round closes again when they have given it, or cannot."""
        assert self.attempt
        chosen = frozenset(names)
        self.attempt = Attempt(self.attempt.number, now, chosen, quorum, set(names), follows=self.involved)
        self.delivered = set()
        return Tell(chosen)

    def abandon(self, reason: str, now: float) -> None:
        """All that was delivered is void. After a rest, the round is tried again."""
        assert self.attempt
        self.attempt = Attempt(self.attempt.number, now, frozenset(), self.attempt.quorum, set(), abandoned=reason)
        self.delivered = set()

    def step(self, now: float) -> Tell | Close | None:
        if (attempt := self.attempt) is None:
            return self._select(now) if self._may_open(now) else None
        waited = now - attempt.began
        if attempt.follows:
            enough = len(self.delivered) >= attempt.quorum and attempt.awaited.isdisjoint(self.online)
            over = enough or not attempt.awaited or waited >= self.plan.deadline
            return Close(sorted(self.delivered)) if over else None
        if attempt.awaited and waited < self.plan.deadline:
            return None
        for name in attempt.awaited & self.online:
            self._scale_work(name, 0.5)
        everyone_answered = not attempt.awaited and attempt.selected & self.members <= self.delivered | attempt.failed
        attempt.awaited.clear()
        rested = waited >= min(self.plan.deadline, RETRY_SECONDS)
        if self.plan.defences.epsilon:  # The rest leaves the operator time to pause a fleet in which all fail.
            return Close(sorted(self.delivered)) if self.delivered or not attempt.failed or rested else None
        if len(self.delivered) >= (self.plan.defences.minimum if everyone_answered else attempt.quorum):
            return Close(sorted(self.delivered))
        if rested and not self.plan.paused and len(self.online | self.delivered) >= self._needed():
            return self._select(now)
        return None

    def doing(self) -> str:
        """What happens next, or what it waits for."""
        number, attempt = self.finished + 1, self.attempt
        if self.done:
            spent = ", and the privacy budget is used up" if self.plan.budget_ends_it else ""
            return f"all {self.finished} rounds are finished{spent}; handing out the final model"
        if attempt and attempt.awaited:
            return f"round {number}{' is summing, and' if attempt.follows else ''} waits for {_some(attempt.awaited)}"
        if self.plan.paused:
            return "paused"
        if (present := len(self.online | self.delivered)) < self._needed():
            return f"round {number} needs {self._needed()} devices online and has {present}"
        if attempt and attempt.abandoned:
            return f"round {number} abandoned its secure sum ({attempt.abandoned}); will retry"
        if attempt:
            failures = f" ({_some(attempt.failed)} failed)" if attempt.failed else ""
            return f"round {number} has {len(self.delivered)} of {attempt.quorum} needed updates{failures}; will retry"
        return f"round {number} gives {_some(self.members - self.online)} a moment to connect"

    def _needed(self) -> int:
        """How many must be online. A private round spends budget whoever is there, so it asks for its quorum first."""
        private = self._quorum_of(len(self.members)) if self.plan.defences.epsilon else 0
        return max(self.plan.min_clients, self.plan.defences.minimum, private)

    def _quorum_of(self, devices: int) -> int:
        return max(self.plan.defences.minimum, math.ceil(self.plan.quorum * devices - 1e-9))

    def _may_open(self, now: float) -> bool:
        if self.done or self.plan.paused or len(self.online) < self._needed():
            return False
        if self._gathered_at is None:
            self._gathered_at = now + self.plan.gathering
        if len(self.online) == len(self.members):
            self._gathered_at = now
        return now >= self._gathered_at

    def _select(self, now: float) -> Tell:
        earlier = self.attempt
        number = earlier.number + 1 if earlier else 1
        chosen = frozenset(self._choose(number))
        if not earlier:
            self.opened_at = now
        quorum = 0 if self.plan.defences.epsilon else self._quorum_of(len(chosen))
        # A slow device from the last attempt may still deliver, though nobody waits for it.
        stragglers = earlier.selected - earlier.failed if earlier else frozenset()
        self.attempt = Attempt(number, now, chosen | (stragglers & self.online), quorum, set(chosen - self.delivered))
        return Tell(chosen)

    def _choose(self, attempt: int) -> list[str]:
        plan, present = self.plan, self.online | self.delivered
        if plan.defences.epsilon:
            return sample(present, plan.participation, self._entropy)
        share = min(plan.participation, MOST_MEMBERS / len(present)) if plan.defences.secure else plan.participation
        seed = derive(plan.seed, "attempt", attempt) if attempt > 1 else plan.seed
        return select(present, share, seed, self.finished + 1, plan.defences.minimum)

    def _scale_work(self, name: str, factor: float) -> None:
        self.work[name] = min(1.0, max(LEAST_WORK, self.work.get(name, 1.0) * factor))


def _some(names: set[str]) -> str:
    shown = sorted(names)[:5]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")
