"""Clients that misbehave on purpose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedmrl import codec
from fedmrl.data.samples import Dataset
from fedmrl.seeds import generator


@dataclass(frozen=True)
class Fault:
    factor: float = 1
    """What it multiplies its update by."""
    flips_labels: bool = False
    """It trains on class K - 1 - y in place of y."""


FAULTS = {"scale": Fault(factor=1000), "sign-flip": Fault(factor=-1), "label-flip": Fault(flips_labels=True)}


def parse_faults(spec: str) -> tuple[str, float]:
    kind, _, share = (part.strip() for part in spec.lower().replace("_", "-").partition(":"))
    if kind not in FAULTS or not share.replace(".", "", 1).isdecimal() or not 0 < float(share) <= 1:
        raise ValueError(f"'{spec}' is not KIND:SHARE, with a share up to 1 and a kind among: {', '.join(FAULTS)}")
    return kind, float(share)


def assign_faults(spec: str | None, names: Sequence[str], seed: int) -> dict[str, str]:
    """The kind of fault of each faulty client. Any share makes at least one."""
    if not spec:
        return {}
    kind, share = parse_faults(spec)
    chosen = generator(seed, "faulty").permutation(len(names))[: max(1, round(share * len(names)))]
    return {names[position]: kind for position in sorted(chosen)}


def poisoned(data: Dataset, kind: str | None) -> Dataset:
    """The data that such a client trains on. It is still scored on true labels."""
    if not kind or not FAULTS[kind].flips_labels:
        return data
    return replace(data, train=replace(data.train, y=len(data.task.classes) - 1 - data.train.y))


def corrupt(payload: bytes, kind: str, bits: int) -> bytes:
    """The update that such a client sends."""
    if (factor := FAULTS[kind].factor) == 1:
        return payload
    change = codec.decode(payload)
    return codec.encode(change | {name: a * factor for name, a in change.items() if a.dtype.kind == "f"}, bits)
