"""The work that every system does: the same clients, models, selections, batches and augmentation."""

import math
from dataclasses import dataclass
from functools import cache

from fedmrl.recipes import recipe_for
from fedmrl.selection import select
from simulator import Settings
from simulator.clients import Client, make_clients

PARTICIPATION = 0.1
TRAINING_SAMPLES = 40_000
SEED = 0


@dataclass(frozen=True)
class Work:
    data: str = "cifar100"
    clients: int = 100
    partition: str = "classes:10"
    batch_size: int = 64
    epochs: int = 1
    samples: int = 60_000
    """About how many are trained on while the clock runs."""
    device: str = "cpu"

    @property
    def rounds(self) -> int:
        """The first round loads libraries and starts workers, and no system is timed on it."""
        return 1 + math.ceil(self.samples / (TRAINING_SAMPLES * PARTICIPATION * self.epochs))

    def settings(self, precision: str = "auto") -> Settings:
        return Settings(
            data=self.data,
            recipe=recipe_for("paper", batch_size=self.batch_size, epochs=self.epochs),
            clients=self.clients,
            participation=PARTICIPATION,
            partition=self.partition,
            rounds=self.rounds,
            precision=precision,
            seed=SEED,
        )

    def selected(self, round: int) -> list[str]:
        eligible = [name for name, client in population(self).items() if len(client.data.train)]
        return select(eligible, PARTICIPATION, SEED, round)


@cache
def population(work: Work) -> dict[str, Client]:
    return make_clients(work.settings())[0]


@dataclass(frozen=True)
class Timing:
    samples: int
    seconds: float
    loss: float
    """In the last round. It shows that the systems learn alike."""

    @property
    def speed(self) -> float:
        return self.samples / self.seconds

    @classmethod
    def of(cls, rounds: list["Timing"]) -> "Timing":
        return cls.pooled(rounds[1:])

    @classmethod
    def pooled(cls, timed: list["Timing"]) -> "Timing":
        return cls(sum(each.samples for each in timed), sum(each.seconds for each in timed), timed[-1].loss)
