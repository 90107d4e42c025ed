import shutil
from pathlib import Path

import pytest

from simulator import report
from simulator.folder import RunFolder, flattened
from simulator.paper.budgets import budget_for
from simulator.paper.cells import cells_for
from simulator.paper.plan import Plan
from simulator.paper.study import Study

ROOT = Path(__file__).parents[2]
REDUCED, LONG = budget_for("reduced", None, None, None), budget_for("full", 1, 200, None)
STUDIES = {
    "paper-reduced": (REDUCED, cells_for(["all"], REDUCED, core=True)),
    "paper-long": (LONG, cells_for(["table1"], LONG, ["cifar100"], [100], ["standalone", "fedmrl"])),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    shutil.unpack_archive(ROOT / "benchmarks/paper/runs.tar.xz", folder)
    return folder


@pytest.mark.parametrize("name", STUDIES)
def test_the_documented_command_would_repeat_no_recorded_run(name, recorded):
    study, (budget, cells) = Study(recorded / name), STUDIES[name]
    study.check(budget)
    wanted = map(study.run_for, Plan(study, budget, cells).settled().values())
    assert {run.path for run in wanted if run.is_finished()} == set(study.path.glob("runs/*"))


def test_each_row_of_results_in_the_docs_begins_a_row_of_the_recorded_runs_report(recorded):
    tables = [table for name in STUDIES for table in report([recorded / name]).parent.glob("*.md")]
    reported = "".join(table.read_text() for table in tables)
    rows = [line for line in (ROOT / "docs/paper.md").read_text().splitlines() if line.startswith("| CIFAR-")]
    assert rows
    assert [row for row in rows if f"\n{row}" not in reported] == []


def test_the_wide_run_differs_from_the_long_pairs_fedmrl_only_in_width_and_length(recorded):
    [long] = {run.path for cell, run in Study(recorded / "paper-long").cells().items() if cell.method == "fedmrl"}
    narrow, wide = (flattened(RunFolder(path).results()["settings"]) for path in (long, recorded / "paper-wide"))
    assert wide == narrow | {"recipe d1": 500, "rounds": 100}
