"""A shared model that counts instead of learning, so that each round shows exactly which updates went into it."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

import aggregator
from benchmarks.fleet.crowd import LightDevice, weights_of
from edge_client.jobs import Train
from fedmrl import codec
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec

TASK = TaskSpec(kind="table", shape=(1,), mean=(0.0,), std=(1.0,), classes=("no", "yes"))
SLOTS = 32


def found(folder: Path, *, ballast: int = 20_000, **settings: Any) -> aggregator.Federation:
    """A federation for devices named d0, d1 and so on. `ballast` weights make its payloads span several chunks."""
    shapes = {"share": SLOTS, "stamp": 2, "ballast": ballast, "header.bias": len(TASK.classes)}
    model = SharedModel({name: np.zeros(size, np.float32) for name, size in shapes.items()})
    return aggregator.init(folder, TASK, model=model, recipe="paper", **settings)


def samples_of(slot: int) -> int:
    return 10 + 7 * slot


def _stamp(number: int, base: dict[str, np.ndarray]) -> np.ndarray:
    return np.array([number, hashlib.sha256(base["share"].tobytes()).digest()[0]], np.float32)


def count(device: LightDevice, job: Train) -> tuple[bytes, int]:
    """Adds one to the device's own slot, and stamps the update with its round and base."""
    base, slot = weights_of(job.snapshot), int(device.name[1:])
    change = {name: np.zeros_like(array) for name, array in base.items()}
    change["share"][slot], change["stamp"] = 1, _stamp(job.round, base) - base["stamp"]
    return codec.encode(change, 32), samples_of(slot)


def audit(federation: aggregator.Federation) -> list[list[str]]:
    """Who contributed to each round. Fails if an update counted twice, or was made for another round or base."""
    contributors = []
    before = SharedModel.from_bytes(federation.store.model(0)).weights
    for number, record in enumerate(federation.history(), 1):
        after = SharedModel.from_bytes(federation.store.model(number)).weights
        shares = after["share"] - before["share"]
        slots = np.flatnonzero(shares)
        samples = np.array([samples_of(slot) for slot in slots])
        assert (record.round, record.updates, record.samples) == (number, len(slots), samples.sum())
        np.testing.assert_allclose(shares[slots], samples / samples.sum(), atol=1e-4)
        np.testing.assert_allclose(after["stamp"], _stamp(number, before), atol=1e-2)
        contributors.append([f"d{slot}" for slot in slots])
        before = after
    return contributors
