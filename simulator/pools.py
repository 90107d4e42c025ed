"""Worker processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from typing import Any, Protocol

import joblib

from fedmrl.errors import FedMRLError, InputError
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from simulator.cluster import RayPool
from simulator.jobs import Job, Result
from simulator.settings import Settings

MAX_WORKERS = 1024

_LESS_MEMORY = "The same command resumes; fewer --workers need less."


class Pool(Protocol):
    placement: list[str]
    """Where each worker trains."""

    def begin(self, settings: Settings, task: TaskSpec) -> tuple[SharedModel, dict[str, Any]]:
        """The first shared model, and what the run trains on."""

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Start the jobs in this order, each on the next free worker, and wait for all."""

    def close(self) -> None: ...


def open_pool(settings: Settings, device: str, workers: int | None, ray: str | None) -> Pool:
    """`device` is `auto` or a list such as `cuda:0,cuda:1`."""
    if ray:
        if workers:
            raise InputError("--workers counts processes on this machine. With --ray, the cluster's size decides.")
        return RayPool(ray, device)
    devices, per_gpu = ["cpu"], 1
    if device != "cpu":
        from fedmrl.hardware import available_devices, processes_for, resolve_device

        every = device == "auto" or (device == "cuda" and "cuda:0" in available_devices())
        devices = available_devices() if every else [resolve_device(name.strip()) for name in device.split(",")]
        per_gpu = min(map(processes_for, devices))
    return LocalPool(place(devices, workers, joblib.cpu_count(), settings.clients or MAX_WORKERS, per_gpu))


def place(devices: Sequence[str], workers: int | None, cores: int, clients: int, per_gpu: int = 1) -> list[str]:
    """The device of each worker: by default `per_gpu` on each GPU, or one per core, as far as cores and clients go."""
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}.")
    on_gpus = max(len(devices), min(per_gpu * len(devices), cores))
    count = workers or min(cores if set(devices) == {"cpu"} else on_gpus, clients)
    return [devices[number % len(devices)] for number in range(count)]


class LocalPool:
    def __init__(self, placement: Sequence[str]) -> None:
        self.placement = list(placement)
        self._cores = min(len(placement), joblib.cpu_count()) if set(placement) == {"cpu"} else 0
        self._under_way: list[int] = []
        """The size of each round in progress. `reproduce` has several at once."""
        context = multiprocessing.get_context("spawn")
        devices = context.SimpleQueue()
        for device in placement:
            devices.put(device)
        self._listening, self._lifeline = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(len(placement), context, _start, (devices, self._listening))
        # Ctrl-C is the parent's to handle. The mask is inherited, so it also covers a worker that is still starting.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for _ in placement:
            self._executor.submit(int)  # the executor starts a process only when it has work for one
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def begin(self, settings: Settings, task: TaskSpec) -> tuple[SharedModel, dict[str, Any]]:
        return self._map(_begin, [(settings, task)])[0]

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Where half of the workers would idle, each job takes the core of one."""
        self._under_way.append(len(jobs))
        try:
            return self._map(partial(_run, spare_core=2 * sum(self._under_way) <= self._cores), jobs)
        finally:
            self._under_way.remove(len(jobs))

    def close(self) -> None:
        self._lifeline.close()
        self._executor.shutdown()
        self._listening.close()

    def _map(self, function: Any, arguments: Sequence[Any]) -> list[Any]:
        try:
            futures = [self._executor.submit(function, argument) for argument in arguments]
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise FedMRLError(f"a worker died, perhaps for lack of memory. {_LESS_MEMORY}") from None


_device = "cpu"


def _start(devices: SimpleQueue, lifeline: Connection) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    global _device
    _device = devices.get()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import simulator.worker  # noqa: F401  (loads torch while the parent reads the data)
    from fedmrl import kernels

    kernels.load()


def _begin(arguments: tuple[Settings, TaskSpec]) -> tuple[SharedModel, dict[str, str]]:
    from simulator import worker

    return worker.begin(*arguments, _device)


def _run(job: Job, spare_core: bool) -> Result:
    from torch import OutOfMemoryError

    from fedmrl import second_core
    from simulator import worker

    try:
        with second_core.lent(spare_core):
            return worker.run(job, _device)
    except OutOfMemoryError:
        raise FedMRLError(f"{_device} ran out of memory. {_LESS_MEMORY}") from None
