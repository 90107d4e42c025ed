"""The federation's state: one SQLite file, and a file for each recent shared model.

`serve`, the API and the operator's commands all go through here, from any process, and need no other channel.
A model file is complete before a row names it, and is deleted only after no row does.
"""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from aggregator.records import Device, DeviceState, Round
from fedmrl.errors import FedMRLError, InputError
from fedmrl.files import write_atomic
from fedmrl.privacy import Budget
from fedmrl.wire.charter import Charter

DATABASE = "state.sqlite"
FORMAT = 1

_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = WAL;
CREATE TABLE federation (
    id TEXT, charter TEXT, paused INTEGER, epoch INTEGER, activity TEXT, sealed INTEGER, budget TEXT, undone INTEGER
);
CREATE TABLE members (
    name TEXT PRIMARY KEY COLLATE NOCASE, secret TEXT, serial TEXT, expires REAL, key TEXT, revoked INTEGER, record TEXT
);
CREATE TABLE retired (serial TEXT PRIMARY KEY);
CREATE TABLE rounds (round INTEGER PRIMARY KEY, model TEXT, record TEXT);
CREATE INDEX kept ON rounds (round) WHERE model IS NOT NULL;
"""
_STATE = """CASE
    WHEN revoked THEN 'revoked'
    WHEN key IS NULL THEN CASE WHEN expires < ?1 THEN 'expired' ELSE 'invited' END
    WHEN ?2 OR json_extract(record, '$.state') = 'finished' THEN json_extract(record, '$.state')
    ELSE 'offline' END"""
"""A device's state as `serve` last recorded it, corrected by the time (?1) and by whether `serve` still runs (?2)."""


@dataclass(frozen=True)
class Member:
    name: str
    secret: str
    serial: str | None
    """Of its broker certificate, if the federation issued one."""
    expires: float
    key: str | None = None
    revoked: bool = False

    def is_welcome(self) -> bool:
        """Whether it has joined, or still may."""
        return not self.revoked and (self.key is not None or time.time() < self.expires)


@dataclass(frozen=True)
class Head:
    id: str
    charter: Charter
    paused: bool
    epoch: int
    """Rises whenever the operator takes the ground from under an open round: a rollback, a new class."""
    finished: int
    sealed: bool
    """Whether any device has ever joined. The defences that it was told of are then fixed."""
    budget: Budget | None
    undone: int
    """Rounds that were published and then rolled back, or lost with a restored backup. They have spent budget."""

    def last_round(self, planned: int) -> int:
        return min(planned, self.budget.rounds - self.undone) if self.budget else planned


class Store:
    _DEVICES = TypeAdapter(list[Device])
    _ROUNDS = TypeAdapter(list[Round])

    def __init__(self, folder: Path) -> None:
        self._path, self._models = folder / DATABASE, folder / "models"
        self._lock = threading.RLock()
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
        self._query("PRAGMA synchronous = FULL")

    @classmethod
    def create(cls, folder: Path, federation: str, charter: Charter, model: bytes) -> "Store":
        store = cls(folder)
        store._path.chmod(0o600)
        store._models.mkdir(exist_ok=True)
        with store._explained():
            store._db.executescript(_SCHEMA)
        first = "INSERT INTO federation VALUES (?, ?, 0, 0, NULL, 0, NULL, 0)"
        store._query(first, federation, charter.model_dump_json())
        store.finish_round(Round(round=0, closed_at=time.time()), model, epoch=0, contributors=[], keep=1)
        return store

    @classmethod
    def open(cls, folder: Path) -> "Store":
        store = cls(folder)
        if (found := store._value("PRAGMA user_version")) != FORMAT:
            raise InputError(f"{store._path}: has format {found}, and this version of fedmrl reads format {FORMAT}.")
        return store

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, with no other writer in between."""
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def version(self) -> int:
        """Differs from the last call's if another connection has changed anything."""
        return int(self._value("PRAGMA data_version"))

    def head(self) -> Head:
        [(name, charter, paused, epoch, finished, sealed, budget, undone)] = self._query(
            "SELECT id, charter, paused, epoch, (SELECT max(round) FROM rounds), sealed, budget, undone FROM federation"
        )
        budget = budget and Budget.model_validate_json(budget)
        return Head(name, Charter.parse(charter), bool(paused), epoch, finished, bool(sealed), budget, undone)

    def set_paused(self, paused: bool) -> None:
        self._query("UPDATE federation SET paused = ?", paused)

    def set_charter(self, charter: Charter) -> None:
        self._query("UPDATE federation SET charter = ?, epoch = epoch + 1", charter.model_dump_json())

    def set_budget(self, budget: Budget | None) -> None:
        self._query("UPDATE federation SET budget = ?", budget and budget.model_dump_json())

    def count_published(self, published: int) -> None:
        """At least this many models have gone out, whatever this folder remembers."""
        self._query("UPDATE federation SET undone = max(undone, ? - (SELECT max(round) FROM rounds))", published)

    def activity(self) -> str | None:
        return self._value("SELECT activity FROM federation")

    def set_activity(self, activity: str | None) -> None:
        self._query("UPDATE federation SET activity = ?", activity)

    def members(self) -> dict[str, Member]:
        rows = self._array("SELECT json_array(name, secret, serial, expires, key, revoked) AS item FROM members")
        return {row[0]: Member(*row) for row in json.loads(rows)}

    def put_member(self, member: Member) -> None:
        """Replaces any earlier member of that name, and keeps its history."""
        self._retire(member.name)
        self._query(
            "INSERT INTO members VALUES (?1, ?2, ?3, ?4, NULL, 0, ?5) "
            "ON CONFLICT (name) DO UPDATE SET secret = ?2, serial = ?3, expires = ?4, key = NULL, revoked = 0",
            *(member.name, member.secret, member.serial, member.expires, Device(name=member.name).model_dump_json()),
        )

    def register(self, member: Member, key: str) -> None:
        self._query("UPDATE federation SET sealed = 1 WHERE NOT sealed")
        self._query("UPDATE members SET key = ? WHERE name = ? AND secret = ?", key, member.name, member.secret)

    def revoke(self, name: str) -> None:
        self._retire(name)
        self._query("UPDATE members SET revoked = 1 WHERE name = ?", name)

    def retired_serials(self) -> list[str]:
        return list(json.loads(self._value("SELECT json_group_array(serial) FROM retired")))

    def devices(self, *, serving: bool) -> list[Device]:
        items = f"SELECT json_set(record, '$.state', {_STATE}) AS item FROM members ORDER BY name"
        return self._DEVICES.validate_json(self._array(items, time.time(), serving))

    def census(self, *, serving: bool) -> list[tuple[DeviceState, int, int, int]]:
        """For each state: how many devices are in it, and their bytes up and down."""
        sums = "sum(json_extract(record, '$.bytes_up')), sum(json_extract(record, '$.bytes_down'))"
        return self._query(f"SELECT {_STATE}, count(*), {sums} FROM members GROUP BY 1", time.time(), serving)

    def put_devices(self, devices: Iterable[Device]) -> None:
        for device in devices:
            self._query("UPDATE members SET record = ? WHERE name = ?", device.model_dump_json(), device.name)

    def rounds(self, last: int = -1) -> list[Round]:
        rows = self._array("SELECT record AS item FROM rounds WHERE round > 0 ORDER BY round DESC LIMIT ?", last)
        return self._ROUNDS.validate_json(rows)[::-1]

    def earliest_round(self) -> int:
        return int(self._value("SELECT min(round) FROM rounds WHERE model IS NOT NULL"))

    def model_file(self, number: int) -> Path:
        return self._models / self._value("SELECT model FROM rounds WHERE round = ?", number)

    def model(self, number: int) -> bytes:
        file = self.model_file(number)
        if not file.is_file() or file.name != _model_name(number, content := file.read_bytes()):
            raise FedMRLError(f"{file}: is missing or damaged. Restore it, or roll back to an earlier round.")
        return content

    def finish_round(self, record: Round, model: bytes, *, epoch: int, contributors: list[str], keep: int) -> bool:
        """False, with nothing changed, if the operator has just rolled back or revoked one of the contributors."""
        name = _model_name(record.round, model)
        write_atomic(self._models / name, model)
        with self.transaction():
            revoked = {name for (name,) in self._query("SELECT name FROM members WHERE revoked")}
            if self._value("SELECT epoch FROM federation") != epoch or not revoked.isdisjoint(contributors):
                return False
            self._query("INSERT INTO rounds VALUES (?, ?, ?)", record.round, name, record.model_dump_json())
            self._query("UPDATE rounds SET model = NULL WHERE model IS NOT NULL AND round <= ?", record.round - keep)
        for stale in set(self._models.iterdir()) - set(self._kept_models()):
            if stale.name.lstrip(".").startswith("round-"):
                stale.unlink()
        return True

    def roll_back(self, number: int) -> None:
        undone = "undone + (SELECT count(*) FROM rounds WHERE round > ?)"
        self._query(f"UPDATE federation SET epoch = epoch + 1, undone = {undone}", number)
        self._query("DELETE FROM rounds WHERE round > ?", number)

    def copy_to(self, folder: Path) -> None:
        """A consistent copy, also while `serve` runs."""
        (folder / self._models.name).mkdir()
        (folder / DATABASE).touch(0o600)
        with self.transaction(), closing(sqlite3.connect(self._path)) as reader:
            with closing(sqlite3.connect(folder / DATABASE)) as copy, copy:
                reader.backup(copy)
                copy.execute("UPDATE federation SET activity = NULL")
            for file in self._kept_models():
                write_atomic(folder / self._models.name / file.name, file.read_bytes())

    def _kept_models(self) -> list[Path]:
        return [self._models / name for (name,) in self._query("SELECT model FROM rounds WHERE model IS NOT NULL")]

    def _retire(self, name: str) -> None:
        self._query("INSERT OR IGNORE INTO retired SELECT serial FROM members WHERE name = ? AND serial NOTNULL", name)

    def _array(self, items: str, *values: Any) -> str:
        """Many rows as one JSON text. Fetching rows one by one would wait for the interpreter's lock at each."""
        return str(self._value(f"SELECT '[' || coalesce(group_concat(item), '') || ']' FROM ({items})", *values))

    def _value(self, sql: str, *values: Any) -> Any:
        return self._query(sql, *values)[0][0]

    def _query(self, sql: str, *values: Any) -> list[Any]:
        with self._lock, self._explained():
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            unwritable = isinstance(error, sqlite3.OperationalError)
            advice = "No finished round was changed. Check its disk's room." if unwritable else "Restore a backup."
            raise FedMRLError(f"{self._path}: {error}. {advice}") from error


def _model_name(number: int, content: bytes) -> str:
    return f"round-{number:06}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
