"""A study's runs, several at a time on one pool of workers."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from fedmrl.errors import FedMRLError, InputError
from fedmrl.files import hold_folder, make_folder
from simulator.paper.budgets import CLIENTS_A_ROUND, budget_for
from simulator.paper.cells import Cell, cells_for, usual_partition
from simulator.paper.plan import Line, Plan, effort_a_round, in_words
from simulator.paper.study import Study
from simulator.pools import Pool, open_pool
from simulator.rounds import rehearse, simulate_on
from simulator.settings import Settings

log = logging.getLogger(__name__)

_WORKERS_A_RUN = 8
_TIMED_ROUNDS = 5
_NEWS_SECONDS = 60


@dataclass(frozen=True)
class Estimate:
    seconds: float
    workers: Sequence[str]

    @property
    def in_words(self) -> str:
        return in_words(self.seconds)


class RunsFailed(FedMRLError):
    """Some runs could not finish. All others have."""

    def __init__(self, failures: list[str], finished: int) -> None:
        super().__init__(f"{len(failures)} of the runs failed, and their cells are empty. {failures[0]}")
        self.finished = finished


def reproduce(
    exhibits: Sequence[str],
    out: str | Path,
    *,
    budget: str = "full",
    seeds: int | None = None,
    rounds: int | None = None,
    epochs: int | None = None,
    data: Sequence[str] = (),
    clients: Sequence[int] = (),
    methods: Sequence[str] = (),
    core: bool = False,
    keep_weights: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    on_plan: Callable[[list[Line]], None] | None = None,
    on_estimate: Callable[[Estimate], None] | None = None,
) -> None:
    """Run or resume, in the folder `out`, all that the tables and figures in `exhibits` need."""
    chosen, study = budget_for(budget, seeds, rounds, epochs), Study(Path(out))
    study.check(chosen)
    cells = cells_for(exhibits, chosen, data, clients, methods, core)
    plan = Plan(study, chosen, cells)
    lines = plan.lines()
    if on_plan:
        on_plan(lines)
    runs, effort = sum(line.new for line in lines), sum(line.effort for line in lines)

    with closing(open_pool(Settings(data=""), device, workers, ray)) as pool:
        estimate = _estimate(pool, cells[0].data, runs, effort) if runs else Estimate(0, [])
        if on_estimate and runs:
            on_estimate(estimate)
        if dry_run:
            return
        make_folder(study.path)
        # One BLAS thread throughout: runs that each set and restored that limit would undo it for one another.
        with hold_folder(study.path), threadpool_limits(1):
            study.check(chosen)
            lanes = _Lanes(pool, plan, len(estimate.workers), effort, keep_weights)
            lanes.run(interruptible=not ray)


def _estimate(pool: Pool, data: str, runs: int, effort: float) -> Estimate:
    """From a few real rounds. The fastest is the one that had least to load and compile."""
    cell = Cell("table1", data, 100, "fedmrl", "paper", 0, usual_partition(data))
    settings = cell.settings(budget_for("full", None, _TIMED_ROUNDS, 1))
    fastest = min(line["seconds"] for line in rehearse(pool, settings))
    workers = pool.placement
    side_by_side = min(max(1, len(workers) / CLIENTS_A_ROUND), runs)
    return Estimate(effort / effort_a_round(settings) * fastest / side_by_side, workers)


class _Stopped(Exception):
    pass


class _Lanes:
    """A round has ten jobs and ends on the server, so one run leaves workers idle. Each lane is a thread with a run."""

    def __init__(self, pool: Pool, plan: Plan, workers: int, effort: float, keep_weights: bool) -> None:
        self._pool, self._plan, self._keep_weights = pool, plan, keep_weights
        self._threads = ThreadPoolExecutor(1 + math.ceil((workers - 1) / _WORKERS_A_RUN) if workers else 1)
        self._started: dict[Path, Future[None]] = {}
        self._failures: list[str] = []
        self._stopping, self._counting = threading.Event(), threading.Lock()
        self._effort, self._done = effort, 0.0
        self._began = self._told = time.monotonic()

    def run(self, interruptible: bool) -> None:
        """An `interruptible` pool can be closed under the lanes, which then need not finish their rounds."""
        try:
            self._start(self._plan.settled())
            self._wait(self._plan.trials.values())
            cells = self._plan.settled(despite_failures=True)
            self._start(cells)
            self._wait(cells.values())
        finally:
            self._stopping.set()
            self._threads.shutdown(wait=False, cancel_futures=True)
            if interruptible:
                self._pool.close()
            self._threads.shutdown()
        if self._failures:
            raise RunsFailed(self._failures, len(self._started) - len(self._failures))

    def _start(self, cells: dict[Cell, Settings]) -> None:
        self._plan.study.add(self._plan.budget, cells, asked=self._plan.cells)
        for settings in cells.values():
            if (path := self._plan.study.run_for(settings).path) not in self._started:
                self._started[path] = self._threads.submit(self._finish, settings)

    def _wait(self, runs: Iterable[Settings]) -> None:
        """An error in any run, awaited or not, ends the wait."""
        awaited = {self._started[self._plan.study.run_for(settings).path] for settings in runs}
        finished = as_completed(self._started.values())
        while awaited:
            (future := next(finished)).result()
            awaited.discard(future)

    def _finish(self, settings: Settings) -> None:
        folder = self._plan.study.run_for(settings)
        if not folder.is_finished():
            try:
                simulate_on(self._pool, settings, folder.path, partial(self._count, effort_a_round(settings)))
            except InputError as error:
                self._failures.append(f"{folder.path.name}: {error}")
                log.error("%s", self._failures[-1])
                return
            log.info("finished %s", folder.path.name)
        if not self._keep_weights:
            folder.drop_weights()

    def _count(self, effort: float, line: dict[str, Any]) -> None:
        if self._stopping.is_set():
            raise _Stopped
        with self._counting:
            self._done, now = self._done + effort, time.monotonic()
            if now - self._told > _NEWS_SECONDS:
                self._told, share = now, min(self._done / self._effort, 1)
                log.info("%.0f%% done, about %s left", 100 * share, in_words((now - self._began) * (1 / share - 1)))
