"""The task spec: the one description of a job that readers, models, updates and ONNX files all obey."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class TaskSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    kind: Literal["image", "series", "table"]
    shape: tuple[int, ...]
    """One sample, channels last: (height, width, channels), (steps, channels) or (columns,)."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """A model sees (sample - mean) / std along the last axis. Images count from 0 to 255."""
    flip: bool = False
    """Whether a mirrored image keeps its class."""
    classes: tuple[str, ...]
    """Append-only: a class keeps its index for the life of a federation."""
