import gzip
import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from fedmrl.data import ReadOptions, csv_file, read, read_each
from fedmrl.data.tables import unlabelled
from fedmrl.errors import InputError
from tests.fedmrl.data.makers import STREAM, contents, sensor_rows, write_csv

ROWS = sensor_rows()
HEADER, BODY = ROWS[0], ROWS[1:]


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def with_column(place, change):
    return [HEADER, *([*row[:place], change(row[place]), *row[place + 1 :]] for row in BODY)]


def clock(form):
    start = datetime(2024, 3, 11, 23, 59, 59)
    return text(with_column(1, lambda cell: (start + timedelta(seconds=float(cell))).strftime(form)), ";")


SAVED_AS = {
    "semicolons and decimal commas": text(ROWS, ";").replace(".", ","),
    "semicolons and decimal points": text(ROWS, ";"),
    "tabs": text(ROWS, "\t"),
    "quoted decimal commas": text([[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "thousands": text(with_column(3, lambda cell: f'"{float(cell):,.1f}"')),
    "thousands with points": text(with_column(3, lambda cell: f"{float(cell):_.1f}"), ";")
    .replace(".", ",")
    .replace("_", "."),
    "byte-order mark and CRLF": "\ufeff" + text(ROWS).replace("\n", "\r\n"),
    "title": 'sep=,\n"Walk, 3 May\nactivity log",,,,\nactivity\n\n' + text(ROWS),
    "empty rows": text([HEADER, [], *BODY[:70], [""] * 5, ["  "], *BODY[70:], [], []]),
    "spaces": text(ROWS, " , "),
    "trailing separators": text([[*row, ""] for row in ROWS]),
    "a saved index": text([["", *HEADER], *([number, *row] for number, row in enumerate(BODY))]),
    "joined files": text([*ROWS[:129], HEADER, *ROWS[129:]]),
    "other letter case": text(ROWS).upper(),
    "other column order": text([row[::-1] for row in ROWS]),
    "typeset minus": text(ROWS).replace("-", "\u2212"),
    "newest first": text([HEADER, *BODY[::-1]]),
    "interleaved recordings": text([HEADER, *sorted(BODY, key=lambda row: float(row[1]))]),
    "milliseconds": text(with_column(1, lambda cell: 1_700_000_000_000 + round(1000 * float(cell)))),
    "a coarse clock": text(with_column(1, lambda cell: f"{float(cell):.1f}")),
    "a clock of whole seconds": text(with_column(1, lambda cell: int(float(cell) + 0.8))),
    "ISO times": clock("%Y-%m-%dT%H:%M:%S.%fZ"),
    "day-first times": clock("%d.%m.%Y %H:%M:%S,%f"),
    "month-first times": clock("%m/%d/%Y %I:%M:%S.%f %p"),
    "times of day": text(with_column(1, lambda cell: f"9:15:{float(cell):05.2f}")),
    "minutes and seconds": text(with_column(1, lambda cell: f"15:{float(cell):05.2f}")),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write_csv(tmp_path_factory.mktemp("clean") / "log.csv", ROWS), None, STREAM)


def test_windows_hold_the_files_numbers_and_whole_recordings_are_held_out(clean):
    values = np.float32([row[2:4] for row in BODY])
    assert (clean.task.shape, clean.task.columns) == ((16, 2), ("tilt", "pressure"))
    assert clean.task.mean[1] == pytest.approx(101340, abs=1) and clean.task.std[1] == pytest.approx(15.8, abs=1)
    recordings = []
    for samples in clean.splits.values():
        assert all(
            np.array_equal(x, values[row : row + 16]) for x, row in zip(samples.inputs(), samples.rows, strict=True)
        )
        assert np.array_equal(samples.rows // 64 % 2, samples.y) and set(samples.y) == {0, 1}
        recordings.append(set(samples.rows // 64))
    assert [len(samples) for samples in clean.splits.values()] == [70, 14, 14]
    assert [len(found) for found in recordings] == [10, 2, 2] and len(set.union(*recordings)) == 14


@pytest.mark.parametrize("chunk_cells", [500, csv_file.CHUNK_CELLS])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form, chunk_cells, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "CHUNK_CELLS", chunk_cells)
    (path := tmp_path / "LOG.CSV").write_bytes(SAVED_AS[form].encode())
    assert contents(read(path, clean.task)) == contents(clean)
    assert read(path, None, STREAM).task.shape == clean.task.shape


def edited(line, place, cell):
    rows = [list(row) for row in ROWS]
    rows[line - 1][place] = cell
    return text(rows).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (edited(300, 2, ""), ", line 300, column 'tilt': a value is missing"),
        (edited(300, 2, "NaN"), ", line 300, column 'tilt': a value is missing"),
        (b"Title\n\n" + edited(300, 4, ""), ", line 302, column 'activity': a value is missing"),
        (edited(300, 4, "#N/A"), ", line 300, column 'activity': a value is missing (it says '#N/A')"),
        (edited(5, 3, "high"), ", line 5, column 'pressure': 'high' is not a number"),
        (edited(5, 3, "1e99"), ", line 5, column 'pressure': '1e+99' is not a finite number"),
        (edited(5, 1, "noon"), ", line 5, column 'time': 'noon' is not a time"),
        (edited(9, 2, "0,5"), ", line 9: has more cells than the header's 5"),
        (edited(9, 2, "0,5,6,7"), ", line 9: has more cells than the header's 5"),
        (edited(1, 2, "roll"), ": has no column 'tilt'. Its header has: recording, time, roll"),
        (edited(1, 1, "tilt"), ": has 2 columns named 'tilt'"),
        (text(with_column(4, lambda cell: cell.replace("walk", "run"))).encode(), ", line 66: 'run' is not one of"),
        (text(with_column(1, lambda cell: float(cell) / 2)).encode(), ": has a row every 0.01 by its column 'time'"),
        (text(ROWS[:10]).encode(), ": has no 16 rows on end"),
        (text(ROWS[:1]).encode(), ": has a header but no rows"),
        (b"", ": is empty"),
        (text(ROWS).encode("utf-16"), ": is not UTF-8 text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_place(content, message, clean, tmp_path):
    (path := tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(InputError, match=re.escape(f"{path}{message}")):
        read(path, clean.task)


def test_a_mark_that_could_be_for_thousands_is_not_guessed(tmp_path):
    rows, options = [["mass", "kind"], ["1,234", "a"], ["7", "b"]], ReadOptions(label="kind")
    with pytest.raises(InputError, match="line 2, column 'mass': '1,234' is ambiguous"):
        read(write_csv(tmp_path / "a.csv", rows, ";"), None, options)
    for evidence, meaning in (("0,5", 1.234), ("0.5", 1234)):
        data = read(write_csv(tmp_path / "a.csv", [*rows, [evidence, "c"]], ";"), None, options)
        assert data.train.inputs()[0, 0] == np.float32(meaning)


def test_a_text_column_is_refused_until_it_is_ignored_and_none_is_a_class(tmp_path):
    path = write_csv(tmp_path / "a.csv", [["who", "x", "fault"], ["Ada", 1, "None"], ["Bo", 2, "Leak"]])
    with pytest.raises(InputError, match=r"column 'who': is text \('Ada'\).*--ignore 'who'"):
        read(path, None, ReadOptions(label="fault"))
    task = read(path, None, ReadOptions(label="fault", ignore=("who",))).task
    assert (task.kind, task.columns, task.classes) == ("table", ("x",), ("Leak", "None"))


def test_of_a_classs_spellings_the_one_without_a_full_stop_names_it(tmp_path):
    path = write_csv(tmp_path / "a.csv", [["x", "y"], [1, "rest."], [2, "rest"], [3, "Rest"], [4, "etc."]])
    assert read(path, None, ReadOptions(label="y")).task.classes == ("etc.", "rest")


def test_limits_on_columns_and_classes(tmp_path):
    wide = write_csv(tmp_path / "wide.csv", [["y", *(f"c{n}" for n in range(4097))], [0] * 4098])
    many = write_csv(tmp_path / "many.csv", [["y", "x"], *([n, n] for n in range(1001))])
    for path, cause in ((wide, "4,097 columns are over the limit"), (many, "than the limit of 1,000 classes")):
        with pytest.raises(InputError, match=cause):
            read(path, None, ReadOptions(label="y"))


def test_one_recording_of_each_class_is_cut_in_time_and_grows_without_leaks(tmp_path):
    path, before = tmp_path / "log.csv", None
    rows = sensor_rows(recordings=6, length=600)
    for kept in (rows[:1001], rows[:1201], rows):
        data = read(write_csv(path, kept), None, STREAM, state=tmp_path / "state")
        covered = [{row + step for row in samples.rows for step in range(16)} for samples in data.splits.values()]
        assert sum(map(len, covered)) == len(set.union(*covered))
        assert all(set(samples.y) == {0, 1} for samples in data.splits.values())
        now = contents(data)
        if before:
            assert before["train"] <= now["train"] and not now["train"] & (before["validation"] | before["test"])
        before = now


def test_each_file_of_a_folder_is_read_as_its_device_would(tmp_path):
    write_csv(tmp_path / "ann.csv", ROWS)
    other = [row[::-1] for row in sensor_rows(seed=1)]
    (tmp_path / "bob.csv.gz").write_bytes(gzip.compress(text(other).replace("walk", "run").encode()))
    clients = read_each(tmp_path, STREAM)
    assert list(clients) == ["ann", "bob"] and clients["ann"].task.classes == ("rest", "run", "walk")
    assert contents(clients["bob"]) == contents(read(tmp_path / "bob.csv.gz", clients["bob"].task))
    assert sum(map(len, read(tmp_path, None, STREAM).splits.values())) == 2 * 98


def test_the_task_keeps_the_rate_of_its_first_file_and_another_rate_is_refused_everywhere(clean, tmp_path):
    write_csv(tmp_path / "ann.csv", ROWS)
    slower = write_csv(tmp_path / "bob.csv", with_column(1, lambda cell: 40 * round(50 * float(cell))))
    assert clean.task.interval == 0.02
    for reading in (
        lambda: read(tmp_path, None, STREAM),
        lambda: read_each(tmp_path, STREAM),
        lambda: unlabelled(slower, clean.task, None, None),
    ):
        with pytest.raises(InputError, match=r"bob.csv: has a row every 40 .* the task has one every 0.02"):
            reading()


def test_every_person_has_every_activity_in_every_split(shared_data):
    people = read_each(shared_data / "har", STREAM.model_copy(update={"window": 128, "stride": 64}))
    assert len(people) == 20 and sum(map(len, people["person01"].splits.values())) == 24320 // 64 - 33
    assert all(len(set(samples.y)) == 6 for data in people.values() for samples in data.splits.values())
