"""What a device holds its aggregator to, across restarts of either."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fedmrl.defences import Defences
from fedmrl.errors import InputError, invalid
from fedmrl.files import write_atomic
from fedmrl.wire.messages import Message, Receipt

_FILE = "terms.json"


class Terms(Message):
    format: Literal[1] = 1
    defences: Defences | None = None
    """Those that it joined under."""
    receipt: Receipt | None = None

    @classmethod
    def of(cls, folder: Path) -> "Terms":
        file = folder / _FILE
        try:
            return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()
        except ValidationError as error:
            raise invalid(f"{file} is damaged or from a later fedmrl", error) from None

    def under(self, defences: Defences, folder: Path) -> "Terms":
        """Refuses defences other than those that the device joined under, unless it joined under none."""
        if self.defences not in (None, Defences(), defences):
            raise InputError(
                f"{folder}: joined under other settings of epsilon or secure than the aggregator now has, and sends "
                f"nothing. To accept the new ones, delete {folder / _FILE}."
            )
        return self.updated(folder, defences=defences)

    def updated(self, folder: Path, **changes: object) -> "Terms":
        if (terms := self.model_copy(update=changes)) != self:
            write_atomic(folder / _FILE, terms.model_dump_json(indent=2))
        return terms
