"""The RUN folder.

Weights are written once, under a name that holds their round. `progress.json` names the ones that make up the last
snapshot, and is replaced only after they are on the disk, so a run that is killed at any instant resumes from there.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from fedmrl.errors import InputError
from fedmrl.files import flush, hold_folder, make_folder, write_atomic
from fedmrl.shared_model import SharedModel
from simulator.settings import Settings

FORMAT = 1


class Progress(BaseModel):
    round: int = 0
    last_trained: dict[str, int] = {}
    """For each client that has a state, the round that wrote it."""
    log_bytes: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    samples: int = 0
    seconds: float = 0.0
    diverged: int = 0


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def is_taken(path: Path) -> bool:
    return path.is_file() or any(path.glob("[!.]*"))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.scratch = self.path / "scratch"
        """Holds what workers read and write within one sitting."""
        self.summary = self.path / "summary.json"
        self._weights, self._log = self.path / "weights", self.path / "rounds.jsonl"
        self._saved: set[Path] = set()
        self._spare: dict[str, list[Path]] = {}

    def settings(self) -> Settings:
        return Settings(**self._record()["settings"])

    def is_finished(self) -> bool:
        return self.summary.exists()

    def results(self) -> dict[str, Any]:
        try:
            return json.loads(self.summary.read_bytes())
        except ValueError:
            raise InputError(f"{self.summary} is damaged. Restore it, or remove the run and repeat it.") from None

    def check(self, settings: Settings, fingerprint: str) -> None:
        """Refuse to go on with other settings or data than the run began with. The same data may have moved."""
        was, now = flattened(self.settings().model_dump()), flattened(settings.model_dump())
        same_data = self._record()["data"] == fingerprint
        changed = [key for key in was if was[key] != now.get(key, was[key]) and not (key == "data" and same_data)]
        if differences := [f"{key} was {was[key]}, not {now[key]}" for key in changed]:
            raise InputError(f"{self.path} holds a run whose {'; '.join(differences)}. Use another --out.")
        if not same_data:
            raise InputError(f"{settings.data} has changed since the run in {self.path} began. Use another --out.")

    @contextmanager
    def opened(self, settings: Settings, fingerprint: str) -> Iterator[Progress]:
        """Begin or resume the run. Whatever was written after the last snapshot is dropped."""
        if not is_run(self.path):
            if is_taken(self.path):
                raise InputError(f"{self.path} exists and holds no run. Give --out a new or empty folder.")
            make_folder(self.path)
        with hold_folder(self.path):
            if (self.path / "progress.json").exists():  # a first attempt that saved no round binds nobody
                self.check(settings, fingerprint)
            record = {"format": FORMAT, "settings": settings.model_dump(mode="json"), "data": fingerprint}
            write_atomic(self.path / "run.json", json.dumps(record, indent=2))
            progress = self.progress()
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            self._weights.mkdir(exist_ok=True)
            with self._log.open("ab") as log:
                log.truncate(progress.log_bytes)
            self._keep_only(progress)
            try:
                yield progress
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def progress(self) -> Progress:
        file = self.path / "progress.json"
        try:
            return Progress.model_validate_json(file.read_bytes()) if file.exists() else Progress()
        except ValidationError:
            raise InputError(f"{file} is damaged. Restore it, or use another --out.") from None

    def client_file(self, name: str, round: int) -> Path:
        return self._weights / f"client-{quote(name, safe='')}.{round}.safetensors"

    def inputs_file(self, name: str) -> Path:
        return self.scratch / f"inputs-{quote(name, safe='')}.npy"

    def shared_model(self, progress: Progress) -> SharedModel:
        return SharedModel.from_bytes(self._shared_file(progress.round).read_bytes())

    def retire(self, file: Path, model: str) -> None:
        """A newer state has replaced `file`. Unless the last snapshot needs it, it is kept only to be written over."""
        if file not in self._saved:
            self._spare.setdefault(model, []).append(file)

    def next_client_file(self, name: str, round: int, model: str) -> Path:
        """Where a job is to write. It may find a retired state of the same size there."""
        file = self.client_file(name, round)
        if spare := self._spare.get(model):
            spare.pop().replace(file)
        return file

    def drop_weights(self) -> None:
        """Of a finished run, whose results stay."""
        shutil.rmtree(self._weights, ignore_errors=True)

    def rounds(self) -> list[dict[str, Any]]:
        """The log, as far as the last snapshot."""
        try:
            return [json.loads(line) for line in self._log.read_bytes()[: self.progress().log_bytes].splitlines()]
        except (OSError, ValueError):
            raise InputError(
                f"{self._log} is missing or damaged. Restore it, or remove the run and repeat it."
            ) from None

    def log_round(self, line: dict[str, Any]) -> int:
        """Returns the log's new length."""
        with self._log.open("ab") as log:
            log.write(json.dumps(line).encode() + b"\n")
            return log.tell()

    def save(self, progress: Progress, shared: SharedModel) -> None:
        write_atomic(self._shared_file(progress.round), shared.to_bytes())
        for file in (*(self._files(progress) - self._saved), self._weights, self._log):
            flush(file)
        write_atomic(self.path / "progress.json", progress.model_dump_json())
        self._keep_only(progress)

    def _shared_file(self, round: int) -> Path:
        return self._weights / f"shared.{round}.safetensors"

    def _files(self, progress: Progress) -> set[Path]:
        return {self._shared_file(progress.round), *(self.client_file(*last) for last in progress.last_trained.items())}

    def _keep_only(self, progress: Progress) -> None:
        self._saved, self._spare = self._files(progress), {}
        for file in set(self._weights.iterdir()) - self._saved:
            file.unlink()

    def _record(self) -> dict[str, Any]:
        try:
            record = json.loads((self.path / "run.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} holds no run that can be read ({error}).") from None
        if record["format"] != FORMAT:
            raise InputError(f"{self.path} has format {record['format']}, from a later fedmrl. Upgrade fedmrl.")
        return record


def flattened(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key} {inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
    return flat
