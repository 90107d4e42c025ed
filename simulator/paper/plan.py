"""What a command still has to run, and about how much work that is."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from simulator.paper.budgets import TRAINING_SAMPLES, Budget
from simulator.paper.cells import Cell
from simulator.paper.study import Study
from simulator.settings import Settings

# Rough times against an epoch of FedMRL under `paper`, from `benchmarks.methods`. They serve only the estimate.
_AN_EPOCH = dict.fromkeys(["standalone", "lg-fedavg", "fd", "fedproto", "fedgh", "fedtgp"], 0.6)
_AN_EPOCH |= {"fedavg": 0.45, "fedavg-ft": 0.45}
_ONCE_A_ROUND = {"fd": 0.2, "fedproto": 0.2, "fedgh": 0.2, "fedtgp": 1.1, "fedkd": 0.25}
_EDGE_ADDS = 1.5
_HOMOGENEOUS_TIMES = 1.5
_SCORING = 12_000
"""Reading the data and scoring all clients takes about as long as training on this many samples."""


@dataclass(frozen=True)
class Line:
    """One table or figure of a plan. A run that several share is counted as new in the first."""

    exhibit: str
    runs: int
    new: int
    samples: int
    effort: float
    methods: tuple[str, ...]
    lengths: tuple[str, ...]


class Plan:
    def __init__(self, study: Study, budget: Budget, cells: Iterable[Cell]) -> None:
        self.study, self.budget = study, budget
        self._trials = {cell: cell.trials(budget) for cell in cells}
        self.cells = list(self._trials)
        self.trials = {trial: trial.settings(budget) for trials in self._trials.values() for trial in trials}

    def settled(self, despite_failures: bool = False) -> dict[Cell, Settings]:
        """The trials, and then each cell that waits for none of them."""
        runs = {trial: self.study.run_for(settings) for trial, settings in self.trials.items()}
        scores = {trial: run.results()["validation_accuracy"] or 0 for trial, run in runs.items() if run.is_finished()}
        known = dict(self.trials)
        for cell, trials in self._trials.items():
            done = [trial for trial in trials if trial in scores]
            if not trials:
                known[cell] = cell.settings(self.budget)
            elif done == trials or (done and despite_failures):
                best = self.trials[max(done, key=scores.__getitem__)]
                known[cell] = cell.settings(self.budget).model_copy(update={"options": best.options})
        return known

    def lines(self) -> list[Line]:
        """A cell that waits for its trials is counted with a first guess of its options: which wins changes no cost."""
        guessed = {cell: cell.settings(self.budget) for cell in self._trials}
        by_exhibit: dict[str, dict[Cell, Settings]] = {}
        for cell, settings in (self.trials | guessed | self.settled()).items():
            by_exhibit.setdefault(cell.exhibit, {})[cell] = settings
        lines, seen = [], set[Path]()
        for exhibit, cells in by_exhibit.items():
            runs = {self.study.run_for(settings).path: settings for settings in cells.values()}
            new = [each for path, each in runs.items() if path not in seen and not self.is_finished(each)]
            seen |= runs.keys()
            left = [(each, each.rounds - self.study.run_for(each).progress().round) for each in new]
            samples = sum(rounds * samples_a_round(each) for each, rounds in left)
            effort = sum(rounds * effort_a_round(each) + _SCORING for each, rounds in left)
            labels = tuple(dict.fromkeys(cell.label for cell in cells))
            lengths = tuple(dict.fromkeys(f"{each.rounds}x{each.recipe.epochs}" for each in runs.values()))
            lines.append(Line(exhibit, len(runs), len(new), samples, effort, labels, lengths))
        return lines

    def is_finished(self, settings: Settings) -> bool:
        return self.study.run_for(settings).is_finished()


def samples_a_round(settings: Settings) -> int:
    return round(TRAINING_SAMPLES * (settings.participation or 1) * settings.recipe.epochs)


def effort_a_round(settings: Settings) -> float:
    """In samples of FedMRL under the recipe `paper`."""
    epoch = _AN_EPOCH.get(settings.method, 1.0) * (_HOMOGENEOUS_TIMES if len(settings.models) == 1 else 1)
    epoch += _EDGE_ADDS if settings.recipe.name == "edge" else 0
    return (epoch + _ONCE_A_ROUND.get(settings.method, 0) / settings.recipe.epochs) * samples_a_round(settings)


def in_words(seconds: float) -> str:
    for unit, length in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} seconds"
