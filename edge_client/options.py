"""What a device's owner can choose. A device remembers these, so a restart needs none of them again."""

from pydantic import BaseModel, ConfigDict, Field

from fedmrl.data.options import ReadOptions, Source


class DeviceOptions(BaseModel):
    """Only the fields that were set replace what the folder remembers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: Source | None = None
    reading: ReadOptions = ReadOptions()
    model: str | None = None
    """A zoo name or `FILE.py:FACTORY`. Without one, the device sizes its own."""
    round_seconds: float = Field(default=20, gt=0)
    """Sizing picks no model whose round takes longer."""
    variant: str = "auto"
    latency_ms: float | None = Field(default=None, gt=0)
    alone: bool = False
    """At the end, also train the private model with no federation, to report the gain."""

    device: str = "auto"
    precision: str = "auto"
    threads: int | None = Field(default=None, ge=1)
    memory_mb: int | None = Field(default=None, ge=1)
    max_temperature: float = Field(default=80, ge=30)
    min_battery: float = Field(default=20, ge=0, le=100)
