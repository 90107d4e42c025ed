"""One CSV file as numbers and names, however it was saved. Every refusal names the line and the column."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from fedmrl.data.numerals import decimal_mark, meanings, seconds
from fedmrl.data.reading import listed
from fedmrl.errors import InputError
from fedmrl.task import MAX_CLASSES, MAX_COLUMNS, name_key

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100
"""Rows of titles and notes that may stand above the header."""
LONGEST_TITLE = 20
"""Cells. A shorter row that holds only the label's name may be a title, so a better one is looked for."""
SAMPLE_CHARACTERS = 2_000_000
SAMPLE_LINES = 2_000
SAMPLE_CELLS = 20_000
CHUNK_CELLS = 500_000
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
"""How programs write a missing value. `none` is not among them, being a common class."""


@dataclass(frozen=True)
class Names:
    """A text column: row i holds `spellings[codes[i]]`."""

    codes: np.ndarray
    spellings: list[str]


@dataclass(frozen=True)
class Rows:
    values: np.ndarray
    lines: np.ndarray
    """Where each row stands in the file, from 1."""
    times: np.ndarray | None
    labels: Names | None
    groups: Names | None


class CsvFile:
    def __init__(self, path: Path, landmarks: Sequence[str], on_rows: Callable[[int], None] | None = None) -> None:
        """The header is the first row that names all `landmarks`, or else the nearest to that.

        `on_rows` is told the size of each piece that is read, and may raise.
        """
        self.path, self._on_rows = path, on_rows
        with self._refusals(), self._open() as file:
            lines = list(islice(io.StringIO(file.read(SAMPLE_CHARACTERS)), SAMPLE_LINES))
            self._separator, self._header_row = self._find_header(lines, set(map(name_key, landmarks)) - {""})
            header, *self._sample = islice(_split(lines, self._separator), self._header_row, None)
        self.header = [" ".join(cell.split()) for cell in header]
        if len(self.header) > MAX_COLUMNS + 8:
            raise InputError(f"{path}: has more columns than the limit of {MAX_COLUMNS:,}.")
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            self._places.setdefault(name_key(name), []).append(place)
        self._mark: str | None = None

    def __contains__(self, column: str) -> bool:
        return name_key(column) in self._places

    def place(self, column: str) -> int:
        places = self._places.get(name_key(column), [])
        if not places:
            raise InputError(f"{self.path}: has no column {column!r}. Its header has: {listed(self.header)}.")
        if len(places) > 1:
            raise InputError(f"{self.path}: has {len(places)} columns named {column!r}. Rename or remove one.")
        return places[0]

    def read(self, columns: Sequence[str], label: str | None, time: str | None, group: str | None) -> Rows:
        inputs = [self.place(column) for column in columns]
        label_at, time_at, group_at = (self.place(role) if role else None for role in (label, time, group))
        numeric = inputs if time_at is None else [*inputs, time_at]
        texts: dict[int, dict[str, int]] = {place: {} for place in (label_at, group_at) if place is not None}
        self._choose_mark(numeric)
        values, lines, times = [], [], []
        codes: dict[int, list[np.ndarray]] = {place: [] for place in texts}
        with self._refusals():
            for chunk in self._chunks(numeric, list(texts)):
                if self._on_rows:
                    self._on_rows(len(chunk))
                lines.append(chunk.index.to_numpy())
                values.append(self._inputs(chunk[inputs]))
                if time_at is not None:
                    times.append(self._times(chunk[time_at]))
                for place, known in texts.items():
                    codes[place].append(self._codes(chunk[place], known))
                if label_at is not None and len(texts[label_at]) > MAX_CLASSES:
                    self._limit_classes(self.header[label_at], texts[label_at])
        if not lines:
            raise InputError(f"{self.path}: has a header but no rows.")
        names = {place: Names(np.concatenate(codes[place]), list(known)) for place, known in texts.items()}
        labels, groups = (None if place is None else names[place] for place in (label_at, group_at))
        return Rows(
            np.concatenate(values), np.concatenate(lines), np.concatenate(times) if times else None, labels, groups
        )

    def _open(self) -> TextIO:
        if self.path.suffix.lower() == ".gz":
            return gzip.open(self.path, "rt", encoding="utf-8-sig")
        return self.path.open(encoding="utf-8-sig")

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.ParserWarning)  # the spare column notices long rows
                yield
        except UnicodeDecodeError:
            raise InputError(f"{self.path}: is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        except (OSError, EOFError, zlib.error, csv.Error, pd.errors.ParserError) as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_many_cells(int(found[1])) from None
            raise InputError(f"{self.path}: cannot be read ({getattr(error, 'strerror', None) or error}).") from None

    def _find_header(self, lines: list[str], landmarks: set[str]) -> tuple[str, int]:
        candidates = {}
        for separator in SEPARATORS:
            try:
                for place, row in enumerate(islice(_split(lines, separator), HEADER_WITHIN)):
                    keys = {name_key(cell) for cell in row[: 2 * MAX_COLUMNS] + row[-8:]} - {""}
                    if landmarks and keys >= landmarks and (len(landmarks) > 1 or len(keys) > LONGEST_TITLE):
                        return separator, place
                    named = sum(not meanings(key) for key in islice(keys, 50))
                    if keys:
                        candidates[separator, place] = (len(keys & landmarks), len(keys) if keys & landmarks else named)
            except csv.Error:  # under the wrong separator a whole line is one cell, and may be too long for one
                continue
        if not candidates:
            raise InputError(f"{self.path}: is empty, or has no header in its first {HEADER_WITHIN} rows.")
        return max(candidates, key=candidates.__getitem__)

    def _choose_mark(self, places: list[int]) -> None:
        rows = self._sample[: max(2, SAMPLE_CELLS // len(places))]
        cells = [row[place] for row in rows for place in places if place < len(row)]
        self._mark = decimal_mark(cells)
        if self._mark is None and self._separator == "," and not any("," in cell for cell in cells):
            self._mark = "."

    def _chunks(self, numeric: list[int], texts: list[int]) -> Iterator[pd.DataFrame]:
        """The rows that hold data, indexed by line."""
        spare = len(self.header)
        with (
            self._open() as file,
            pd.read_csv(
                file,
                sep=self._separator,
                decimal=self._mark or "\x01",  # with no mark known, only whole numbers take pandas' fast path
                skiprows=self._header_row,
                header=None,
                names=range(spare + 1),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                dtype=dict.fromkeys(texts, object),
                low_memory=False,
                iterator=True,
            ) as reader,
        ):
            reader.get_chunk(1)
            while True:
                try:
                    chunk = reader.get_chunk(max(1, CHUNK_CELLS // spare))
                except StopIteration:
                    return
                chunk.index += self._header_row + 1
                if len(chunk := self._without_filler(chunk, numeric + texts)):
                    for line in chunk.index[chunk[spare].notna()][:1]:
                        raise self._too_many_cells(line)
                    yield chunk

    def _without_filler(self, chunk: pd.DataFrame, used: list[int]) -> pd.DataFrame:
        """Without empty rows, and the header where joined files repeat it."""
        filler = chunk
        for place in used:
            cells = filler[place]
            if cells.dtype.kind in "biuf":
                filler = filler[cells.isna()]
            else:
                filler = filler[
                    cells.astype("string").fillna("").str.strip("\ufeff \t\xa0").isin(["", self.header[place]])
                ]
            if filler.empty:
                return chunk
        return chunk.drop(filler.index)

    def _limit_classes(self, column: str, spellings: Iterable[str]) -> None:
        if len(set(map(name_key, islice(spellings, 10 * MAX_CLASSES)))) > MAX_CLASSES:
            raise InputError(
                f"{self.path}: column {column!r} has more different values than the limit of {MAX_CLASSES:,} classes. "
                "Is it the right --label?"
            )

    def _too_many_cells(self, line: int) -> InputError:
        return InputError(
            f"{self.path}, line {line}: has more cells than the header's {len(self.header)}. "
            f"A value that holds {self._separator!r} needs quotes around it."
        )

    def _refusal(self, cells: pd.Series, wrong: np.ndarray, wanted: str) -> InputError:
        line = cells.index[wrong][0]
        text = "" if pd.isna(cells[line]) else str(cells[line]).strip()
        column = self.header[cells.name]
        where = f"{self.path}, line {line}, column {column!r}"
        if text.lower() in MISSING:
            shown = f" (it says {text!r})" if text else ""
            return InputError(f"{where}: a value is missing{shown}. Fill it in or remove the row.")
        if len(set(meanings(text).values())) > 1:
            return InputError(
                f"{where}: {text!r} is ambiguous, as nothing in the file shows whether its mark is for decimals or "
                "thousands. Save the numbers without thousands separators, or with another number of decimals."
            )
        if wanted == "a number" and not any(meanings(str(cell)) for cell in cells.iloc[:100]):
            return InputError(f"{where}: is text ({text[:40]!r}), not numbers. Leave it out with --ignore {column!r}.")
        return InputError(f"{where}: {text[:40]!r} is not {wanted}.")

    def _parsed(self, cells: pd.Series) -> np.ndarray:
        """As floats, with NaN for what is no number."""
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64)
        codes, texts = pd.factorize(cells.astype("string"))
        mark = self._mark or decimal_mark(texts)
        values = np.full(len(texts) + 1, np.nan)
        for code, found in enumerate(map(meanings, texts)):
            if not found:
                break  # the first of these is reported, and a column of text need not be gone through
            values[code] = max(found.values()) if len(set(found.values())) == 1 else found.get(mark or "", np.nan)
        return values[codes]

    def _inputs(self, cells: pd.DataFrame) -> np.ndarray:
        if all(dtype.kind in "biuf" for dtype in cells.dtypes):
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(cells.to_numpy(np.float32))
            if np.isfinite(values).all():
                return values
        return np.stack([self._numbers(column) for _, column in cells.items()], axis=1, dtype=np.float32)

    def _numbers(self, cells: pd.Series) -> np.ndarray:
        values = self._parsed(cells)
        if (wrong := np.isnan(values)).any():
            raise self._refusal(cells, wrong, "a number")
        if (wrong := np.abs(values) > np.finfo(np.float32).max).any():
            raise self._refusal(cells, wrong, "a finite number of 32 bits")
        return values

    def _times(self, cells: pd.Series) -> np.ndarray:
        values = self._parsed(cells)
        if np.isnan(values[0]) and isinstance(cells.iloc[0], str) and not meanings(cells.iloc[0]):
            values = seconds(cells)
        if (wrong := ~np.isfinite(values)).any():
            raise self._refusal(cells, wrong, "a time")
        return values

    def _codes(self, cells: pd.Series, known: dict[str, int]) -> np.ndarray:
        """Each cell's place in `known`, which grows."""
        codes, spellings = pd.factorize(cells)
        places = [
            known.setdefault(text, len(known)) if text.strip().lower() not in MISSING else -1 for text in spellings
        ]
        found = np.array([*places, -1], np.int32)[codes]
        if (wrong := found < 0).any():
            raise self._refusal(cells, wrong, "a name")
        return found


def _split(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
