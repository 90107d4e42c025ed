import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from fedmrl.errors import InputError
from simulator import load_client, report, reproduce
from simulator.paper.cells import cells_for
from simulator.paper.plan import Plan
from simulator.paper.running import Estimate, RunsFailed
from simulator.paper.study import Study
from tests.simulator.runs import Here, all_gone, wait_for

TINY = [
    "--budget",
    "quick",
    "--data",
    "cifar10",
    "--clients",
    "2",
    "--rounds",
    "2",
    "--device",
    "cpu",
    "--workers",
    "2",
]
FIGURES = ["fig3", "fig3-clients", "fig4", "fig5", "fig6", "fig7"]
TABLES = ["table1", "table1-metrics", "table3", "table3-metrics", "tuning", *FIGURES]


@pytest.fixture(scope="module")
def study(cli, stand_in, tmp_path_factory):
    """A tiny `reproduce all` in two sittings, the first of which ends on Ctrl-C."""
    out = tmp_path_factory.mktemp("study") / "all"
    command = [sys.executable, "-m", "fedmrl_cli", "reproduce", "all", *TINY, "--out", str(out)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    first = subprocess.Popen(command, env=stand_in, start_new_session=True, **pipes)
    wait_for(lambda: len(list(out.glob("runs/*/summary.json"))) >= 4, first)
    children = psutil.Process(first.pid).children(recursive=True)
    os.killpg(first.pid, signal.SIGINT)
    plan, errors = first.communicate()
    assert (first.returncode, "Traceback" in errors, all_gone(children)) == (130, False, True)
    assert "This takes about" in plan

    finished = {file: file.stat().st_mtime_ns for file in out.glob("runs/*/summary.json")}
    second = cli("reproduce", "all", *TINY, "--out", out, env=stand_in)
    assert second.returncode == 0, second.stderr
    assert second.stdout.splitlines()[-1] == str(out / "report" / "report.html")
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    return out


def rows(folder, name):
    return list(csv.DictReader((folder / "report" / f"{name}.csv").read_text().splitlines()))


@pytest.fixture
def in_this_process(stand_in, monkeypatch):
    """`reproduce` starts no workers, and times no rounds for its estimate."""
    monkeypatch.setenv("FEDMRL_CACHE", stand_in["FEDMRL_CACHE"])
    monkeypatch.setattr("simulator.paper.running.open_pool", lambda *_: Here())
    monkeypatch.setattr("simulator.paper.running._estimate", lambda *_: Estimate(1, ["cpu"]))


def results(folder):
    return {cell: run.results() for cell, run in Study(folder).cells().items() if run.is_finished()}


def test_every_table_and_figure_is_written_in_every_form(study):
    files = {f"{name}.{kind}" for name in TABLES for kind in ("csv", "md", "tex")}
    files |= {f"{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")}
    assert {file.name for file in (study / "report").iterdir()} == files | {"report.html"}
    page = (study / "report" / "report.html").read_text()
    assert (page.count("<table>"), page.count('src="data:image/png')) == (len(TABLES), len(FIGURES))
    assert page.count("Custom budget: 2 rounds of 1 epoch at N=2") == len(TABLES)


@pytest.mark.parametrize(("name", "count"), [("table1", 13), ("table3", 11), ("fig3", 2), ("fig5", 20), ("fig6", 6)])
def test_each_number_is_that_of_the_run_with_its_rows_settings(study, name, count):
    table = rows(study, f"{name}-metrics" if "table" in name else name)
    runs = {cell: summary for cell, summary in results(study).items() if cell.exhibit == name}
    assert len(table) == len(runs) == count
    for row in table:
        [summary] = [each for cell, each in runs.items() if cell.label == row["Method"] and fits(each["settings"], row)]
        expected = [summary["accuracy"], summary["authors_accuracy"]["best"], summary["authors_accuracy"]["last_ten"]]
        assert [float(row[key]) for key in ("Accuracy", "Best round", "Last ten rounds")] == expected
        assert (summary["settings"]["models"] == ["cnn-1"]) == (name == "table3")


def fits(settings, row):
    return "Value" not in row or row["Value"] in (str(settings["recipe"]["d1"]), settings["partition"].split(":")[1])


def test_other_results_make_another_report(study, tmp_path):
    """Each figure changes with the runs that it is made from, and with no others."""
    copy = shutil.copytree(study, tmp_path / "copy")
    for cell, run in Study(copy).cells().items():
        if (cell.exhibit, cell.method, cell.recipe) == ("table1", "fedmrl", "paper"):
            summary = run.results() | {"accuracy": 12.5, "client_accuracy": [101, 101]}
            run.summary.write_text(json.dumps(summary | {"accuracy_by_variant": {"mix-small": 7.0}}))
            first, second = run.rounds()
            first["test_accuracy"], second["test_accuracy"] = 89.9, 90
            log = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (first, second))
            (run.path / "rounds.jsonl").write_text(log)
    report([copy])

    def changed(file):
        return (copy / "report" / file).read_bytes() != (study / "report" / file).read_bytes()

    assert [name for name in FIGURES if changed(f"{name}.png")] == FIGURES
    assert [name for name in TABLES if not changed(f"{name}.csv")] == ["table3", "table3-metrics", "tuning"]
    assert {row["Method"]: row["N=2"] for row in rows(copy, "table1")}["FedMRL"] == "12.5"
    assert rows(copy, "fig3-clients")[0]["Clients that gain, %"] == "100.0"
    assert rows(copy, "fig7")[0]["mix-small"] == "7.0"
    cost = rows(copy, "fig4")[1]
    assert float(cost["Rounds"]) == 2
    assert float(cost["GFLOPs"]) == pytest.approx((first["flops"] + second["flops"]) / 2 / 1e9)
    assert float(cost["Million parameters"]) == pytest.approx(float(cost["MB"]) / 4, rel=0.01)


def test_figures_share_runs_and_finished_runs_keep_no_weights(study, stand_in, monkeypatch):
    cells = Study(study).cells()
    assert len({run.path for cell, run in cells.items() if cell.exhibit in ("fig3", "fig4", "fig7")}) == 3
    assert {run.path for run in cells.values()} == set((study / "runs").iterdir())
    assert not list(study.rglob("*.safetensors"))
    monkeypatch.setenv("FEDMRL_CACHE", stand_in["FEDMRL_CACHE"])
    with pytest.raises(InputError, match="--keep-weights"):
        load_client(next(iter(cells.values())).path, 0)


def test_fedprotos_lambda_follows_validation_accuracy_and_not_test(study, tmp_path):
    copy = Study(shutil.copytree(study, tmp_path / "copy"))
    for cell, run in copy.cells().items():
        if cell.exhibit == "tuning":
            weight = dict(cell.options)["lambda"]
            scores = {"validation_accuracy": -weight if cell.homogeneous else weight, "accuracy": weight == 1}
            run.summary.write_text(json.dumps(run.results() | scores))
    cells = cells_for(["all"], copy.budget(), ["cifar10"], [2], ["fedproto"])
    settled = Plan(copy, copy.budget(), cells).settled()
    assert {(cell.homogeneous, settled[cell].options["lambda"]) for cell in cells} == {(False, 10), (True, 0.1)}


def test_a_setting_is_the_best_only_once_all_trials_of_its_column_have_finished(study, tmp_path):
    copy = Study(shutil.copytree(study, tmp_path / "copy"))
    trial = next(run for cell, run in copy.cells().items() if cell.exhibit == "tuning" and cell.homogeneous)
    trial.summary.unlink()
    report([copy.path])
    choices = {row["Models"]: row["Choice"] for row in rows(copy.path, "tuning") if row["Choice"]}
    assert choices == {"CNN-1 to 5": "best", "CNN-1": "best so far"}


@pytest.mark.usefixtures("in_this_process")
def test_a_cell_that_waits_for_its_trials_is_reported_as_unfinished(study, monkeypatch, tmp_path):
    out, sitting = tmp_path / "part", {"budget": "quick", "rounds": 2, "data": ["cifar10"], "clients": [2]}

    def copy_runs(method):
        for cell, run in Study(study).cells().items():
            if cell.method == method and cell.exhibit in ("fig4", "tuning"):
                shutil.copytree(run.path, out / "runs" / run.path.name, dirs_exist_ok=True)

    def stop(*_):
        raise InputError("stopped")

    monkeypatch.setattr("simulator.paper.running.simulate_on", stop)
    with pytest.raises(RunsFailed):
        reproduce(["fig4"], out, **sitting)
    copy_runs("fedmrl")
    assert "Unfinished runs, which are left out: 1." in report([out]).read_text()

    copy_runs("fedproto")
    reproduce(["fig4"], out, **sitting)
    assert "Unfinished runs" not in report([out]).read_text()


def test_another_budget_is_named_and_changes_nothing(study):
    before = (study / "study.json").read_bytes()
    with pytest.raises(InputError, match="rounds was 2, not 3"):
        reproduce(["fig7"], study, budget="quick", rounds=3)
    assert (study / "study.json").read_bytes() == before


@pytest.mark.usefixtures("in_this_process")
def test_a_failing_method_of_ones_own_spoils_no_other_row(study, tmp_path):
    copy, file = shutil.copytree(study, tmp_path / "copy"), tmp_path / "mine.py"
    code = "from fedmrl.methods import Standalone\nclass Good(Standalone): pass\nclass Bad(Standalone):\n"
    file.write_text(code + "    def loss(self, x, y): return super().loss(x, y) / 0\n")

    def add(exhibit, *methods):
        methods = [f"{file}:{name}" for name in methods]
        reproduce([exhibit], copy, budget="quick", rounds=2, data=["cifar10"], clients=[2], methods=methods)

    with pytest.raises(RunsFailed, match=r"1 of the runs failed.*diverged"):
        add("table1", "Bad", "Good")
    accuracies = {cell.label: each["accuracy"] for cell, each in results(copy).items() if cell.exhibit == "table1"}
    assert "Bad" not in accuracies
    assert accuracies["Good"] == accuracies["Standalone"]

    file.write_text(file.read_text() + "# edited\n")
    add("fig3", "Good")
    assert [cell.exhibit for cell in results(copy) if cell.label == "Good"] == ["fig3"]
