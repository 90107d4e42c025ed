"""What reading may take of a device."""

import math
from dataclasses import dataclass
from pathlib import Path

from fedmrl.errors import InputError


@dataclass(frozen=True)
class Budget:
    threads: int | None = None
    memory: float = math.inf
    """In bytes."""

    def require(self, memory: float, path: Path | str) -> None:
        """Called before the memory is taken: Linux kills a process that overruns, and raises nothing."""
        if memory > self.memory:
            raise InputError(
                f"{path}: reading it takes more than the {max(0, self.memory) / 1e6:.0f} MB that can be spared. "
                "Give this device less data, free some memory or raise --memory-mb."
            )


UNLIMITED = Budget()
