import pytest

from fedmrl.errors import InputError
from simulator import reproduce
from simulator.paper.budgets import BUDGETS
from simulator.paper.cells import cells_for
from simulator.paper.plan import Plan, samples_a_round
from simulator.paper.published import published
from simulator.paper.study import Study

FULL, REDUCED = BUDGETS["full"], BUDGETS["reduced"]


def test_the_default_is_the_pinned_grid_with_three_seeds():
    cells = cells_for(["table1"], FULL, methods=["fedmrl"])
    runs = [cell.settings(FULL) for cell in cells]
    assert {(run.clients, run.participation, run.rounds, run.recipe.epochs) for run in runs} == {
        (10, 1.0, 100, 1),
        (50, 0.2, 500, 10),
        (100, 0.1, 500, 10),
    }
    assert {(run.data, run.partition) for run in runs} == {("cifar10", "classes:2"), ("cifar100", "classes:10")}
    assert {(run.recipe.batch_size, run.recipe.d1, run.recipe.lr) for run in runs} == {(64, 100, 0.01)}
    assert len(set(cells)) == 2 * 3 * 3


def test_the_homogeneous_table_has_cnn_1_for_both_models():
    run = cells_for(["table3"], FULL, methods=["fml"])[0].settings(FULL)
    assert (run.models, run.recipe.shared) == (("cnn-1",), "cnn-1")


def test_the_reduced_budget_is_two_million_samples_a_run_and_one_million_in_sweeps():
    for cell in cells_for(["all"], REDUCED):
        run = cell.settings(REDUCED)
        assert run.rounds * samples_a_round(run) == (1e6 if cell.exhibit in ("fig5", "fig6") else 2e6)


def test_the_core_has_every_method_only_in_the_last_column_of_table_1():
    columns = {}
    for cell in cells_for(["table1", "table3"], REDUCED, core=True):
        columns.setdefault((cell.exhibit, cell.clients), set()).add(cell.label)
    assert len(columns.pop(("table1", 100))) == 13
    three = {"Standalone", "FedProto", "FedMRL"}
    assert columns == {("table1", 10): three, ("table1", 50): three, ("table3", 100): three}


def test_a_run_that_figures_share_is_planned_once(tmp_path):
    cells = cells_for(["fig3", "fig4", "fig7"], REDUCED, ["CIFAR-100"], [100])
    lines = Plan(Study(tmp_path), REDUCED, cells).lines()
    assert [(line.exhibit, line.runs, line.new, line.samples) for line in lines] == [
        ("tuning", 3, 3, 3_000_000),
        ("fig3", 2, 2, 4_000_000),
        ("fig4", 2, 0, 0),
        ("fig7", 2, 1, 2_000_000),
    ]


def test_a_published_number_belongs_to_one_cell():
    assert published("standalone", "cifar100", 100, homogeneous=False) == "53.04"
    assert published("fedkd", "cifar10", 50, homogeneous=True) == "92.93"
    assert published("fedmrl", "cifar100", 100, homogeneous=False) == "62.15 (derived)"
    assert published("fedmrl", "cifar100", 100, homogeneous=True) == published("fd", "cifar10", 7, False) == ""


@pytest.mark.parametrize(
    ("exhibit", "options", "cause"),
    [
        ("table2", {}, "not a table or figure"),
        ("all", {"budget": "huge"}, "not a budget"),
        ("all", {"seeds": 0}, "--seeds must be at least 1"),
        ("all", {"seeds": 10**9}, "--seeds must be at most"),
        ("all", {"data": ["mnist"]}, "not one of the paper's data sets"),
        ("all", {"clients": [0]}, "--clients must be at least 1"),
        ("all", {"methods": ["magic"]}, "not a method"),
        ("Figure 7", {"methods": ["fd"]}, "fig7 has no row for fd"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, exhibit, options, cause):
    with pytest.raises(InputError, match=cause):
        reproduce([exhibit], tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds no study"):
        reproduce(["all"], tmp_path)
