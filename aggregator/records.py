"""What the aggregator tells its operator: the same records in `status --json`, the HTTP API and the dashboard."""

from enum import Enum

from pydantic import BaseModel, ConfigDict

from fedmrl.defences import Defences
from fedmrl.privacy import Spending
from fedmrl.task import TaskSpec


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class DeviceState(str, Enum):
    INVITED = "invited"
    EXPIRED = "expired"
    STARTING = "starting"
    IDLE = "idle"
    TRAINING = "training"
    UPLOADING = "uploading"
    DELIVERED = "delivered"
    FAILED = "failed"
    CLONED = "cloned"
    FINISHED = "finished"
    OFFLINE = "offline"
    REVOKED = "revoked"


class Device(Record):
    name: str
    state: DeviceState = DeviceState.OFFLINE
    last_seen: float | None = None
    """Seconds since 1970."""
    profile: dict[str, str | bool | int | float | None] = {}
    score: float | None = None
    """Percent correct on the device's validation data, at its last update."""
    samples: int = 0
    updates: int = 0
    work: float = 1.0
    """The share of a full round's training that it is given. Slow devices get less."""
    bytes_up: int = 0
    bytes_down: int = 0
    strikes: int = 0
    """One up for each update that was unlike the rest of its round, to at most five, and one down for each other."""
    stands_out: str | None = None
    """From three strikes until none is left, how: `oversized`, `reversed` or `contrary`."""
    error: str | None = None
    error_at: float | None = None
    exported: str | None = None
    """The SHA-256 of the final shared model on which it has built its ONNX file."""


class Round(Record):
    round: int
    closed_at: float
    seconds: float = 0
    selected: int = 0
    updates: int = 0
    samples: int | None = 0
    """Unknown after a secure sum."""
    accuracy: float | None = None
    """The mean validation score of the devices that delivered, right after their training."""
    loss: float | None = None
    bytes_up: int = 0
    bytes_down: int = 0


class OpenRound(Record):
    round: int
    attempt: int
    selected: int
    delivered: int
    quorum: int
    deadline_at: float
    waiting_for: list[str]


class Activity(Record):
    """What a running `serve` is doing."""

    doing: str
    broker_connected: bool = False
    current: OpenRound | None = None
    dropped: dict[str, int] = {}
    """Packets that changed nothing, by reason, since `serve` started."""


class Status(Activity):
    federation: str
    serving: bool
    paused: bool
    round: int
    """The number of finished rounds."""
    rounds: int
    earliest_round: int
    """The earliest that a rollback can reach."""
    accuracy: float | None
    bytes_up: int
    bytes_down: int
    broker: str
    recipe: str
    averaging: str
    defences: Defences
    privacy: Spending | None
    """Under `epsilon`, once `serve` has started."""
    task: TaskSpec
    states: dict[DeviceState, int]
