"""A FED folder, and all that its operator can do to it. Each method works whether or not `serve` is running."""

import logging
import re
import secrets
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from aggregator.keys import BROKER_FILES, KEYS, Keys
from aggregator.records import Activity, Device, Round, Status
from aggregator.settings import Settings, change_settings, read_settings
from aggregator.store import DATABASE, Member, Store
from fedmrl.errors import InputError
from fedmrl.files import make_folder
from fedmrl.privacy import plan_budget
from fedmrl.wire.access import BrokerAccess, Login
from fedmrl.wire.envelope import public_key
from fedmrl.wire.invitation import Invitation
from fedmrl.wire.messages import AGGREGATOR, NAME_PATTERN

log = logging.getLogger(__name__)

SETTINGS = "federation.toml"
UNFINISHED = ".unfinished"
MOST_DEVICES = 10_000


class _Announcement(Activity):
    pid: int
    started: float

    def still_true(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class Federation:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / DATABASE).is_file() or (self.folder / UNFINISHED).exists():
            raise InputError(f"{self.folder}: is not a federation's folder. Make one with `fedmrl init`.")
        self._settings_file = self.folder / SETTINGS
        self._settings, self._settings_seen = read_settings(self._settings_file), self._settings_stamp()
        self.store, self.keys = Store.open(self.folder), Keys(self.folder)
        self.id = self.store.head().id
        self._agreeing(self._settings, str(self._settings_file))

    def __enter__(self) -> "Federation":
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @property
    def settings(self) -> Settings:
        """The file as it is now. An edit that breaks it is named, and the last good settings stay."""
        if self._settings_seen != (stamp := self._settings_stamp()):
            self._settings_seen = stamp
            try:
                self._settings = self._agreeing(read_settings(self._settings_file), str(self._settings_file))
            except InputError as error:
                log.warning("%s The earlier settings stay in force.", error)
        return self._settings

    def settings_with(self, changes: dict[str, Any]) -> Settings:
        """What `change` would make of the settings. A change to None is no change."""
        given = {key: value for key, value in changes.items() if value is not None}
        settings = self._agreeing(Settings.checked(self.settings.model_dump() | given, "options"), "options")
        if "rounds" in given and settings.rounds < (finished := self.store.head().finished):
            raise InputError(
                f"{self.folder}: {finished} rounds are finished, so it cannot end after {settings.rounds}. "
                "Use `fedmrl rollback` to undo rounds."
            )
        return settings

    def change(self, **changes: Any) -> None:
        """Write settings to federation.toml."""
        with self.store.transaction():
            self._write_settings(changes)

    def extend(self, rounds: int) -> None:
        """Plan this many more rounds."""
        with self.store.transaction():
            head = self.store.head()
            planned = max(self.settings.rounds, head.finished) + rounds
            if head.sealed and (last := head.last_round(planned)) < planned:
                raise InputError(f"The privacy budget is used up after round {last}, so there can be no more rounds.")
            self._write_settings({"rounds": planned})

    def adopt_settings(self) -> Settings:
        """The settings to serve by. Until a device has joined, the charter and the privacy budget follow them."""
        settings = self.settings
        if not self.store.head().sealed:
            defences = settings.defences
            budget = plan_budget(defences, settings.participation, settings.rounds) if defences.epsilon else None
            with self.store.transaction():
                head = self.store.head()
                if (head.charter.defences, head.budget) != (defences, budget):
                    self.store.set_charter(head.charter.model_copy(update={"defences": defences}))
                    self.store.set_budget(budget)
        return self._agreeing(settings, str(self._settings_file))

    def pause(self) -> None:
        """The open round may finish, and no new one opens."""
        self.store.set_paused(True)

    def resume(self) -> None:
        self.store.set_paused(False)

    def roll_back(self, number: int) -> None:
        """Make the shared model that of round `number` again, and pause, so that the cause can be dealt with first."""
        with self.store.transaction():
            earliest, finished = self.store.earliest_round(), self.store.head().finished
            if not earliest <= number <= finished:
                raise InputError(
                    f"Cannot roll back to round {number}: the models kept are of {earliest} to {finished}."
                )
            self.store.model(number)
            self.store.roll_back(number)
            self.store.set_paused(True)

    def add_classes(self, names: Sequence[str]) -> None:
        """All that was learnt is kept. The open round starts again, with the larger model."""
        with self.store.transaction():
            charter = self.store.head().charter
            self.store.set_charter(charter.model_copy(update={"task": charter.task.with_classes(names)}))

    def invite(self, names: Sequence[str], *, replace: bool = False, login: Login | None = None) -> dict[str, str]:
        """One line for each device, all or none. `login` is for a broker that issues its own credentials."""
        self._check_invitable(names, replace)
        settings, authority = self.settings, self.keys.authority()
        if settings.own_authority and login and login.certificate:
            raise InputError("This federation issues its devices' certificates itself. Leave out the certificate.")
        access, key = self.keys.access(settings, login or Login()), public_key(self.keys.signing_key())
        expires = time.time() + settings.invitation_days * 86400
        members, lines = [], {}
        for name in names:
            certified = authority.certify_client(name) if settings.own_authority else None
            member = Member(name, secrets.token_hex(32), certified.serial if certified else None, expires)
            members.append(member)
            broker = _with_certificate(access, certified.private_pem()) if certified else access
            invitation = Invitation(
                federation=self.id, name=name, aggregator_key=key, secret=member.secret, broker=broker
            )
            lines[name] = invitation.to_line()
        with self.store.transaction():
            self._check_invitable(names, replace)
            for member in members:
                self.store.put_member(member)
            self.keys.list_revoked(self.store.retired_serials())
        return lines

    def revoke(self, name: str) -> None:
        """Nothing more from this device counts, not even an update that it has delivered for the open round."""
        with self.store.transaction():
            if name not in self.store.members():
                raise InputError(f"{name[:80]!r} is not a device of this federation. `fedmrl status` lists them.")
            self.store.revoke(name)
            self.keys.list_revoked(self.store.retired_serials())

    def status(self) -> Status:
        announced = self._announced()
        head, rounds, settings = self.store.head(), self.store.rounds(last=1), self.settings
        census = self.store.census(serving=announced is not None)
        population = sum(count for state, count, _, _ in census if state not in ("revoked", "expired"))
        return Status(
            **(announced or Activity(doing="not being served")).model_dump(include=set(Activity.model_fields)),
            federation=self.id,
            serving=announced is not None,
            paused=head.paused,
            round=head.finished,
            rounds=head.last_round(settings.rounds) if head.sealed else settings.rounds,
            earliest_round=self.store.earliest_round(),
            accuracy=rounds[0].accuracy if rounds else None,
            bytes_up=sum(up for _, _, up, _ in census),
            bytes_down=sum(down for _, _, _, down in census),
            broker=settings.address.url,
            recipe=head.charter.recipe.name,
            averaging=settings.averaged(head.charter.recipe).averaging,
            defences=settings.defences,
            privacy=head.budget and head.budget.spending(head.finished + head.undone, population),
            task=head.charter.task,
            states={state: count for state, count, _, _ in census},
        )

    def devices(self) -> list[Device]:
        return self.store.devices(serving=self._announced() is not None)

    def history(self, last: int = -1) -> list[Round]:
        return self.store.rounds(last)

    def back_up(self, target: Path) -> None:
        """Copy the federation as of one instant. To restore it, serve the copy."""
        if target.exists() or target.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(f"{target}: is already there, or inside the federation. Name a new folder outside it.")
        make_folder(target, secret=True)
        try:
            (target / UNFINISHED).touch()
            self.store.copy_to(target)
            shutil.copy(self._settings_file, target)
            for name in (KEYS, BROKER_FILES):
                shutil.copytree(self.folder / name, target / name)
            (target / UNFINISHED).unlink()
        except OSError as error:
            raise InputError(f"{target}: the backup could not be written ({error.strerror or error}).") from error

    def announce(self, activity: Activity) -> None:
        """Say that this process serves the federation, and what it is doing."""
        me = psutil.Process()
        self.store.set_activity(_Announcement(**dict(activity), pid=me.pid, started=me.create_time()).model_dump_json())

    def _agreeing(self, settings: Settings, where: str) -> Settings:
        """The settings, unless they contradict what `init` has fixed or what devices have joined under."""
        head = self.store.head()
        recipe = head.charter.recipe
        fixed: dict[str, Any] = {"recipe": recipe.name, "seed": head.charter.seed}
        fixed |= {key: getattr(recipe, key) for key in ("epochs", "batch_size", "lr") if getattr(settings, key)}
        promised = head.charter.defences.model_dump() | ({"participation": head.budget.rate} if head.budget else {})
        for key, value in (fixed | (promised if head.sealed else {})).items():
            if (wanted := getattr(settings, key)) != value:
                since = "this federation was made with" if key in fixed else "devices have joined under"
                raise InputError(
                    f"{where}: {key} is {wanted!r}, but {since} {value!r}. Set it back, or make a new federation."
                )
        return settings

    def _check_invitable(self, names: Sequence[str], replace: bool) -> None:
        known, seen = {name.lower(): name for name in self.store.members()}, set()
        for name in names:
            if not re.fullmatch(NAME_PATTERN, name) or name.lower() == AGGREGATOR:
                raise InputError(
                    f"{name[:80]!r} cannot name a device. Use up to 63 letters, digits, '.', '_' and '-', beginning "
                    f"with a letter or digit. {AGGREGATOR!r} is taken."
                )
            if name.lower() in seen:
                raise InputError(f"{name!r} is named twice (letter case does not count).")
            if known.get(name.lower(), name) != name:
                raise InputError(f"{name!r} differs from the device {known[name.lower()]!r} only in letter case.")
            if name.lower() in known and not replace:
                raise InputError(f"{name!r} is already invited. Replace it (--replace) to void its old invitation.")
            seen.add(name.lower())
        if len(seen | known.keys()) > MOST_DEVICES:
            raise InputError(f"A federation holds at most {MOST_DEVICES:,} devices.")

    def _write_settings(self, changes: dict[str, Any]) -> None:
        now, wanted = self.settings, self.settings_with(changes)
        if differing := {key: getattr(wanted, key) for key in changes if getattr(wanted, key) != getattr(now, key)}:
            change_settings(self._settings_file, differing)

    def _announced(self) -> Activity | None:
        text = self.store.activity()
        announcement = _Announcement.model_validate_json(text) if text else None
        return announcement if announcement and announcement.still_true() else None

    def _settings_stamp(self) -> tuple[int, int] | None:
        try:
            found = self._settings_file.stat()
        except OSError:
            return None
        return found.st_mtime_ns, found.st_ino


def _with_certificate(access: BrokerAccess, certificate: str) -> BrokerAccess:
    return access.model_copy(update={"login": access.login.model_copy(update={"certificate": certificate})})
