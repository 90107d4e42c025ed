"""Finished runs, as tables and figures read them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from simulator.folder import RunFolder
from simulator.reports.tables import Spread, Value

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Run:
    folder: RunFolder

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.folder.results()

    @cached_property
    def rounds(self) -> list[dict[str, Any]]:
        return self.folder.rounds()

    @property
    def settings(self) -> dict[str, Any]:
        return self.summary["settings"]

    @property
    def length(self) -> str:
        return f"{counted(self.settings['rounds'], 'round')} of {counted(self.settings['recipe']['epochs'], 'epoch')}"

    def cost_to(self, target: float) -> dict[str, float] | None:
        """Up to the first round whose clients reach `target`: what a client pays that is in all of those rounds."""
        cost = dict.fromkeys(["rounds", "parameters", "bytes", "flops"], 0.0)
        for line in self.rounds:
            clients = max(len(line["reported"]), 1)
            cost["rounds"] += 1
            cost["parameters"] += line["parameters"] / clients
            cost["bytes"] += line["bytes_up"] / clients + line["bytes_down"] / len(line["selected"])
            cost["flops"] += line["flops"] / clients
            if (line["test_accuracy"] or 0) >= target:
                return cost
        return None


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In the order that they first occur."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def over_seeds(runs: Sequence[Run], *keys: str, unit: float = 1) -> Spread | None:
    """Of a value in the summary, or under several `keys` deeper in it."""
    values: list[Any] = [run.summary for run in runs]
    for key in keys:
        values = [value and value.get(key) for value in values]
    return Spread.of([None if value is None else value / unit for value in values])


ACCURACY_COLUMNS = ("Seeds", "Accuracy", "Best round", "Last ten rounds")
ACCURACY_NOTE = (
    "Accuracy is the mean over all clients after the last round, in percent. Best round and last ten rounds are "
    "measured the authors' way: over each round's own clients, right after their training."
)
COST_COLUMNS = ("MB exchanged", "TFLOPs")


def accuracies(runs: Sequence[Run]) -> list[Value]:
    authors = [over_seeds(runs, "authors_accuracy", key) for key in ("best", "last_ten")]
    return [len(runs), over_seeds(runs, "accuracy"), *authors]


def costs(runs: Sequence[Run]) -> list[Value]:
    traffic = Spread.of([(run.summary["bytes_up"] + run.summary["bytes_down"]) / 1e6 for run in runs])
    return [traffic, over_seeds(runs, "flops", unit=1e12)]
