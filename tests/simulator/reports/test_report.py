import csv
import json
import re
import shutil

import pytest

from fedmrl.errors import InputError
from fedmrl.recipes import recipe_for
from simulator import Settings, report

NAME = "_$\\frac{ <script>alert(1)<"


def relabelled(run, to, accuracy, **settings):
    """A copy of a real run, as if it had had other settings and another result."""
    summary = json.loads(
        (shutil.copytree(run, to, ignore=shutil.ignore_patterns("weights")) / "summary.json").read_text()
    )
    summary |= {"accuracy": accuracy, "settings": summary["settings"] | settings}
    (to / "summary.json").write_text(json.dumps(summary))


def rows(page):
    return list(csv.DictReader(page.with_name("runs.csv").read_text().splitlines()))


def test_seeds_make_one_row_and_the_page_stands_alone_with_names_as_text(small_run, tmp_path):
    relabelled(small_run, tmp_path / "a", 50, seed=1)
    relabelled(small_run, tmp_path / "b", 54, seed=2)
    relabelled(small_run, tmp_path / NAME, 9, dropout=0.5)
    page = report([tmp_path])

    other, seeds = rows(page)
    assert (seeds["Runs"], seeds["Seeds"], seeds["Accuracy"], seeds["Other settings"]) == (
        "a, b",
        "2",
        "52.0",
        "dropout=0.2",
    )
    assert float(seeds["Accuracy sd"]) == pytest.approx(8**0.5)
    assert (other["Runs"], other["Accuracy"], other["Accuracy sd"], other["Published"]) == (NAME, "9.0", "", "")
    html = page.read_text()
    assert "<script" not in html
    assert "&lt;script&gt;alert(1)" in html
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:href|src)="([^"]*)"', html))
    assert b"/Type3" not in page.with_name("runs.pdf").read_bytes()


def test_a_run_gets_a_published_number_only_in_the_papers_setting(small_run, tmp_path):
    cell = {"data": "cifar100", "clients": 100, "participation": 0.1, "partition": "classes:10", "method": "standalone"}
    cell |= {"models": [f"cnn-{number}" for number in range(1, 6)], "recipe": recipe_for("paper", epochs=2)}
    for name, changes in {"a": {}, "b": {"partition": "iid"}, "c": {"recipe": "edge"}, "d": {"dropout": 0.1}}.items():
        relabelled(small_run, tmp_path / name, 1, **Settings(**cell | changes).model_dump(mode="json"))
    assert [row["Published"] for row in rows(report([tmp_path]))] == ["53.04", "", "", ""]


def test_what_holds_no_finished_run_is_named(small_run, tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        report([tmp_path / "nowhere"])
    relabelled(small_run, tmp_path / "run", 1)
    (tmp_path / "run" / "summary.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        report([tmp_path / "run"])
    (tmp_path / "run" / "summary.json").unlink()
    with pytest.raises(InputError, match="has finished yet"):
        report([tmp_path / "run"])
