"""What the protocol asks of a device's workshop. Two jobs are equal if doing one makes the other needless."""

from dataclasses import dataclass, field

from fedmrl.wire.charter import Charter


@dataclass(frozen=True)
class Prepare:
    """Read the data and build the private model, or take in a task that has gained classes."""

    sha256: str
    charter: Charter = field(compare=False)


@dataclass(frozen=True)
class Train:
    round: int
    base: str
    snapshot: bytes = field(compare=False, repr=False)
    rounds: int = field(compare=False)
    work: float = field(compare=False)


@dataclass(frozen=True)
class Export:
    """Build on the final shared model."""

    sha256: str
    snapshot: bytes = field(compare=False, repr=False)


Job = Prepare | Train | Export
