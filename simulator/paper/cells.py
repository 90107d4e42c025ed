"""The runs behind each table and figure of the paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from fedmrl.errors import InputError
from fedmrl.models.catalog import PAPER_CNNS
from fedmrl.recipes import RECIPES, recipe_for
from simulator.methods import candidates, title, with_method_spelled_out
from simulator.paper.budgets import Budget, participation
from simulator.settings import Settings


class Benchmark(NamedTuple):
    title: str
    classes: tuple[int, ...]
    """Classes for each client: in Figure 5 all of these, and elsewhere the first."""
    target: float
    """The accuracy of Figure 4."""


BENCHMARKS = {
    "cifar10": Benchmark("CIFAR-10", (2, 4, 6, 8, 10), 90),
    "cifar100": Benchmark("CIFAR-100", (10, 30, 50, 70, 90, 100), 50),
}
CLIENTS = (10, 50, 100)
DIRICHLET = (0.1, 0.2, 0.3, 0.4, 0.5)
MOST_SEEDS = 100

_TABLE = ("standalone", "lg-fedavg", "fd", "fedproto", "fml", "fedkd", "fedapen", "fedgh", "fedtgp", "fedavg-ft")
_PAIR = ("fedproto", "fedmrl")
_CORE = ("standalone", *_PAIR)
ROWS = {
    "table1": (*_TABLE, "fedmrl", "fedavg-ft@edge", "fedmrl@edge"),
    "table3": (*_TABLE, "fedmrl"),
    "fig3": _PAIR,
    "fig4": _PAIR,
    "fig5": _PAIR,
    "fig6": ("fedmrl", "fedmrl-no-mrl", "fedmrl-e"),
    "fig7": ("fedmrl", "fedmrl@edge"),
}
"""The methods in each table and figure: under the recipe `paper`, or as METHOD@RECIPE."""
TUNING = "tuning"


@dataclass(frozen=True)
class Cell:
    """One seed of one number in a table, or of one point in a figure."""

    exhibit: str
    data: str
    clients: int
    method: str
    recipe: str
    seed: int
    partition: str
    d1: int | None = None
    homogeneous: bool = False
    options: tuple[tuple[str, float], ...] = ()
    """Only in a trial. Other cells take those of their best trial."""

    @property
    def label(self) -> str:
        return title(self.method) + ("" if self.recipe == "paper" else f", {self.recipe} recipe")

    def settings(self, budget: Budget) -> Settings:
        rounds, epochs = budget.length(self.clients, self.recipe, sweep=self.exhibit in ("fig5", "fig6", TUNING))
        shared = "cnn-1" if self.homogeneous and self.recipe == "paper" else None
        settings = Settings(
            data=self.data,
            method=self.method,
            options=dict(self.options),
            recipe=recipe_for(self.recipe, epochs=epochs, d1=self.d1, shared=shared),
            clients=self.clients,
            participation=participation(self.clients),
            partition=self.partition,
            rounds=rounds,
            models=["cnn-1"] if self.homogeneous else list(PAPER_CNNS),
            seed=self.seed,
            paper_metrics=True,
        )
        return with_method_spelled_out(settings)

    def trials(self, budget: Budget) -> list["Cell"]:
        """The runs whose validation accuracy decides the method's options: one set for each column of a table."""
        if self.exhibit == TUNING:
            return []
        usual = replace(self, exhibit=TUNING, seed=0, partition=usual_partition(self.data), d1=None)
        return [replace(usual, options=tuple(each.items())) for each in candidates(self.settings(budget))]


def usual_partition(data: str) -> str:
    return f"classes:{BENCHMARKS[data].classes[0]}"


def cells_for(
    exhibits: Sequence[str],
    budget: Budget,
    data: Sequence[str] = (),
    clients: Sequence[int] = (),
    methods: Sequence[str] = (),
    core: bool = False,
) -> list[Cell]:
    """An empty choice stands for all that the paper has. `core` keeps all methods only in Table 1's last column."""
    if budget.seeds > MOST_SEEDS:
        raise InputError(f"--seeds must be at most {MOST_SEEDS}, not {budget.seeds}.")
    exhibits = _among(exhibits, [*ROWS, "all"], "a table or figure")
    data, clients = _among(data, list(BENCHMARKS), "one of the paper's data sets"), sorted(set(clients or CLIENTS))
    if clients[0] < 1:
        raise InputError(f"--clients must be at least 1, not {clients[0]}.")
    asked = list(dict.fromkeys(map(_row, methods)))

    cells = []
    for exhibit in [name for name in ROWS if name in exhibits or "all" in exhibits]:
        counts = clients[-1:] if exhibit in ("fig5", "fig6", "fig7") or (core and exhibit == "table3") else clients
        for name, count, (method, recipe) in product(data, counts, _rows(exhibit, asked)):
            in_every_column = method in _CORE and recipe == "paper"
            if (
                core
                and exhibit.startswith("table")
                and not in_every_column
                and (exhibit, count) != ("table1", clients[-1])
            ):
                continue
            first = Cell(exhibit, name, count, method, recipe, 0, usual_partition(name), None, exhibit == "table3")
            cells += [replace(cell, seed=seed) for cell in _swept(first, budget) for seed in range(budget.seeds)]
    if not cells:
        raise InputError(f"{', '.join(exhibits)} has no row for {', '.join(methods)}. Choose other --methods.")
    return cells


def _swept(cell: Cell, budget: Budget) -> Iterator[Cell]:
    if cell.exhibit == "fig5":
        yield from (replace(cell, partition=f"classes:{count}") for count in BENCHMARKS[cell.data].classes)
        yield from (replace(cell, partition=f"dirichlet:{alpha}") for alpha in DIRICHLET)
    elif cell.exhibit == "fig6":
        yield from (replace(cell, d1=width) for width in budget.widths)
    else:
        yield cell


def _rows(exhibit: str, asked: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Tables take any method. The comparisons with FedProto take the user's own too."""
    usual = [_row(name) for name in ROWS[exhibit]]
    if not asked or exhibit.startswith("table"):
        return asked or usual
    return [row for row in asked if row in usual or (ROWS[exhibit] == _PAIR and ":" in row[0])]


def _row(name: str) -> tuple[str, str]:
    method, _, recipe = name.strip().rpartition("@")
    method, recipe = (method, recipe.lower()) if method and recipe.lower() in RECIPES else (name, "paper")
    return with_method_spelled_out(Settings(data="", method=method)).method, recipe


def _among(names: Sequence[str], known: list[str], kind: str) -> list[str]:
    """`CIFAR-10` is `cifar10`, and `Figure 3` is `fig3`."""
    tidy = {"".join(filter(str.isalnum, name.lower())).replace("figure", "fig"): name for name in names}
    for name, typed in tidy.items():
        if name not in known:
            raise InputError(f"'{typed}' is not {kind}. Choose from: {', '.join(known)}.")
    return [name for name in known if name in tidy or not tidy]
