"""Runs of `fedmrl simulate`, side by side. Those that differ only in their seed make one row."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simulator.folder import flattened
from simulator.methods import title
from simulator.paper.budgets import budget_for
from simulator.paper.cells import BENCHMARKS, Cell, usual_partition
from simulator.paper.published import SOURCE, published
from simulator.reports.page import Exhibit
from simulator.reports.plots import Panels
from simulator.reports.results import ACCURACY_COLUMNS, ACCURACY_NOTE, COST_COLUMNS, Run, accuracies, costs, grouped
from simulator.reports.tables import Table, Value

_NAMED = ("method", "recipe name", "data", "clients", "partition", "rounds", "recipe epochs")
_MAY_DIFFER_IN_A_ROW = ("seed", "paper_metrics")


def comparison(runs: Sequence[Run]) -> Exhibit:
    groups = [
        list({run.settings["seed"]: run for run in group}.values())
        for group in grouped(runs, lambda run: json.dumps(_setting(run.settings))).values()
    ]
    panels, rows = Panels(1, columns=1, wide=True), list[list[Value]]()
    axes = panels.next("", "Round", "Validation accuracy (%)")
    for number, group in enumerate(groups, 1):
        first, settings = group[0], group[0].settings
        method, others = title(settings["method"]), _differences(first, [each[0] for each in groups])
        names = [", ".join(run.folder.path.name for run in group), method, settings["recipe"]["name"]]
        names += [Path(settings["data"]).name, settings["clients"], settings["partition"], first.length, others]
        rows.append([number, *names, *accuracies(group), _published(first), *costs(group)])
        curves = [{line["round"]: line["validation_accuracy"] for line in run.rounds} for run in group]
        panels.curve(axes, f"{number}. {method} ({first.folder.path.name})", curves, smoothed=False)
    header = ["Row", "Runs", "Method", "Recipe", "Data", "N", "Partition", "Length", "Other settings"]
    table = Table([*header, *ACCURACY_COLUMNS, "Published", *COST_COLUMNS], rows, labels=len(header))
    note = f"{ACCURACY_NOTE} Those two and the FLOPs need --paper-metrics. Seeds give a mean and standard deviation."
    footer = (
        f"Each round's own clients, right after their training. {'; '.join(dict.fromkeys(run.length for run in runs))}."
    )
    return Exhibit("runs", "Runs", f"{note} {SOURCE}", table, panels.finished(footer))


def _setting(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flattened(settings).items() if key not in _MAY_DIFFER_IN_A_ROW}


def _differences(run: Run, everyone: Sequence[Run]) -> str:
    """What no column shows, and yet sets it apart from a run of the same method and recipe."""
    own = _setting(run.settings)
    peers = [_setting(each.settings) for each in everyone]
    peers = [each for each in peers if all(each[key] == own[key] for key in ("method", "recipe name"))]
    differing = [key for key in own if key not in _NAMED and any(each.get(key) != own[key] for each in peers)]
    return ", ".join(f"{key.rpartition(' ')[2]}={own[key]}" for key in differing)


def _published(run: Run) -> str:
    """For a run that is one of the paper's cells in all but its length and the method's options."""
    settings = run.settings
    data, clients, homogeneous = settings["data"], settings["clients"], len(settings["models"]) == 1
    if data not in BENCHMARKS or not (number := published(settings["method"], data, clients, homogeneous)):
        return ""
    cell = Cell("table1", data, clients, "fedmrl", "paper", 0, usual_partition(data), None, homogeneous)
    theirs = cell.settings(budget_for("full", None, settings["rounds"], settings["recipe"]["epochs"]))
    expected, own = _setting(theirs.model_dump(mode="json")), _setting(settings)
    return number if all(own.get(key) == expected[key] for key in expected.keys() - {"method", "precision"}) else ""
