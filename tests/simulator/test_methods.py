"""What every method must do, built in or from a file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from export import OnnxModel, export_model
from fedmrl.data import write_npz
from fedmrl.errors import InputError
from fedmrl.methods import Standalone
from fedmrl.recipes import recipe_for
from fedmrl_cli.research import METHOD_HELP
from simulator import Settings, load_client
from simulator.methods import METHODS, method_for, with_method_spelled_out
from simulator.rounds import simulate_on
from tests.simulator.runs import Here, logged, outcome
from tests.synthetic import dataset

EXAMPLE = Path(__file__).parents[2] / "examples" / "median_prototypes.py"
ALL = [*METHODS, pytest.param(f"{EXAMPLE}:MedianPrototypes", id="example")]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "table.npz"
    write_npz(dataset("table", train=400, held_out=200), file)
    return file


def small(data, method, **more):
    usual = {"recipe": recipe_for("paper", d1=64, epochs=2, lr=0.03), "models": ["mlp-s"], "partition": "classes:2"}
    return Settings(data=data, method=method, **usual | {"clients": 4, "participation": 0.75, "rounds": 6} | more)


@pytest.mark.parametrize("method", ALL)
def test_it_learns_and_gives_the_same_bits_on_any_workers_and_after_a_stop(method, table, tmp_path):
    settings = small(table, method)
    assert simulate_on(Here(), settings, tmp_path / "whole")["accuracy"] > 80

    def stop_halfway(line):
        if line["round"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_on(Here(forgetful=True), settings, tmp_path / "parts", stop_halfway)
    simulate_on(Here(forgetful=True), settings, tmp_path / "parts")
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("method", ALL)
def test_a_client_exports_what_the_summary_scored_under_the_default_recipe(method, table, tmp_path):
    settings = small(table, method, recipe="edge", models=["mlp-s", "mlp-m"], participation=1, rounds=2)
    summary = simulate_on(Here(), settings, tmp_path / "run")
    learner, data = load_client(tmp_path / "run", 1)
    built = export_model(learner, data, tmp_path / "client.onnx")
    assert built.variant == summary["client_variant"][1]
    assert OnnxModel(tmp_path / "client.onnx").accuracy(data.test) == pytest.approx(summary["client_accuracy"][1])


def built(method, model="cnn-5"):
    settings = with_method_spelled_out(Settings(data="digits", method=method))
    return method_for(settings)(dataset().task, recipe_for("paper"), model, 0)


@pytest.mark.parametrize("method", ALL)
def test_a_step_never_reads_a_value_and_so_never_waits_for_a_gpu(method):
    """Tensors on the meta device have no values, and do not mix with a CPU's."""
    x, y = torch.zeros(4, 3, 32, 32, device="meta"), torch.zeros(4, dtype=torch.long, device="meta")
    loss = built(method).to("meta").loss(x, y)
    loss.backward()
    assert loss.shape == ()


@pytest.mark.parametrize("method", METHODS)
def test_rows_that_pad_a_batch_change_nothing(method):
    method = built(method).eval()
    for buffer in method.buffers():
        buffer.copy_(torch.rand(buffer.shape))
    x, y = torch.randn(5, 3, 32, 32), torch.tensor([0, 3, 1, -100, -100])
    assert method.ignores_padding()
    torch.testing.assert_close(method.loss(x, y), method.loss(x[:3], y[:3]))


def test_the_help_names_every_method():
    assert set(METHOD_HELP.split(", ")[:-1]) == set(METHODS)


def test_a_new_loss_is_given_no_padding():
    class Mine(Standalone):
        def loss(self, x, y): ...

    assert not Mine(dataset().task, recipe_for("paper"), "cnn-5", 0).ignores_padding()


# The private model is 12 -> 64 -> 64 -> 4 and the shared 12 -> 128 -> 64 -> 4. A multiply-add is two FLOPs, and going
# backwards costs twice the forward pass, but only once in a first layer, whose input needs no gradient.
PRIVATE_PASS, SHARED_PASS, HEADER_PASS = 2 * (12 * 64 + 64 * 64), 2 * (12 * 128 + 128 * 64), 2 * 64 * 4
PRIVATE_STEP = 3 * (PRIVATE_PASS + HEADER_PASS) - 2 * 12 * 64
SHARED_STEP = 3 * (SHARED_PASS + HEADER_PASS) - 2 * 12 * 128
HEADER = 64 * 4 + 4
SHARED = (12 * 128 + 128) + (128 * 64 + 64) + HEADER
BOTH_STEPS, PROJECTOR_STEP = PRIVATE_STEP + SHARED_STEP, 3 * 2 * 128 * 64

COSTS = {  # one client's values up and down, and the FLOPs for each of its samples, in a round of two epochs
    "standalone": (0, 0, 2 * PRIVATE_STEP),
    "lg-fedavg": (HEADER, HEADER, 2 * PRIVATE_STEP),
    "fd": (2 * 4, 2 * 4, 2 * PRIVATE_STEP + PRIVATE_PASS),
    "fedproto": (2 * 64, 2 * 64, 2 * PRIVATE_STEP + PRIVATE_PASS),
    "fedtgp": (2 * 64, 4 * 64, 2 * PRIVATE_STEP + PRIVATE_PASS),
    "fedgh": (2 * 64, HEADER, 2 * PRIVATE_STEP + PRIVATE_PASS),
    "fml": (SHARED, SHARED, 2 * BOTH_STEPS),
    "fedapen": (SHARED, SHARED, 0.95 * 2 * BOTH_STEPS + 0.05 * (PRIVATE_PASS + SHARED_PASS)),
    "fedavg-ft": (SHARED, SHARED, 2 * SHARED_STEP),
    "fedmrl": (SHARED, SHARED, 2 * (BOTH_STEPS + PROJECTOR_STEP)),
    "fedmrl-no-mrl": (SHARED - HEADER, SHARED - HEADER, 2 * (BOTH_STEPS + PROJECTOR_STEP - 3 * HEADER_PASS)),
}


@pytest.mark.parametrize("method", COSTS)
def test_its_parameters_bytes_and_flops_are_those_worked_by_hand(method, table, tmp_path):
    simulate_on(Here(), small(table, method, participation=1, rounds=2, paper_metrics=True), tmp_path)
    (up, down, flops), line = COSTS[method], logged(tmp_path)[1]
    assert line["parameters"] == 4 * (up + down)
    assert line["flops"] == pytest.approx(400 * flops, rel=0.01 if method == "fedapen" else 0)
    for found, values in [(line["bytes_up"], up), (line["bytes_down"], down)]:
        assert 0 <= found / 4 - 4 * values < 700  # safetensors' list of names


def test_fedkd_costs_its_bridge_and_moves_less_than_the_dense_model(table, tmp_path):
    simulate_on(Here(), small(table, "fedkd", participation=1, rounds=2, paper_metrics=True), tmp_path)
    first, second = logged(tmp_path)
    assert second["flops"] == 400 * 2 * (BOTH_STEPS + 3 * 2 * 64 * 64)
    assert max(second["bytes_up"], second["bytes_down"]) < first["bytes_down"] / 2
    assert first["bytes_down"] > 4 * 4 * SHARED


@pytest.mark.parametrize("recipe", ["paper", "edge"])
def test_the_authors_metric_scores_each_rounds_own_clients_and_changes_no_weight(recipe, table, tmp_path):
    settings = small(table, "fedmrl", recipe=recipe, rounds=12, participation=0.25)
    plain = simulate_on(Here(), settings, tmp_path / "plain")
    summary = simulate_on(Here(), settings.model_copy(update={"paper_metrics": True}), tmp_path / "run")
    assert (plain["authors_accuracy"], plain["flops"]) == (None, None)
    assert outcome(tmp_path / "run")["weights"] == outcome(tmp_path / "plain")["weights"]

    rounds = logged(tmp_path / "run")
    curve = [line["test_accuracy"] for line in rounds]
    expected = {"best": max(curve), "best_round": np.argmax(curve) + 1, "last_ten": np.mean(curve[2:])}
    assert summary["authors_accuracy"] == pytest.approx(expected)
    if recipe == "paper":  # with one client a round, the final shared model is the last client's own
        assert curve[0] < curve[-1] == summary["client_accuracy"][int(rounds[-1]["reported"][0])]


def test_prototypes_of_unlike_widths_are_refused_with_the_way_out(table, tmp_path):
    with pytest.raises(InputError, match=r"mlp-s has 64, mlp-m has 128\. Add --d1 128"):
        simulate_on(Here(), small(table, "fedproto", models=["mlp-s", "mlp-m"]), tmp_path)


def test_a_method_from_a_file_runs_on_real_workers_and_an_edit_to_it_is_noticed(cli, table, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 50
    shutil.copy(EXAMPLE, tmp_path / "Mine.py")
    command = ["simulate", "--data", table, "--method", "Mine.py:MedianPrototypes", "--set", "pull=2", "--rounds", 3]
    command += ["--device", "cpu", "--workers", 2, "--out", "run"]
    done = cli(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = outcome(tmp_path / "run")["summary"]
    assert summary["settings"]["options"] == {"pull": 2}
    assert summary["bytes_up"] > 0

    (tmp_path / "Mine.py").write_text(EXAMPLE.read_text().replace("1 - agreement", "2 - agreement"))
    with pytest.raises(InputError, match="method_checksum was"):
        simulate_on(Here(), Settings(**summary["settings"]), tmp_path / "run")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import nothing_such", "raised ModuleNotFoundError"),
        ("class Other: pass", "must define Mine as a subclass"),
        ("class Mine(Method): pass", "Mine must define build and loss and readouts"),
        ("class Mine(Standalone): server = CustomServer", "CustomServer must define step"),
        ("class Mine(Standalone): server = dict", "must be a subclass of fedmrl.methods.CustomServer"),
        ("class Mine(Standalone): defaults = {'lr': 1}", "name of a recipe's setting"),
        ("class Mine(Standalone): defaults = {'mu': 'big'}", "must be a number"),
        ("class Mine(Standalone): candidates = {'mu': [1, 2]}", "for an option in its defaults"),
        (
            "class Mine(Standalone): defaults = {'mu': 1}",
            "'nu' is not a setting of the recipe or of Mine, which has mu",
        ),
    ],
)
def test_a_flawed_file_is_named(code, cause, tmp_path):
    (tmp_path / "mine.py").write_text(f"from fedmrl.methods import *\n{code}")
    with pytest.raises(InputError, match=cause):
        with_method_spelled_out(Settings(data="digits", method=f"{tmp_path}/mine.py:Mine", options={"nu": 1}))
