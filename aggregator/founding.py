"""`init`: makes a FED folder, with its keys, its settings and the first shared model."""

import secrets
from pathlib import Path
from typing import Any

from aggregator.federation import SETTINGS, UNFINISHED, Federation
from aggregator.keys import BROKER_FILES, Keys
from aggregator.mosquitto import write_configuration
from aggregator.settings import Settings
from aggregator.store import DATABASE, Store
from fedmrl.errors import InputError
from fedmrl.files import hold_folder, make_folder, write_atomic
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from fedmrl.wire.charter import Charter


def init(folder: Path | str, task: TaskSpec, *, model: SharedModel | None = None, **settings: Any) -> Federation:
    """`settings` are keys of federation.toml. On an existing federation this only checks that they agree with it."""
    folder, given = Path(folder), {key: value for key, value in settings.items() if value is not None}
    chosen = Settings.checked(given, "options")
    if (folder / DATABASE).exists() and not (folder / UNFINISHED).exists():
        return _same_as_asked(Federation(folder), task, {key: getattr(chosen, key) for key in given})
    if folder.exists() and not (folder / UNFINISHED).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: already holds something else. Name a new or an empty folder.")
    for file in {chosen.broker_ca, chosen.broker_certificate} - {"", "federation", "system"}:
        if not (folder / file).is_file():
            raise InputError(f"{folder / file}: no such file. The broker's CA and certificate are PEM files.")
    if chosen.address.host.endswith(".amazonaws.com"):
        limits = {"broker_messages_per_second": 100, "broker_bytes_per_second": 512 * 1024}
        chosen = Settings.checked(limits | given, "options")
    charter = Charter(task=task, recipe=chosen.training_recipe(), seed=chosen.seed, defences=chosen.defences)
    if model is None:
        from fedmrl.learner import first_shared_model  # Loads torch, which nothing else in this package needs.

        model = first_shared_model(task, charter.recipe, charter.seed)
    make_folder(folder, secret=True)
    write_atomic(folder / UNFINISHED, "")
    with hold_folder(folder):
        _fill(folder, chosen, charter, model)
        (folder / UNFINISHED).unlink()
    return Federation(folder)


def _fill(folder: Path, settings: Settings, charter: Charter, model: SharedModel) -> None:
    federation = secrets.token_hex(8)
    write_atomic(folder / SETTINGS, settings.to_toml(), secret=True)
    Keys(folder).create(federation)
    write_configuration(folder / BROKER_FILES, federation, settings.address)
    for leftover in folder.glob(f"{DATABASE}*"):
        leftover.unlink()
    Store.create(folder, federation, charter, model.to_bytes()).close()


def _same_as_asked(federation: Federation, task: TaskSpec, asked: dict[str, Any]) -> Federation:
    has = federation.status().task
    found = federation.settings.model_dump()
    if not has.extends(task):
        found, asked = found | has.model_dump(), asked | task.model_dump()
    if differing := [key for key, value in asked.items() if found[key] != value]:
        federation.store.close()
        differences = [
            key if "password" in key else f"{key} is {found[key]!r}, not {asked[key]!r}" for key in differing
        ]
        raise InputError(f"{federation.folder}: is already a federation, whose {'; '.join(differences)}.")
    return federation
