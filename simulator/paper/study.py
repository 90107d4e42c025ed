"""The folder of `fedmrl reproduce`: ordinary RUN folders under `runs/`, and `study.json` to say which cell is which."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedmrl.errors import InputError
from fedmrl.files import write_atomic
from simulator.folder import RunFolder, is_taken
from simulator.methods import title
from simulator.paper.budgets import Budget
from simulator.paper.cells import Cell
from simulator.settings import Settings

FORMAT = 1


class _Version(BaseModel):
    format: int


class _Record(_Version):
    budget: Budget
    cells: list[tuple[Cell, str]]
    checksums: dict[str, str | None]
    """By method."""
    waiting: list[Cell] = []


def is_study(folder: Path) -> bool:
    return (folder / "study.json").is_file()


class Study:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path / "study.json"

    def check(self, budget: Budget) -> None:
        """All runs of a study have one budget, or its tables would compare unlike things. Seeds may be added."""
        if not is_study(self.path):
            if is_taken(self.path):
                raise InputError(f"{self.path} exists and holds no study. Give --out a new or empty folder.")
            return
        was, now = (each.model_dump(exclude={"seeds"}) for each in (self.budget(), budget))
        if differences := [f"{key} was {was[key]}, not {now[key]}" for key in was if was[key] != now[key]]:
            raise InputError(f"{self.path} holds a study whose budget's {'; '.join(differences)}. Use another --out.")

    def budget(self) -> Budget:
        return self._record().budget

    def cells(self) -> dict[Cell, RunFolder]:
        """All that have a run, finished or not."""
        return {cell: self._run(name) for cell, name in self._record().cells}

    def waiting(self) -> list[Cell]:
        """All that have no run yet, because trials must first decide their settings."""
        return self._record().waiting

    def run_for(self, settings: Settings) -> RunFolder:
        """Named by all that decides its result, so that cells which need the same run share it."""
        words = [
            settings.data,
            f"n{settings.clients}",
            title(settings.method),
            settings.recipe.name,
            settings.partition,
        ]
        name = re.sub(r"[^a-z0-9.]+", "-", "-".join(words).lower())[:100]
        digest = hashlib.sha256(settings.model_dump_json(exclude_none=True).encode()).hexdigest()[:10]
        return self._run(f"{name}-seed{settings.seed}-{digest}")

    def add(self, budget: Budget, cells: Mapping[Cell, Settings], asked: Iterable[Cell]) -> None:
        """The cells of a method whose file has since been edited are forgotten, so that no row mixes two versions."""
        old = self._record() if is_study(self.path) else _Record(format=FORMAT, budget=budget, cells=[], checksums={})
        checksums = old.checksums | {settings.method: settings.method_checksum for settings in cells.values()}
        unedited = {method for method, checksum in old.checksums.items() if checksums[method] == checksum}
        known = {cell: run for cell, run in old.cells if cell.method in unedited}
        known |= {cell: self.run_for(settings).path.name for cell, settings in cells.items()}
        asked = [*(cell for cell in old.waiting if cell.method in unedited), *asked]
        waiting = [cell for cell in dict.fromkeys(asked) if cell not in known]
        record = _Record(format=FORMAT, budget=budget, cells=list(known.items()), checksums=checksums, waiting=waiting)
        write_atomic(self._file, record.model_dump_json())

    def _run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    def _record(self) -> _Record:
        content = self._file.read_bytes()
        try:
            if (found := _Version.model_validate_json(content).format) != FORMAT:
                raise InputError(f"{self.path} has format {found}, from a later fedmrl. Upgrade fedmrl.")
            return _Record.model_validate_json(content)
        except ValidationError:
            raise InputError(f"{self._file} is damaged. Restore it, or use another --out.") from None
