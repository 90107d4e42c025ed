"""This simulator with its defaults: its snapshots, its log and its validation scores are all on the clock."""

import tempfile
from contextlib import suppress
from typing import Any

from benchmarks.training.work import Timing, Work
from simulator import simulate


class _LastRound(Exception):
    """Skips the final scoring of all clients, which the other systems do not do either."""


def measure(work: Work, workers: int, precision: str) -> Timing:
    rounds = []

    def note(line: dict[str, Any]) -> None:
        rounds.append(Timing(line["samples"], line["seconds"], line["loss"]))
        if line["round"] == work.rounds:
            raise _LastRound

    with tempfile.TemporaryDirectory() as out, suppress(_LastRound):
        simulate(work.settings(precision), out, device=work.device, workers=workers, on_round=note)
    return Timing.of(rounds)
