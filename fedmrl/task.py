"""The task spec: the one description of a job that readers, models, updates and ONNX files all obey."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fedmrl.errors import invalid

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 16, 512
MAX_CLASSES = 1000
MAX_COLUMNS = 4096
MAX_NAME_LENGTH = 100
MAX_SAMPLE_VALUES = MAX_IMAGE_SIDE * MAX_IMAGE_SIDE * 3


def tidy(name: str) -> str:
    """A class or column name without what the file system or a spreadsheet did to it: `3.0` is class `3`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", name).split()))


def name_key(name: str) -> str:
    """Two classes, or two columns, are the same if their keys are: `Walking_up.` is `walking up`."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace("_", " ").rstrip(".")


class Layout(BaseModel):
    """How files become samples."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["image", "series", "table"]
    shape: tuple[int, ...]
    """One sample, channels last: (height, width, channels), (steps, channels) or (columns,)."""
    flip: bool = False
    """Whether a mirrored image keeps its class."""
    columns: tuple[str, ...] = ()
    """The CSV columns that make up the last axis. The rest of the fields describe CSV files too."""
    label: str | None = None
    stride: int | None = None
    time: str | None = None
    group: str | None = None
    interval: float | None = Field(None, gt=0)
    """From one row of a stream to the next, in the unit of its time column. Dates count in seconds."""

    @model_validator(mode="after")
    def _shape_suits_kind(self) -> "Layout":
        if len(self.shape) != {"image": 3, "series": 2, "table": 1}[self.kind] or min(self.shape) < 1:
            raise ValueError(f"{self.shape} is not the shape of one {self.kind} sample")
        *sides, channels = self.shape
        if self.kind == "image" and not MIN_IMAGE_SIDE <= min(sides) <= max(sides) <= MAX_IMAGE_SIDE:
            raise ValueError(f"an image's sides must be {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} pixels")
        if self.kind == "image" and channels not in (1, 3):
            raise ValueError(f"an image has 1 or 3 channels, not {channels}")
        if channels > MAX_COLUMNS:
            raise ValueError(f"{channels:,} columns are over the limit of {MAX_COLUMNS:,}")
        if math.prod(self.shape) > MAX_SAMPLE_VALUES:
            raise ValueError(f"a sample of shape {self.shape} is over the limit of {MAX_SAMPLE_VALUES:,} values")
        if self.columns and len(self.columns) != channels:
            raise ValueError(f"{len(self.columns)} columns are named for {channels} channels")
        if self.stride is not None and self.stride < 1:
            raise ValueError("the stride must be at least 1")
        return self

    def in_words(self) -> str:
        size = " x ".join(map(str, self.shape))
        return {"image": f"images of {size}", "series": f"windows of {size}", "table": f"rows of {size}"}[self.kind]


class TaskSpec(Layout):
    version: Literal[1] = 1
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """A model sees (sample - mean) / std along the last axis. Images count from 0 to 255."""
    classes: tuple[str, ...]
    """Append-only: a class keeps its index for the life of a federation."""

    @field_validator("classes")
    @classmethod
    def _classes_are_distinct_names(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if not 1 <= len(classes) <= MAX_CLASSES:
            raise ValueError(f"there are {len(classes):,}, and the limit is 1 to {MAX_CLASSES:,}")
        seen = set()
        for name in map(tidy, classes):
            if not 0 < len(name) <= MAX_NAME_LENGTH or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
                raise ValueError(f"{name[:MAX_NAME_LENGTH]!r} is not 1 to {MAX_NAME_LENGTH} printable characters")
            if name_key(name) in seen:
                raise ValueError(f"{name!r} is there twice (letter case does not count)")
            seen.add(name_key(name))
        return tuple(map(tidy, classes))

    @model_validator(mode="after")
    def _normalisation_suits_shape(self) -> "TaskSpec":
        if not len(self.mean) == len(self.std) == self.shape[-1] or min(self.std) <= 0:
            raise ValueError(f"mean and std need {self.shape[-1]} values each, and std must be positive")
        return self

    @property
    def id(self) -> str:
        """Names the task. Appending classes does not change it, and nor does a later field that is None."""
        fixed = self.model_dump_json(exclude={"classes"}, exclude_none=True) + self.classes[0]
        return hashlib.sha256(fixed.encode()).hexdigest()[:16]

    def with_classes(self, names: Iterable[str]) -> "TaskSpec":
        """This task with `names` appended."""
        try:
            return TaskSpec(**{**self.model_dump(), "classes": (*self.classes, *names)})
        except ValidationError as error:
            raise invalid("cannot add the class", error) from None

    def extends(self, earlier: "TaskSpec") -> bool:
        """Whether this is `earlier`, with or without more classes."""
        return self.id == earlier.id and self.classes[: len(earlier.classes)] == earlier.classes
