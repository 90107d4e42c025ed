import json
import shutil
from statistics import fmean

import pytest

from fedmrl.data import read, write_npz
from fedmrl.errors import FedMRLError, InputError
from fedmrl.recipes import recipe_for
from simulator import Settings, load_client, simulate
from simulator.folder import RunFolder
from simulator.pools import place
from simulator.rounds import rehearse
from tests.simulator.runs import SMALL, Here, logged
from tests.synthetic import dataset


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_summary_adds_up_the_rounds_and_averages_all_clients(small_run):
    summary, rounds = summary_of(small_run), logged(small_run)
    assert [line["round"] for line in rounds] == list(range(1, 13))
    assert summary["accuracy"] == pytest.approx(fmean(summary["client_accuracy"]))
    assert len(summary["client_accuracy"]) == 12
    assert summary["accuracy"] > 60
    for key in ("bytes_up", "bytes_down", "samples", "seconds"):
        assert summary[key] == pytest.approx(sum(line[key] for line in rounds))
    assert summary["samples_per_second"] == summary["samples"] / summary["seconds"]


def test_a_rehearsal_trains_as_the_run_does_and_leaves_nothing(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rehearsed = rehearse(Here(), RunFolder(small_run).settings())
    assert [line["loss"] for line in rehearsed] == [line["loss"] for line in logged(small_run)]
    assert list(tmp_path.iterdir()) == []


def test_a_client_that_drops_out_neither_trains_nor_reports(small_run):
    rounds = logged(small_run)
    assert all(set(line["reported"]) <= set(line["selected"]) and len(line["selected"]) == 3 for line in rounds)
    assert 1 <= 36 - sum(len(line["reported"]) for line in rounds) <= 16
    last = {name: line["round"] for line in rounds for name in line["reported"]}
    stored = {file.name for file in (small_run / "weights").iterdir()}
    assert stored == {f"client-{name}.{round}.safetensors" for name, round in last.items()} | {"shared.12.safetensors"}


def test_a_stored_client_scores_what_the_summary_says(small_run):
    name = logged(small_run)[-1]["reported"][0]
    learner, data = load_client(small_run, name)
    assert learner.evaluate(data.test) == summary_of(small_run)["client_accuracy_by_variant"][int(name)]
    with pytest.raises(InputError, match="has no client '12'"):
        load_client(small_run, 12)


def test_other_settings_are_named_and_change_nothing(cli, small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    before = contents(run)
    done = cli("simulate", *SMALL, "--lr", 0.5, "--seed", 4, "--out", run)
    assert done.returncode == 2
    assert "not 0.5" in done.stderr
    assert "seed was 0, not 4" in done.stderr
    assert contents(run) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--data", "nowhere"], "no such file"),
        (["--participation", "1.5"], "participation"),
        (["--recipe", "best"], "not a recipe"),
        (["--set", "weight_decai=1"], "weight_decai"),
        (["--faulty", "scale"], "KIND:SHARE"),
        (["--workers", "0"], "--workers"),
        (["--models", "cnn-9"], "cnn-9"),
        (["--method", "magic"], "not a method"),
        (["--device", "cuda:99"], "not available"),
        (["--lr", "1e30", "--epochs", "3"], "Lower --lr"),
    ],
)
def test_bad_input_gets_one_message(cli, tmp_path, options, cause):
    read("digits")  # its first use prints a line
    done = cli("simulate", *SMALL, "--workers", 1, *options, "--out", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.fixture
def table(tmp_path):
    write_npz(dataset("table", train=400, held_out=200), tmp_path / "table.npz")
    return tmp_path / "table.npz"


def test_a_folder_of_other_files_is_left_alone(table):
    with pytest.raises(InputError, match="holds no run"):
        simulate(Settings(data=table), table.parent, device="cpu", workers=1)
    assert list(table.parent.iterdir()) == [table]


def test_clients_with_no_or_few_samples_do_no_harm_and_changed_data_is_noticed(table, tmp_path):
    settings = Settings(data=table, recipe="edge", clients=200, participation=1, partition="dirichlet:0.01", rounds=2)
    summary = simulate(settings, tmp_path / "run", device="cpu", workers=1)
    scored = [accuracy for accuracy in summary["client_accuracy"] if accuracy is not None]
    assert 0 < len(scored) < 100
    assert summary["accuracy"] == pytest.approx(fmean(scored))

    write_npz(dataset("table", train=400, held_out=200, seed=1), table)
    with pytest.raises(InputError, match="has changed"):
        simulate(settings, tmp_path / "run", device="cpu", workers=1)


def test_standalone_exchanges_nothing(table, tmp_path):
    settings = Settings(data=table, method="standalone", recipe=recipe_for("paper", epochs=20), clients=2, rounds=3)
    summary = simulate(settings, tmp_path / "run", device="cpu", workers=1)
    assert (summary["bytes_up"], summary["bytes_down"]) == (0, 0)
    assert summary["accuracy_by_variant"] == {"single-large": summary["accuracy"]}
    assert summary["accuracy"] > 80


def test_a_client_that_scales_its_update_wrecks_the_plain_mean_and_not_the_default(table, tmp_path):
    def last_loss(**changes):
        recipe, out = recipe_for("edge", **changes), tmp_path / str(len(changes))
        settings = Settings(data=table, recipe=recipe, partition="iid", rounds=8, faulty="scale:0.1", method="fedavg")
        assert len(simulate(settings, out, device="cpu", workers=1)["faulty_clients"]) == 1
        return [line["loss"] for line in logged(out) if line["reported"]]

    assert last_loss()[-1] < 0.2
    assert max(last_loss(averaging="mean")) > 100


def test_a_gpu_without_memory_is_named_with_the_way_out(tmp_path):
    (file := tmp_path / "greedy.py").write_text(
        "import torch\nfrom fedmrl.methods import FedAvg\n\n"
        "class Greedy(FedAvg):\n    def loss(self, x, y):\n        raise torch.OutOfMemoryError\n"
    )
    with pytest.raises(FedMRLError, match=r"ran out of memory.*fewer --workers"):
        simulate(Settings(data="digits", clients=2, rounds=1, method=f"{file}:Greedy"), tmp_path / "run", workers=1)


def test_workers_are_dealt_over_four_gpus_in_turn():
    gpus = ["cuda:0", "cuda:1", "cuda:2", "cuda:3"]
    assert place(gpus, None, cores=64, clients=100) == gpus
    assert place(gpus, None, cores=64, clients=100, per_gpu=3) == gpus * 3
    assert place(gpus, None, cores=8, clients=100, per_gpu=3) == gpus * 2
    assert place(gpus, None, cores=2, clients=100, per_gpu=3) == gpus
    assert place(gpus, 10, cores=64, clients=100) == [*gpus, *gpus, "cuda:0", "cuda:1"]
    assert place(["cpu"], None, cores=6, clients=100) == ["cpu"] * 6
    assert place(["cpu"], None, cores=6, clients=4) == ["cpu"] * 4
