"""Tables 1 and 3 of the paper, and the trials behind the baselines' settings."""

from collections.abc import Iterator

from simulator.paper.published import SOURCE, published
from simulator.reports.cell_runs import ROW_COLUMNS, CellRuns
from simulator.reports.page import Exhibit
from simulator.reports.results import ACCURACY_COLUMNS, ACCURACY_NOTE, COST_COLUMNS, accuracies, costs, over_seeds
from simulator.reports.tables import Table, Value


def accuracy_tables(title: str, found: CellRuns) -> Iterator[Exhibit]:
    """First as the paper lays it out, and then with every metric."""
    name, counts = found.cell.exhibit, sorted({cell.clients for cell in found.found})
    rows: list[list[Value]] = []
    for _, of_data in sorted(found.by(lambda cell: cell.data).items()):
        for method in of_data.methods():
            by_count = method.by(lambda cell: cell.clients)
            rows.append([method.data, method.cell.label])
            for count in counts:
                runs = by_count.get(count)
                rows[-1] += [over_seeds(runs.runs, "accuracy") if runs else None, _published(method, count)]
    header = ["Data", "Method", *(words for count in counts for words in (f"N={count}", f"Published N={count}"))]
    note = f"Mean test accuracy of all clients after the last round, in percent. {found.budget_note} {SOURCE}"
    yield Exhibit(name, title, note, Table(header, rows, labels=2))

    rows = [
        [*names, *accuracies(runs.runs), _published(runs, runs.cell.clients), *costs(runs.runs)]
        for names, runs in found.rows()
    ]
    table = Table([*ROW_COLUMNS, *ACCURACY_COLUMNS, "Published", *COST_COLUMNS], rows, labels=3)
    note = f"{ACCURACY_NOTE} Costs are totals over all clients. {found.budget_note} {SOURCE}"
    yield Exhibit(f"{name}-metrics", f"{title}, with the authors' metric and the costs", note, table)


def _published(runs: CellRuns, clients: int) -> str:
    cell = runs.cell
    return published(cell.method, cell.data, clients, cell.homogeneous) if cell.recipe == "paper" else ""


def tuning_table(title: str, found: CellRuns) -> Iterator[Exhibit]:
    rows: list[list[Value]] = []
    for homogeneous, of_models in found.by(lambda cell: cell.homogeneous).items():
        for names, trials in of_models.rows():
            best = max(trials.runs, key=lambda run: run.summary["validation_accuracy"] or 0)
            choice = "best so far" if trials.unfinished else "best"
            for cell, run in trials.found.items():
                setting = ", ".join(f"{key}={value:g}" for key, value in cell.options)
                models, score = "CNN-1" if homogeneous else "CNN-1 to 5", over_seeds([run], "validation_accuracy")
                rows.append([*names, models, setting, score, choice if run is best else ""])
    table = Table([*ROW_COLUMNS, "Models", "Setting", "Validation accuracy", "Choice"], rows, labels=5)
    note = f"Each column of a table, and the figures at its N, use the best on validation data. {found.budget_note}"
    yield Exhibit("tuning", title, note, table)
