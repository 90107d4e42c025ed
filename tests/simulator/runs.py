"""Small simulations, as real processes or within this one, and what they leave."""

import hashlib
import json
import subprocess
import sys
import time

import psutil

from simulator import worker

SMALL = ["--data", "digits", "--clients", "12", "--participation", "0.25", "--rounds", "12", "--epochs", "1"]
SMALL += ["--recipe", "edge", "--models", "tiny,cnn-5", "--dropout", "0.2", "--device", "cpu"]

EAGER_SNAPSHOTS = """
import simulator.rounds
from fedmrl_cli.main import main
simulator.rounds.SNAPSHOT_SECONDS = 0.2
main()
"""


def start(out, *options, **popen):
    """The small run, with a snapshot every few rounds."""
    command = [sys.executable, "-c", EAGER_SNAPSHOTS, "simulate", *SMALL, "--out", str(out), *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **popen)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def all_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


class Here:
    """A pool that runs the workers' own code in this process. A `forgetful` one has a new worker for each job."""

    def __init__(self, forgetful=False, device="cpu"):
        self.forgetful, self.device, self.placement = forgetful, device, [device]

    def begin(self, settings, task):
        return worker.begin(settings, task, self.device)

    def run(self, jobs):
        if not self.forgetful:
            return [worker.run(job, self.device) for job in jobs]
        return [worker._seats.clear() or worker.run(job, self.device) for job in reversed(jobs)][::-1]

    def close(self):
        pass


def logged(out):
    log = out / "rounds.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def outcome(out):
    """Every bit of a run that does not depend on the clock or the machine."""
    summary = json.loads((out / "summary.json").read_text())
    return {
        "weights": {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in (out / "weights").iterdir()},
        "rounds": [line | {"seconds": None} for line in logged(out)],
        "summary": summary | dict.fromkeys(["seconds", "samples_per_second", "hardware"]),
    }
