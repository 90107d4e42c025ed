"""Clients that misbehave on purpose."""

from collections.abc import Callable, Sequence

from fedmrl import codec
from fedmrl.seeds import generator
from fedmrl.tensors import Weights


def _scale(change: Weights) -> Weights:
    return {name: array * 1000 if array.dtype.kind == "f" else array for name, array in change.items()}


FAULTS: dict[str, Callable[[Weights], Weights]] = {"scale": _scale}


def parse_faults(spec: str) -> tuple[str, float]:
    kind, _, share = spec.lower().partition(":")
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


def corrupt(payload: bytes, kind: str, bits: int) -> bytes:
    return codec.encode(FAULTS[kind](codec.decode(payload)), bits)
