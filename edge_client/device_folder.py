"""The local side of a DEVICE folder: its settings, and whether a new command agrees with them."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from edge_client.footprint import Footprint
from edge_client.options import DeviceOptions
from fedmrl.data.sources import locate, reader_for
from fedmrl.errors import InputError, invalid
from fedmrl.files import write_atomic
from fedmrl.models.catalog import resolve_model
from fedmrl.recipes import VARIANTS, Recipe
from fedmrl.task import TaskSpec

SETTINGS_FILE, LEARNER_FILE, RESULT_FILE = "device.json", "learner.safetensors", "result.json"
DATA_FOLDER = "sample-store"


class Settings(BaseModel):
    format: Literal[1] = 1
    name: str
    task: TaskSpec
    recipe: Recipe
    seed: int
    options: DeviceOptions
    model: str
    reason: str
    """Why this model."""
    footprint: Footprint

    def save(self, folder: Path) -> None:
        write_atomic(folder / SETTINGS_FILE, self.model_dump_json(indent=2) + "\n")


def load_settings(folder: Path) -> Settings | None:
    """None until the device has joined and sized its model."""
    path = folder / SETTINGS_FILE
    try:
        return Settings(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        raise invalid(f"{path} is damaged or from a later fedmrl", error) from None
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Restore it from a backup.") from None


def trained_settings(folder: Path) -> Settings:
    settings = load_settings(folder)
    if not settings or not (folder / LEARNER_FILE).exists():
        raise InputError(f"{folder}: no device has trained in this folder yet. Run `fedmrl client` on it first.")
    return settings


def resolve_options(folder: Path, given: DeviceOptions) -> DeviceOptions:
    """What the folder remembers with `given` laid over it. Refuses all that is wrong without a look at the task."""
    settings = load_settings(folder)
    stored = settings.options if settings else DeviceOptions()
    changes = {name: value for name in given.model_fields_set if (value := getattr(given, name)) is not None}
    changes["reading"] = stored.reading.model_copy(update=given.reading.model_dump(exclude_defaults=True))
    if given.data:
        changes["data"] = locate(given.data)
    if given.model:
        changes["model"] = resolve_model(given.model, None)
    options = stored.model_copy(update=changes)

    if options.data is None:
        raise InputError("Say with --data where this device's data is.")
    reader_for(given.data or options.data)
    if options.variant.lower() not in ("auto", "single", *VARIANTS):
        raise InputError(f"{options.variant!r} is not a variant. Choose from auto, {', '.join(VARIANTS)}.")
    if settings and (folder / LEARNER_FILE).exists():
        if options.model not in (None, settings.model):
            raise InputError(
                f"{folder}: has trained the model {settings.model}, not {options.model}. "
                "Leave --model out, or join again in a new folder."
            )
        if options.data != stored.data and _exists(str(stored.data)):
            raise InputError(
                f"{folder}: trains on {stored.data}, not {options.data}. Leave --data out, and add new samples there. "
                "Data that has moved is accepted once the old place is gone."
            )
    return options


def _exists(source: str) -> bool:
    """A located source is an absolute path, or else a named set."""
    return Path(source).exists() or not Path(source).is_absolute()
