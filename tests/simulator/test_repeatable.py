import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.simulator.runs import SMALL, all_gone, logged, outcome, start, wait_for


def test_more_workers_and_another_hash_seed_give_the_same_bits(cli, small_run, tmp_path):
    done = cli("simulate", *SMALL, "--workers", 2, "--out", tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert done.returncode == 0, done.stderr
    assert outcome(tmp_path) == outcome(small_run)


def test_a_run_resumes_to_the_same_bits_after_ctrl_c_and_kill_9(cli, small_run, tmp_path):
    run = start(tmp_path, start_new_session=True)
    wait_for(lambda: len(logged(tmp_path)) >= 2, run)
    children = psutil.Process(run.pid).children(recursive=True)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait() == 130
    assert "Traceback" not in run.stderr.read()
    assert all_gone(children)
    saved = json.loads((tmp_path / "progress.json").read_text())["round"]
    assert 1 <= saved < 12

    run = start(tmp_path)
    wait_for(lambda: len(logged(tmp_path)) >= saved + 3, run)
    children = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    run.wait()
    assert all_gone(children)
    assert not (tmp_path / "summary.json").exists()

    done = cli("simulate", *SMALL, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert outcome(tmp_path) == outcome(small_run)


def test_a_two_node_ray_cluster_gives_the_same_bits_though_a_worker_is_killed(small_run, tmp_path):
    pytest.importorskip("ray", reason="needs the [ray] extra")
    from benchmarks.training.measure import LOOPBACK_ONLY, NO_TELEMETRY

    if sys.platform != "linux" or subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("Ray runs only in a network namespace, and none can be made here")
    command = [*LOOPBACK_ONLY, sys.executable, "-m", "tests.simulator.two_nodes", str(tmp_path)]
    done = subprocess.run(command, env=os.environ | NO_TELEMETRY, capture_output=True, text=True, timeout=280)

    assert done.returncode == 0, done.stderr[-3000:]
    assert outcome(tmp_path) == outcome(small_run)
