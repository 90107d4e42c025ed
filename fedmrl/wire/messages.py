"""What the two sides say to each other.

A device's `Report` and the aggregator's `Orders` each carry the sender's whole state, never a change to it. The next
heartbeat therefore repairs any lost message, and a repeated one means nothing new.
"""

from enum import Enum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fedmrl.secure.protocol import Step

AGGREGATOR = "aggregator"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
LARGEST_PAYLOAD = 256 * 2**20
MISSED_HEARTBEATS = 3.5
"""A side that is silent for this many heartbeats counts as gone."""


def printable(text: str) -> str:
    """A peer's text as one short line that cannot steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:300])


Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Token = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Text = Annotated[str, AfterValidator(printable)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Profile = Annotated[dict[Text, Text | bool | int | float | None], Field(max_length=16)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")


class Manifest(Message):
    """Names a payload that the receiver may fetch."""

    sha256: Hex32
    size: int = Field(gt=0, le=LARGEST_PAYLOAD)


class Turn(Message):
    """The step that a secure sum has reached. Its request is empty once the device's answer has come."""

    sum: Token
    step: Step
    request: bytes

    @property
    def id(self) -> str:
        return f"{self.sum}{self.step:x}"


class Receipt(Message):
    """How many models the aggregator has published under its privacy budget, sealed by itself."""

    published: Count
    seal: Hex32


class Assignment(Message):
    round: Count
    attempt: Count
    base: Manifest
    work: float = Field(gt=0, le=1)
    turn: Turn | None = None


class Answer(Message):
    round: Count
    base: Hex32

    def answers(self, assignment: Assignment) -> bool:
        return (self.round, self.base) == (assignment.round, assignment.base.sha256)


class Offer(Answer):
    """An update that is ready to be fetched. It holds for every attempt at its round.

    In a secure sum it is the answer to one turn, and says nothing else.
    """

    update: Manifest
    turn: Token | None = None
    samples: int = 0
    loss: Annotated[float, Field(ge=-1e30, le=1e30)] | None = None
    accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    seconds: float = Field(0, ge=0)

    def answers(self, assignment: Assignment) -> bool:
        return super().answers(assignment) and self.turn == (assignment.turn and assignment.turn.id)


class Failure(Answer):
    attempt: Count

    def answers(self, assignment: Assignment) -> bool:
        return super().answers(assignment) and self.attempt == assignment.attempt


class Hello(Message):
    """Asks for a session, and the first time also registers `key`."""

    kind: Literal["hello"] = "hello"
    key: Hex32
    proof: Hex32
    exchange: Hex32
    """Its half of an X25519 exchange. The welcome has the other."""
    process: Token
    """New with each start. A restarted device never returns to an earlier one; a cloned device does."""


class Welcome(Message):
    kind: Literal["welcome"] = "welcome"
    session: Token
    exchange: Hex32
    clock: float


class Reason(str, Enum):
    SESSION = "session"
    CLONED = "cloned"
    USED = "used"
    EXPIRED = "expired"
    REPLACED = "replaced"
    REVOKED = "revoked"


class Refusal(Message):
    kind: Literal["refusal"] = "refusal"
    reason: Reason
    key: Hex32 | None = None
    """Whose hello is refused. Without it, a stranger could have a refusal signed for another device's nonce."""


class Report(Message):
    kind: Literal["report"] = "report"
    profile: Profile
    ready: bool
    offer: Offer | None = None
    failure: Failure | None = None
    error: Text | None = None
    exported: Hex32 | None = None
    leaving: bool = False
    receipt: Receipt | None = None
    """The highest that it was ever given."""


class Orders(Message):
    kind: Literal["orders"] = "orders"
    heartbeat: float = Field(gt=0)
    charter: Manifest
    finished: Count
    rounds: Count
    assignment: Assignment | None = None
    final: Manifest | None = None
    rejection: Text | None = None
    """Why the device's update for this round was not used."""
    dismissed: bool = False
    """The aggregator has heard that the device is leaving."""
    receipt: Receipt | None = None


class Want(Message):
    kind: Literal["want"] = "want"
    sha256: Hex32
    indices: tuple[Count, ...] = Field(max_length=16)


class Chunk(Message):
    kind: Literal["chunk"] = "chunk"
    sha256: Hex32
    index: Count


Body = Hello | Welcome | Refusal | Report | Orders | Want | Chunk
