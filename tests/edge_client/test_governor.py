import os
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

from edge_client import governor, profile
from edge_client.options import DeviceOptions


@pytest.fixture(autouse=True)
def threads_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_threads_follow_the_free_cores_down_at_once_and_up_with_the_next_task(monkeypatch):
    machine = SimpleNamespace(now=0.0, left=0.0)
    monkeypatch.setattr(governor, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(profile, "seconds_left_by_others", lambda: machine.left)
    monkeypatch.setattr(profile, "cores", lambda: 8)
    guest = governor.Governor(DeviceOptions(device="cpu", threads=6))

    def threads_after_a_second(free, afresh=False):
        machine.now, machine.left = machine.now + 1, machine.left + free
        guest.share_cores(afresh)
        return torch.get_num_threads()

    assert [threads_after_a_second(free) for free in (8, 3.8, 3.5, 8, 0.1)] == [6, 4, 3, 3, 1]
    assert [threads_after_a_second(free, afresh=True) for free in (4, 8)] == [4, 6]


@pytest.mark.skipif(not 2 <= profile.cores() <= 8, reason="needs a few cores, all of which it keeps busy")
def test_beside_busy_programs_a_device_computes_on_one_thread():
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"])).kill)
        guest = governor.Governor(DeviceOptions(device="cpu"))
        time.sleep(2 * governor.LOAD_SECONDS)
        guest.between_steps(lambda: False)
    assert torch.get_num_threads() == 1
