"""Figures 3 to 7 of the paper, each with the table of its numbers."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.ticker import EngFormatter, NullFormatter

from fedmrl.recipes import VARIANTS
from simulator.paper.cells import BENCHMARKS, Cell
from simulator.paper.published import CLIENTS_BETTER_THAN_FEDPROTO
from simulator.reports.cell_runs import ROW_COLUMNS, CellRuns
from simulator.reports.page import Exhibit
from simulator.reports.plots import SMOOTHING, Panels
from simulator.reports.results import ACCURACY_COLUMNS, ACCURACY_NOTE, accuracies, over_seeds
from simulator.reports.tables import Spread, Table, Value

_ACCURACY = "Test accuracy (%)"


def by_round(title: str, found: CellRuns) -> Iterator[Exhibit]:
    columns = found.columns()
    panels = Panels(len(columns), columns=max(2, min(3, len({cell.clients for cell in found.found}))))
    for column in columns:
        axes = panels.next(f"{column.place}, C={column.runs[0].settings['participation']:.0%}", "Round", _ACCURACY)
        for method in column.methods():
            curves = [{line["round"]: line["test_accuracy"] for line in run.rounds} for run in method.runs]
            panels.curve(axes, method.cell.label, curves, smoothed=len(curves[0]) >= 10 * SMOOTHING)
    table = Table(
        [*ROW_COLUMNS, *ACCURACY_COLUMNS], [[*names, *accuracies(each.runs)] for names, each in found.rows()], 3
    )
    note = f"The curves are the authors' metric; a long one is a running mean of {SMOOTHING} rounds. {ACCURACY_NOTE}"
    yield Exhibit("fig3", title, f"{note} {found.budget_note}", table, panels.finished(found.budget_note))
    yield from _by_client(found)


def _by_client(found: CellRuns) -> Iterator[Exhibit]:
    most = max(cell.clients for cell in found.found)
    found = found.by(lambda cell: cell.clients)[most]
    columns = [(column, gains) for column in found.columns() if (gains := _gains_over_fedproto(column))]
    if not columns:
        return
    panels, rows = Panels(len(columns), columns=2), list[list[Value]]()
    for column, gains in columns:
        better = Spread.of([100 * float((each > 0).mean()) for each in gains])
        assert better
        axes = panels.next(
            f"{column.place}: {better.mean:.0f}% of clients gain",
            "Clients, in order of gain (%)",
            "Gain on FedProto (points)",
        )
        panels.gains(axes, np.sort(np.concatenate(gains)))
        claimed = CLIENTS_BETTER_THAN_FEDPROTO.get((column.cell.data, most))
        rows.append([column.data, most, len(gains), Spread.of([float(each.mean()) for each in gains]), better, claimed])
    table = Table(["Data", "N", "Seeds", "Mean gain", "Clients that gain, %", "Published"], rows, labels=2)
    note = f"Each client's final test accuracy against the same client's under FedProto. {found.budget_note}"
    yield Exhibit("fig3-clients", "Figure 3: the gain of each client", note, table, panels.finished(found.budget_note))


def _gains_over_fedproto(column: CellRuns) -> list[np.ndarray]:
    """For each seed that both methods have. A seed decides the partition, so the clients are the same."""
    scores = {
        (cell.method, cell.seed): np.array(run.summary["client_accuracy"], float)
        for cell, run in column.found.items()
        if cell.recipe == "paper"
    }
    seeds = [seed for method, seed in scores if method == "fedmrl" and ("fedproto", seed) in scores]
    gains = [scores["fedmrl", seed] - scores["fedproto", seed] for seed in seeds]
    return [each[~np.isnan(each)] for each in gains]


_COSTS = {  # each with its axis, and its column and unit in the table
    "rounds": ("Rounds", "Rounds", 1),
    "parameters": ("Parameters exchanged", "Million parameters", 1e6),
    "flops": ("FLOPs", "GFLOPs", 1e9),
    "bytes": (None, "MB", 1e6),
}


def _cost(runs: CellRuns, kind: str, unit: float = 1) -> Spread | None:
    costs = [run.cost_to(BENCHMARKS[runs.cell.data].target) for run in runs.runs]
    return Spread.of([cost[kind] / unit if cost else None for cost in costs])


def cost_to_target(title: str, found: CellRuns) -> Iterator[Exhibit]:
    data_sets = [runs for _, runs in sorted(found.by(lambda cell: cell.data).items())]
    drawn = {kind: axis for kind, (axis, _, _) in _COSTS.items() if axis}
    panels = Panels(len(drawn) * len(data_sets), columns=len(drawn))
    for of_data in data_sets:
        counts = sorted({cell.clients for cell in of_data.found})
        for kind, axis in drawn.items():
            axes, heights = panels.next(f"{of_data.data}, to {BENCHMARKS[of_data.cell.data].target:g}%", "", axis), {}
            for method in of_data.methods():
                by_count = method.by(lambda cell: cell.clients)
                spreads = {count: _cost(runs, kind) or "not reached" for count, runs in by_count.items()}
                heights[method.cell.label] = [spreads.get(count, "not run") for count in counts]
            panels.bars(axes, [f"N={count}" for count in counts], heights)
            means = [each.mean for row in heights.values() for each in row if isinstance(each, Spread) and each.mean]
            if not means:
                axes.set_yticks([])
            elif max(means) > 30 * min(means):
                axes.set(yscale="log", ylim=(min(means) / 5, None))
            else:
                axes.locator_params("y", integer=True, steps=[1, 2, 5, 10])
            axes.yaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())

    rows: list[list[Value]] = []
    for names, runs in found.rows():
        target = BENCHMARKS[runs.cell.data].target
        reached = f"{sum(run.cost_to(target) is not None for run in runs.runs)} of {len(runs.runs)}"
        rows.append(
            [*names, f"{target:g}%", reached, *(_cost(runs, kind, unit) for kind, (*_, unit) in _COSTS.items())]
        )
    table = Table(
        [*ROW_COLUMNS, "Target", "Seeds that reach it", *(column for _, column, _ in _COSTS.values())], rows, 3
    )
    note = (
        "Up to the first round that reaches the target by the authors' metric: one client's cost in a round, "
        f"summed over the rounds. Exchanges count both ways. {found.budget_note}"
    )
    yield Exhibit("fig4", title, note, table, panels.finished(found.budget_note))


def by_partition(title: str, found: CellRuns) -> Iterator[Exhibit]:
    def place(cell: Cell) -> tuple[str, float]:
        kind, _, number = cell.partition.partition(":")
        return {"classes": "Classes per client", "dirichlet": "Dirichlet concentration"}[kind], float(number)

    yield _sweep(title, found, place)


def by_width(title: str, found: CellRuns) -> Iterator[Exhibit]:
    yield _sweep(title, found, lambda cell: ("Shared width d1", cell.d1 or 0))


def _sweep(title: str, found: CellRuns, place: Callable[[Cell], tuple[str, float]]) -> Exhibit:
    """`place` gives a cell's axis, and its place on that."""
    sweeps = [runs for column in found.columns() for runs in column.by(lambda cell: place(cell)[0]).values()]
    panels, rows = Panels(len(sweeps), columns=2), list[list[Value]]()
    for sweep in sweeps:
        axis = place(sweep.cell)[0]
        axes = panels.next(sweep.place, axis, _ACCURACY)
        axes.set_xticks(sorted({place(cell)[1] for cell in sweep.found}))
        for names, method in sweep.rows():
            points = {x: runs.runs for x, runs in sorted(method.by(lambda cell: place(cell)[1]).items())}
            panels.points(axes, method.cell.label, {x: over_seeds(runs, "accuracy") for x, runs in points.items()})
            rows += [[*names, axis, f"{x:g}", *accuracies(runs)] for x, runs in points.items()]
    table = Table([*ROW_COLUMNS, "Setting", "Value", *ACCURACY_COLUMNS], rows, labels=4)
    note = f"{ACCURACY_NOTE} {found.budget_note}"
    return Exhibit(found.cell.exhibit, title, note, table, panels.finished(found.budget_note))


def by_variant(title: str, found: CellRuns) -> Iterator[Exhibit]:
    def scores(runs: CellRuns) -> list[Spread | None]:
        return [over_seeds(runs.runs, "accuracy_by_variant", variant) for variant in VARIANTS]

    panels = Panels(len(found.columns()), columns=2)
    for column in found.columns():
        heights = {method.cell.label: [each or "" for each in scores(method)] for method in column.methods()}
        panels.bars(panels.next(column.place, "", _ACCURACY), [name.replace("-", "-\n") for name in VARIANTS], heights)
    rows = [[*names, len(runs.runs), *scores(runs)] for names, runs in found.rows()]
    note = f"Mean test accuracy of all clients after the last round, in percent. {found.budget_note}"
    yield Exhibit(
        "fig7", title, note, Table([*ROW_COLUMNS, "Seeds", *VARIANTS], rows, 3), panels.finished(found.budget_note)
    )
