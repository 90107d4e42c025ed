"""`client`: takes part in a federation until its end, doing each job that the agent names in the device's workshop."""

import logging
import time
from pathlib import Path

from edge_client.agent import Agent
from edge_client.connection import Connection
from edge_client.identity import Identity
from edge_client.jobs import Export, Prepare, Train
from edge_client.options import DeviceOptions
from edge_client.profile import read_profile
from edge_client.terms import Terms
from edge_client.workshop import Workshop
from fedmrl.collector import sparing_libraries
from fedmrl.errors import Diverged, FedMRLError, InputError
from fedmrl.files import hold_folder, make_folder, write_atomic

log = logging.getLogger(__name__)

EXPORT_EVERY = 600.0
_FAREWELL_SECONDS = 3.0
_EXTENSION_CHECK_SECONDS = 10.0


def run_client(
    folder: Path | str, options: DeviceOptions, invitation: str | None = None, broker: str | None = None
) -> Path:
    """Returns the ONNX file built on the final shared model. `broker` is the broker's address, if it has moved."""
    folder = Path(folder)
    identity = Identity.of(folder, invitation, broker)
    Workshop.precheck(folder, options)
    make_folder(folder, secret=True)
    with hold_folder(folder), sparing_libraries():
        identity.save(folder)
        log.info("%s is calling %s.", identity.invitation.name, identity.access.url)
        terms = Terms.of(folder)
        connection = Connection(
            identity, Agent(identity, dict(read_profile().coarse()), time.monotonic(), terms.receipt)
        )
        try:
            return _Worker(folder, options, identity.invitation.name, connection, terms).run()
        except BaseException as error:
            with connection.agent() as agent:
                agent.leave(error=f"it stopped: {cause_of(error)}" if isinstance(error, Exception) else None)
            raise
        finally:
            connection.close(_FAREWELL_SECONDS)


class _Worker:
    _workshop: Workshop

    def __init__(self, folder: Path, options: DeviceOptions, name: str, connection: Connection, terms: Terms) -> None:
        self._folder, self._options, self._name, self._connection = folder, options, name, connection
        self._finished, self._terms = folder / "finished", terms
        self._exported_at = time.monotonic()

    def run(self) -> Path:
        if self._finished.exists():
            file = self._folder / self._finished.read_text()
            answered = self._connection.wait(lambda agent: agent.orders, _EXTENSION_CHECK_SECONDS)
            if not answered and file.is_file():
                log.info("This device has finished, and no aggregator asks for more rounds.")
                return file
        first = True
        while True:
            job = self._connection.wait(lambda agent: agent.job)
            self._terms = self._terms.updated(self._folder, receipt=self._connection.wait(lambda a: a.receipt, 0))
            match job:
                case Prepare():
                    self._prepare(job, first)
                    first = False
                case Train():
                    self._train(job)
                case Export():
                    return self._export(job)

    def _prepare(self, job: Prepare, first: bool) -> None:
        charter = job.charter
        self._terms = self._terms.under(charter.defences, self._folder)
        if first:
            log.info("Its updates go %s.", charter.defences.in_words())
            recipe = charter.defences.fit(charter.recipe)
            self._workshop = Workshop(self._folder, self._options, self._name, charter.task, recipe, charter.seed)
            self._workshop.never_repeats = charter.defences.secure
        else:
            self._workshop.set_task(charter.task)
        with self._connection.agent() as agent:
            agent.prepared(job)

    def _train(self, job: Train) -> None:
        stopped = False

        def overtaken() -> bool:
            nonlocal stopped
            stopped = stopped or self._connection.wait(lambda agent: agent.job != job, 0)
            return stopped

        self._finished.unlink(missing_ok=True)
        try:
            outcome = self._workshop.train(job.snapshot, job.round, job.rounds, job.work, overtaken)
        except Exception as error:
            if overtaken():
                log.info("Round %d went on without this device.", job.round)
                return
            log.error("Round %d failed: %s", job.round, error, exc_info=not isinstance(error, FedMRLError))
            with self._connection.agent() as agent:
                agent.failed(job, f"training failed: {cause_of(error)}")
            return
        with self._connection.agent() as agent:
            agent.trained(job, outcome.payload, outcome.samples, outcome.loss, outcome.accuracy, outcome.seconds)
        score = "" if outcome.accuracy is None else f", validation accuracy {outcome.accuracy:.1f}%"
        log.info("Round %d of %d: trained in %.1f s%s.", job.round, job.rounds, outcome.seconds, score)
        if time.monotonic() > self._exported_at + EXPORT_EVERY and job.round < job.rounds:
            self._refresh_export(job.snapshot)

    def _refresh_export(self, snapshot: bytes) -> None:
        try:
            log.info("Refreshed %s.", self._workshop.export(snapshot, final=False))
        except FedMRLError as error:
            log.warning("The ONNX file was not refreshed: %s", error)
        self._exported_at = time.monotonic()

    def _export(self, job: Export) -> Path:
        file = self._workshop.export(job.snapshot, final=True)
        write_atomic(self._finished, file.name)
        with self._connection.agent() as agent:
            agent.leave(exported=job)
        return file


def cause_of(error: BaseException) -> str:
    """What the operator may know of an error. Its own text can name local files, or the private model's layers."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, Diverged):
            return "the loss diverged"
        if isinstance(cause, MemoryError) or type(cause).__name__ == "OutOfMemoryError":
            return "out of memory"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        kind, cause = type(cause).__name__, cause.__cause__
    return f"{'its data or options were refused' if isinstance(error, InputError) else kind}; see the device's log"
