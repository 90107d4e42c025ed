"""A simulation from its first round to its summary."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from fedmrl.allocator import keep_freed_memory
from fedmrl.errors import InputError
from fedmrl.seeds import generator
from fedmrl.shared_model import Update
from simulator.clients import Client, fingerprint, make_clients
from simulator.folder import Progress, RunFolder
from simulator.guards import guard_for
from simulator.jobs import Job, Result, labels_of, overwrite, write_inputs
from simulator.methods import server_for
from simulator.pools import Pool, open_pool
from simulator.settings import Settings
from simulator.summary import authors_accuracy, mean_accuracy, mean_scores, write_summary

log = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 60
VALIDATE_EVERY = 10
_WORKERS_START_SECONDS = 1.0
"""Workers load torch for at least this long. Inputs that are written meanwhile hold up no round."""

Watcher = Callable[[dict[str, Any]], None]


def simulate(
    settings: Settings,
    out: str | Path,
    *,
    device: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    on_round: Watcher | None = None,
) -> dict[str, Any]:
    """Run or resume the simulation in the folder `out`, and return its summary.

    `on_round` is given each line of `rounds.jsonl` as it is written. Workers are fresh processes that import the main
    module, so a script calls this under `if __name__ == "__main__"`.
    """
    with closing(open_pool(settings, device, workers, ray)) as pool:
        return simulate_on(pool, settings, Path(out), on_round)


def simulate_on(pool: Pool, settings: Settings, out: Path, on_round: Watcher | None = None) -> dict[str, Any]:
    """The same on workers that are already there. Several threads may share them."""
    keep_freed_memory()
    folder = RunFolder(out)
    clients, settings = make_clients(settings)
    with folder.opened(settings, fingerprint(clients)) as progress:
        if folder.is_finished():
            return folder.results()
        simulation = _Simulation(settings, clients, folder, progress, pool)
        simulation.train(on_round)
        return simulation.summarise()


def rehearse(pool: Pool, settings: Settings) -> list[dict[str, Any]]:
    """The log of a run that is made only to be timed. Nobody is scored at its end, and nothing is kept."""
    keep_freed_memory()
    clients, settings = make_clients(settings)
    with tempfile.TemporaryDirectory(prefix="fedmrl-") as out:
        folder = RunFolder(Path(out))
        with folder.opened(settings, fingerprint(clients)) as progress:
            _Simulation(settings, clients, folder, progress, pool).train(None)
        return folder.rounds()


class _Simulation:
    def __init__(
        self, settings: Settings, clients: dict[str, Client], folder: RunFolder, progress: Progress, pool: Pool
    ) -> None:
        self.settings, self.clients, self.folder, self.pool = settings, clients, folder, pool
        self.task = next(iter(clients.values())).data.task
        self.server = server_for(settings)
        ready_by = time.monotonic() + _WORKERS_START_SECONDS
        for name in takewhile(lambda _: time.monotonic() < ready_by, clients):
            self._inputs(name)
        first, self.hardware = pool.begin(settings, self.task)
        eligible = [name for name, client in clients.items() if len(client.data.train)]
        self.guard = guard_for(settings, self.server, first, eligible)
        self.progress, self.shared = progress, folder.shared_model(progress) if progress.round else first
        self.saved_round = progress.round
        self.seconds_per_sample: dict[str, float] = {}
        """By model, as last measured. It orders a round's jobs, which changes no result."""

    def train(self, on_round: Watcher | None) -> None:
        saved_at = clock = time.perf_counter()
        try:
            while self.progress.round < self.settings.rounds:
                line = self._round(clock)
                clock += line["seconds"]
                if on_round:
                    on_round(line)
                if clock - saved_at > SNAPSHOT_SECONDS:
                    self._save()
                    saved_at = clock
        finally:
            self._save()

    def _round(self, started: float) -> dict[str, Any]:
        settings, before = self.settings, self.progress
        round = before.round + 1
        selected = self.guard.select(round)
        present = [
            name for name in selected if generator(settings.seed, "drop", name, round).random() >= settings.dropout
        ]
        downloads = self._publish(selected)
        results = self._train(present, downloads, round)
        reported = {name: results[name] for name in present if not results[name].diverged}
        diverged = [name for name in present if name not in reported]
        if diverged and not reported and not before.last_trained:
            raise InputError(f"every client diverged in round {round}. Lower --lr from {settings.recipe.lr}.")
        if diverged:
            log.warning("round %d: training diverged on %s, which keep their earlier state", round, ", ".join(diverged))

        files = {name: self._update_file(position) for position, name in enumerate(present)}
        updates = [Update(name, len(self.clients[name].data.train), files[name]) for name in reported]
        shared, bytes_up, more_bytes_down = self.guard.advance(self.shared, updates, round)
        variants = [result.variant for result in reported.values()]
        line: dict[str, Any] = {
            "round": round,
            "selected": selected,
            "reported": list(reported),
            "loss": fmean(result.loss for result in reported.values()) if reported else None,
            "validation_accuracy": mean_accuracy([result.validation for result in reported.values()], variants),
            "test_accuracy": mean_accuracy([result.test for result in reported.values()], variants),
            "samples": sum(result.trained for result in reported.values()),
            "bytes_up": bytes_up,
            "bytes_down": sum(file.stat().st_size for file in downloads.values()) + more_bytes_down,
            "parameters": sum(result.parameters for result in reported.values()),
            "flops": sum(result.flops for result in reported.values()) if settings.paper_metrics else None,
            "seconds": time.perf_counter() - started,
        }
        after = Progress.model_construct(
            round=round,
            last_trained=before.last_trained | dict.fromkeys(reported, round),
            log_bytes=self.folder.log_round(line),
            diverged=before.diverged + len(diverged),
            **{key: getattr(before, key) + line[key] for key in ("samples", "bytes_up", "bytes_down", "seconds")},
        )
        self.progress, self.shared = after, shared  # one statement, so that Ctrl-C saves a whole round
        for name in reported.keys() & before.last_trained.keys():
            self.folder.retire(self.folder.client_file(name, before.last_trained[name]), self.clients[name].model)
        return line

    def _train(self, names: list[str], downloads: dict[str, Path], round: int) -> dict[str, Result]:
        """The longest jobs start first, so that the workers finish together."""
        validate = round % VALIDATE_EVERY == 0 or round == self.settings.rounds
        jobs = []
        for position, name in enumerate(names):
            state = self.folder.next_client_file(name, round, self.clients[name].model)
            writes = {"state": state, "update": self._update_file(position)}
            jobs.append(self._job(name, downloads[name], writes, validate))
        jobs.sort(key=lambda job: -len(job.labels[0]) * self.seconds_per_sample.get(job.model, 1.0))
        results = self.pool.run(jobs)
        for job, result in zip(jobs, results, strict=True):
            pace = result.seconds / len(job.labels[0])
            self.seconds_per_sample[job.model] = (self.seconds_per_sample.get(job.model, pace) * 3 + pace) / 4
        return {job.name: result for job, result in zip(jobs, results, strict=True)}

    def summarise(self) -> dict[str, Any]:
        """Score every client, selected or not, on the final shared model."""
        downloads, rounds = self._publish(list(self.clients)), self.folder.rounds()
        results = self.pool.run([self._job(name, downloads[name], {}) for name in self.clients])
        validation, variants = [result.validation for result in results], [result.variant for result in results]
        return write_summary(
            self.folder.summary,
            test_scores=[result.test for result in results],
            variants=variants,
            bytes_up=self.progress.bytes_up,
            bytes_down=self.progress.bytes_down,
            samples=self.progress.samples,
            seconds=self.progress.seconds,
            settings=self.settings.model_dump(mode="json"),
            hardware=self.hardware | {"workers": self.pool.placement},
            client_names=list(self.clients),
            authors_accuracy=authors_accuracy(rounds),
            parameters=sum(line["parameters"] for line in rounds),
            flops=sum(line["flops"] for line in rounds) if self.settings.paper_metrics else None,
            validation_accuracy=mean_accuracy(validation, variants),
            validation_by_variant=mean_scores(validation),
            faulty_clients=[name for name, client in self.clients.items() if client.fault],
            diverged=self.progress.diverged,
            **self.guard.summary(),
        )

    def _job(self, name: str, download: Path, writes: dict[str, Path], validate: bool = False) -> Job:
        client, reads = self.clients[name], {"inputs": self._inputs(name), "snapshot": download}
        if name in self.progress.last_trained:
            reads["state"] = self.folder.client_file(name, self.progress.last_trained[name])
        labels, round = labels_of(client.data), self.progress.round + 1
        return Job(self.settings, self.task, name, client.model, client.fault, labels, reads, writes, round, validate)

    def _inputs(self, name: str) -> Path:
        if not (file := self.folder.inputs_file(name)).exists():
            write_inputs(self.clients[name].data, file)
        return file

    def _publish(self, names: list[str]) -> dict[str, Path]:
        """Put each client's download where its job reads it. Those that are alike share a file."""
        downloads = self.server.downloads(self.shared, {name: self.clients[name].data.train.y for name in names})
        files = {}
        for position, content in enumerate(dict.fromkeys(downloads.values())):
            files[content] = self.folder.scratch / f"download-{position}"
            overwrite(files[content], content)
        return {name: files[content] for name, content in downloads.items()}

    def _update_file(self, position: int) -> Path:
        return self.folder.scratch / f"update-{position}"

    def _save(self) -> None:
        if self.progress.round > self.saved_round:
            self.folder.save(self.progress, self.shared)
            self.saved_round = self.progress.round
