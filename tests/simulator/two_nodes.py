"""Start a Ray cluster of two nodes, simulate on it, and kill one of its workers in the middle of a job."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.simulator.runs import logged, start, wait_for


def busy_workers():
    """By the node that they belong to. Ray names a worker's process after the task that it is running."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::_run"):
                found[process.ppid()] = process
    return found


def main(out):
    os.environ["RAY_AUTH_MODE"] = "disabled"
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 200_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        run = start(out, "--ray", cluster.address)
        wait_for(lambda: logged(out) and len(busy_workers()) == 2, run)
        wait_for(lambda: any(worker.kill() is None for worker in busy_workers().values()), run)
        assert len(logged(out)) < 12
        _, errors = run.communicate()
        assert run.returncode == 0, errors
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
