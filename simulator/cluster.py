"""The same client step on a Ray cluster. Ray places the jobs and repeats those whose worker dies.

Nodes need share no disk with the driver: a job's files travel with it, and the driver keeps all state.
"""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmrl.errors import FedMRLError, InputError
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from simulator.jobs import Job, Result, overwrite
from simulator.settings import Settings

Files = dict[str, bytes]


class RayPool:
    def __init__(self, address: str, device: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"with --ray, Ray places the work: --device must be auto, cpu or cuda, not {device}.")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray. Install fedmrl with its extra: pip install '.[ray]'") from None
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"no Ray cluster answers at {address} ({error})") from None
        resources = ray.cluster_resources()
        if device == "cuda" and not resources.get("GPU"):
            ray.shutdown()
            raise InputError(f"the Ray cluster at {address} has no GPU. Use --device cpu.")
        gpus = int(device != "cpu" and resources.get("GPU", 0) > 0)
        self._ray, self._device = ray, "cuda" if gpus else "cpu"
        self.placement = [f"ray:{self._device}"] * int(resources["GPU"] if gpus else resources.get("CPU", 1))
        # A worker lives on after a task (max_calls=0), or each job on a GPU would load torch again.
        self._remote = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=5)
        self._run = self._remote(_run)

    def begin(self, settings: Settings, task: TaskSpec) -> tuple[SharedModel, dict[str, Any]]:
        return self._get(self._remote(_begin).remote(settings, task, self._device))

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Only a few jobs per worker are in flight, since each carries a client's data and state."""
        results: dict[int, Result] = {}
        running: dict[Any, int] = {}

        def collect() -> None:
            [done], _ = self._ray.wait(list(running))
            position = running.pop(done)
            results[position], written = self._get(done)
            for role, content in written.items():
                overwrite(jobs[position].writes[role], content)

        for position, job in enumerate(jobs):
            if len(running) >= 3 * len(self.placement):
                collect()
            files = {role: path.read_bytes() for role, path in job.reads.items()}
            running[self._run.remote(job, files, self._device)] = position
        while running:
            collect()
        return [results[position] for position in range(len(jobs))]

    def close(self) -> None:
        self._ray.shutdown()

    def _get(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except self._ray.exceptions.RayError as error:
            raise FedMRLError(f"Ray could not finish a job: {error} The same command resumes.") from None


def _begin(settings: Settings, task: TaskSpec, device: str) -> tuple[SharedModel, dict[str, str]]:
    from simulator import worker

    return worker.begin(settings, task, device)


def _run(job: Job, files: Files, device: str) -> tuple[Result, Files]:
    from simulator import worker

    with tempfile.TemporaryDirectory(prefix="fedmrl-") as folder:
        reads = {role: Path(folder, role) for role in job.reads}
        writes = {role: Path(folder, f"new-{role}") for role in job.writes}
        for role, content in files.items():
            reads[role].write_bytes(content)
        result = worker.run(replace(job, reads=reads, writes=writes), device)
        return result, {role: path.read_bytes() for role, path in writes.items() if path.exists()}
