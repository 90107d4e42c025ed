import json
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from edge_client import cgroup, profile

MACHINES = {
    "version 2, limited above its own group": {
        "proc/self/cgroup": "0::/system.slice/fedmrl.service\n",
        "sys/fs/cgroup/system.slice/fedmrl.service/memory.max": "max\n",
        "sys/fs/cgroup/system.slice/fedmrl.service/cpu.max": "max 100000\n",
        "sys/fs/cgroup/system.slice/memory.max": "1000\n",
        "sys/fs/cgroup/system.slice/memory.stat": "anon 250\nfile 600\nshmem 50\n",
        "sys/fs/cgroup/system.slice/cpu.max": "150000 100000\n",
    },
    "version 1, in a container that sees only its own group": {
        "proc/self/cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
        "sys/fs/cgroup/memory/memory.stat": "cache 600\nrss 7\ntotal_rss 300\ntotal_shmem 0\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "150000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    },
}


@pytest.mark.parametrize("machine", MACHINES)
def test_a_cgroups_limits_are_read(machine, tmp_path):
    assert (cgroup.cores(tmp_path), cgroup.memory(tmp_path)) == (None, None)
    for name, content in MACHINES[machine].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert (cgroup.cores(tmp_path), cgroup.memory(tmp_path)) == (1.5, (1000, 700))


def test_the_cgroup_outranks_the_host_and_the_operator_sees_only_rough_figures(monkeypatch):
    monkeypatch.setattr(cgroup, "cores", lambda: 0.5)
    monkeypatch.setattr(cgroup, "memory", lambda: (480_000_000, 123_000_000))
    found = profile.read_profile()
    assert (found.cores, found.memory_mb, found.free_mb) == (1, 480, 123)
    assert found.coarse() == {"machine": found.machine, "cores": 1, "memory_gb": 0.5, "accelerator": found.accelerator}


def test_only_processors_count_as_hot_and_only_an_unplugged_battery_as_low(monkeypatch):
    sensors = {
        "PMIC-Die": [SimpleNamespace(label="", current=100.0)],
        "cpu_thermal": [SimpleNamespace(label="", current=61.0)],
    }
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: sensors, raising=False)
    assert profile.temperature() == 61
    for plugged, expected in ((True, None), (None, None), (False, 9)):
        monkeypatch.setattr(psutil, "sensors_battery", lambda p=plugged: SimpleNamespace(percent=9, power_plugged=p))
        assert profile.battery() == expected


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux's taskset")
def test_the_command_counts_only_the_cores_that_it_may_use():
    command = [
        "taskset",
        "-c",
        str(min(os.sched_getaffinity(0))),
        sys.executable,
        "-m",
        "fedmrl_cli",
        "profile",
        "--json",
    ]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found["cores"] == 1 and 0 < found["free_mb"] <= found["memory_mb"]
