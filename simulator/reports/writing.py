"""`fedmrl report`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from fedmrl.errors import InputError
from fedmrl.files import make_folder, write_atomic
from simulator.folder import RunFolder, is_run
from simulator.methods import METHODS
from simulator.paper.cells import TUNING, Cell
from simulator.paper.study import Study, is_study
from simulator.reports import paper_figures, paper_tables, plots
from simulator.reports.cell_runs import CellRuns
from simulator.reports.own_runs import comparison
from simulator.reports.page import Exhibit, files_of
from simulator.reports.results import Run

log = logging.getLogger(__name__)

EXHIBITS: dict[str, tuple[str, Callable[[str, CellRuns], Iterator[Exhibit]]]] = {
    "table1": ("Table 1: unlike private models", paper_tables.accuracy_tables),
    "table3": ("Table 3: one architecture for all", paper_tables.accuracy_tables),
    "fig3": ("Figure 3: accuracy by round", paper_figures.by_round),
    "fig4": ("Figure 4: the cost of reaching a target", paper_figures.cost_to_target),
    "fig5": ("Figure 5: more and less skewed data", paper_figures.by_partition),
    "fig6": ("Figure 6: the shared width, with and without MRL", paper_figures.by_width),
    "fig7": ("Figure 7: the four inference variants", paper_figures.by_variant),
    TUNING: ("Settings chosen on validation data", paper_tables.tuning_table),
}


def report(folders: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Report on runs, studies, or folders of either, and return the page.

    By default `out` is `report`: within a lone folder, or for several in the working directory.
    """
    paths = list(dict.fromkeys(found.resolve() for folder in folders for found in _within(Path(folder))))
    studies = [Study(path) for path in paths if is_study(path)]
    runs = [RunFolder(path) for path in paths if is_run(path)]
    for run in runs:
        if not run.is_finished():
            log.warning("%s has not finished, and is left out", run.path)

    with plots.style():
        exhibits = []
        for number, study in enumerate(studies, 1):
            for each in _exhibits(study):
                apart = replace(each, name=f"{number}-{each.name}", title=f"{each.title} ({study.path.name})")
                exhibits.append(apart if len(studies) > 1 else each)
        if finished := [Run(run) for run in runs if run.is_finished()]:
            exhibits.append(comparison(finished))
        if not exhibits:
            raise InputError(f"no run in {', '.join(map(str, folders))} has finished yet. Its command resumes it.")
        files = files_of(exhibits)

    out = Path(out or (Path(folders[0], "report") if len(folders) == 1 else "report"))
    make_folder(out)
    for name, content in files.items():
        write_atomic(out / name, content)
    return out / "report.html"


def _within(folder: Path) -> list[Path]:
    if is_run(folder) or is_study(folder):
        return [folder]
    found = [path for path in sorted(folder.glob("*")) if path.is_dir() and (is_run(path) or is_study(path))]
    if not found and not (folder / "report.html").is_file():  # `runs/*` also matches an earlier report
        raise InputError(f"{folder} holds no run of `fedmrl simulate` or `fedmrl reproduce`.")
    return found


def _exhibits(study: Study) -> Iterator[Exhibit]:
    def order(cell: Cell) -> tuple[bool, int]:
        return cell.recipe != "paper", [*METHODS, cell.method].index(cell.method)

    cells, run_in = study.cells(), cache(lambda path: Run(RunFolder(path)))
    finished = {cell: run_in(cells[cell].path) for cell in sorted(cells, key=order) if cells[cell].is_finished()}
    unfinished = tuple(cell for cell in [*cells, *study.waiting()] if cell not in finished)
    found = CellRuns(study.budget().name, finished, unfinished).by(lambda cell: cell.exhibit)
    for name, (title, make) in EXHIBITS.items():
        if name in found:
            missing = len(found[name].unfinished)
            gap = f" Unfinished runs, which are left out: {missing}." if missing else ""
            yield from (replace(each, note=each.note + gap) for each in make(title, found[name]))
