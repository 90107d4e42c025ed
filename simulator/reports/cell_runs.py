"""The finished runs of one table or figure of a study."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from simulator.paper.cells import BENCHMARKS, Cell
from simulator.reports.results import Key, Run, counted, grouped
from simulator.reports.tables import PLUS_MINUS

ROW_COLUMNS = ("Data", "N", "Method")


@dataclass(frozen=True)
class CellRuns:
    budget: str
    found: dict[Cell, Run]
    unfinished: tuple[Cell, ...] = ()

    def by(self, key: Callable[[Cell], Key]) -> "dict[Key, CellRuns]":
        unfinished = grouped(self.unfinished, key)
        return {
            each: CellRuns(self.budget, {cell: self.found[cell] for cell in cells}, tuple(unfinished.get(each, ())))
            for each, cells in grouped(self.found, key).items()
        }

    def columns(self) -> "list[CellRuns]":
        """By data set and number of clients."""
        return [runs for _, runs in sorted(self.by(lambda cell: (cell.data, cell.clients)).items())]

    def methods(self) -> "list[CellRuns]":
        return list(self.by(lambda cell: (cell.method, cell.recipe)).values())

    def rows(self) -> "Iterator[tuple[list[str | int], CellRuns]]":
        """Each method of each column, under the names of `ROW_COLUMNS`."""
        for column in self.columns():
            for runs in column.methods():
                yield [runs.data, runs.cell.clients, runs.cell.label], runs

    @property
    def runs(self) -> list[Run]:
        return list(self.found.values())

    @property
    def cell(self) -> Cell:
        """Any one, for what all have in common."""
        return next(iter(self.found))

    @property
    def data(self) -> str:
        return BENCHMARKS[self.cell.data].title

    @property
    def place(self) -> str:
        return f"{self.data}, N={self.cell.clients}"

    @property
    def budget_note(self) -> str:
        """Read off the runs themselves."""

        def where(cell: Cell) -> str:
            return f"N={cell.clients}" + ("" if cell.recipe == "paper" else f" under {cell.recipe}")

        cells = sorted(self.found, key=lambda cell: (cell.clients, cell.recipe != "paper"))
        lengths = dict.fromkeys(f"{self.found[cell].length} at {where(cell)}" for cell in cells)
        points = grouped(cells, lambda cell: replace(cell, seed=0))
        fewest, most = min(map(len, points.values())), max(map(len, points.values()))
        seeds = f"{fewest} to " * (fewest < most) + counted(most, "seed")
        spread = f", mean {PLUS_MINUS} sd" * (most > 1)
        return f"{self.budget.capitalize()} budget: {', '.join(lengths)}; {seeds}{spread}."
