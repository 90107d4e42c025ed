"""What a user can say about their data. Each field is also an option of every command that reads data."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from fedmrl.task import MAX_IMAGE_SIDE, MIN_IMAGE_SIDE

Source = Annotated[str, BeforeValidator(lambda data: str(data) if isinstance(data, Path) else data)]
"""A named set or a path, kept as text."""


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    image_size: int | None = Field(
        default=None,
        ge=MIN_IMAGE_SIDE,
        le=MAX_IMAGE_SIDE,
        description="Resize images to N x N. Without it photos become 64 x 64, and thumbnails 32 x 32.",
    )
    flip: bool | None = Field(default=None, description="Whether a mirrored image keeps its class.")
    label: str | None = Field(default=None, description="CSV: the column that holds the class.")
    window: int | None = Field(default=None, ge=2, description="CSV: cut a sensor stream into samples of N rows.")
    stride: int | None = Field(default=None, ge=1, description="CSV: rows between windows. Half a window by default.")
    time: str | None = Field(default=None, description="CSV: the time column. No window crosses a gap in it.")
    group: str | None = Field(default=None, description="CSV: the column that names a recording, held out whole.")
    ignore: tuple[str, ...] = Field(default=(), description="CSV: a column that is no input. May be repeated.")
