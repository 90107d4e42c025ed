"""Light devices: the real agent and link, with a made-up update in place of training.

python -m benchmarks.fleet.crowd INVITATIONS_FILE
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np

from edge_client.agent import Agent
from edge_client.channel import link_for
from edge_client.identity import Identity
from edge_client.jobs import Export, Prepare, Train
from fedmrl import codec
from fedmrl.recipes import Recipe
from fedmrl.wire.invitation import Invitation
from fedmrl.wire.link import Reactor
from fedmrl.wire.messages import Receipt

PROFILE = {"machine": "aarch64", "cores": 4, "memory_gb": 4, "accelerator": "cpu"}
_MOST_WEIGHTS = 10**8

Trainer = Callable[["LightDevice", Train], tuple[bytes, int] | None]
"""Gives an update and its sample count, or None while it is still at work."""


def weights_of(snapshot: bytes) -> dict[str, np.ndarray]:
    return codec.decode(snapshot, _MOST_WEIGHTS)


@lru_cache(maxsize=1)
def _noise(shapes: str, bits: int) -> bytes:
    random = np.random.default_rng(0)
    change = {name: np.asarray(random.normal(0, 1e-4, shape), kind) for name, shape, kind in json.loads(shapes)}
    return codec.encode(change, bits)


@lru_cache(maxsize=1)
def _shapes(snapshot: bytes) -> str:
    return json.dumps([(name, array.shape, str(array.dtype)) for name, array in weights_of(snapshot).items()])


def noise(device: "LightDevice", job: Train) -> tuple[bytes, int]:
    """An update of the size that real training would send."""
    return _noise(_shapes(job.snapshot), device.recipe.upload_bits), 100


class LightDevice(Agent):
    recipe: Recipe

    def __init__(self, identity: Identity, now: float, train: Trainer = noise, receipt: Receipt | None = None) -> None:
        super().__init__(identity, PROFILE, now, receipt)
        self.identity, self.train = identity, train
        self.final: bytes | None = None

    @classmethod
    def invited_by(cls, line: str, train: Trainer = noise) -> "LightDevice":
        """Its key follows from the invitation, so that a restart needs no folder."""
        invitation = Invitation.from_line(line)
        return cls(Identity(invitation=invitation, private_key=invitation.secret), time.monotonic(), train)

    def tick(self, now: float) -> None:
        match self.job:
            case Prepare() as job:
                self.recipe = job.charter.defences.fit(job.charter.recipe)
                self.prepared(job)
            case Train() as job:
                if trained := self.train(self, job):
                    self.trained(job, *trained, loss=None, accuracy=None, seconds=0.0)
            case Export() as job:
                self.final = job.snapshot
                self.leave(exported=job)
        if not self.dismissed:
            super().tick(now)


def run(devices: list[LightDevice], stop: Callable[[], bool]) -> None:
    with closing(Reactor(*(link_for(device.identity, device) for device in devices))) as reactor:
        while not stop():
            reactor.turn()


if __name__ == "__main__":
    crowd = [LightDevice.invited_by(line) for line in Path(sys.argv[1]).read_text().split()]
    give_up = time.monotonic() + 1800
    run(crowd, lambda: all(device.dismissed for device in crowd) or time.monotonic() > give_up)
