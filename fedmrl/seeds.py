"""All training randomness derives from the run's seed and a purpose, so no order of events can change it."""

import hashlib
import json

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed of its own for each purpose, such as `("train", "pi-1", 7)`."""
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
