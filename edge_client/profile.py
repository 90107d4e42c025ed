"""What this machine has, and what it has free right now."""

import math
import platform
import re
import time
from dataclasses import dataclass

import psutil

from edge_client import cgroup

MB = 1_000_000
_PROCESSOR_SENSOR = re.compile("cpu|gpu|soc|coretemp|k10temp|zenpower|x86_pkg", re.IGNORECASE)
"""Other sensors say little about our load, and some report a constant: a Jetson Nano's power chip is always at 100."""


@dataclass(frozen=True)
class Profile:
    system: str
    machine: str
    cores: int
    memory_mb: int
    free_mb: int
    accelerator: str
    """`cpu`, `cuda` or `mps`."""
    accelerator_name: str | None
    temperature: float | None
    battery: float | None
    """Percent left, while the machine runs on it."""

    def coarse(self) -> dict[str, str | int | float]:
        """All of the profile that leaves the device: too rough to tell one machine from its like."""
        memory_gb = 2 ** round(math.log2(self.memory_mb * MB / 2**30))
        return {"machine": self.machine, "cores": self.cores, "memory_gb": memory_gb, "accelerator": self.accelerator}


def read_profile() -> Profile:
    import torch  # only torch knows which accelerators it can use

    from fedmrl.hardware import available_devices

    accelerator = available_devices()[0].partition(":")[0]
    total, free = memory()
    return Profile(
        system=platform.system(),
        machine=platform.machine(),
        cores=cores(),
        memory_mb=total // MB,
        free_mb=free // MB,
        accelerator=accelerator,
        accelerator_name=torch.cuda.get_device_name(0) if accelerator == "cuda" else None,
        temperature=temperature(),
        battery=battery(),
    )


def cores() -> int:
    """Physical cores that this process may use in full."""
    limits = (psutil.cpu_count(logical=False), len(_processors()), cgroup.cores())
    return max(1, int(min(limit for limit in limits if limit)))


def seconds_left_by_others() -> float:
    """A running total of the time that this process's processors have not spent on other programs."""
    allowed, times = _processors(), psutil.cpu_times(percpu=True)
    busy = sum(each.user + each.nice + each.system for number, each in enumerate(times) if number in allowed)
    return len(allowed) * time.monotonic() - busy + time.process_time()


def _processors() -> set[int]:
    process = psutil.Process()
    return set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count() or 1))


def memory() -> tuple[int, int]:
    """Bytes in all, and free."""
    host = psutil.virtual_memory()
    limit, left = cgroup.memory() or (host.total, host.available)
    return min(host.total, limit), min(host.available, left)


def memory_in_use(process: psutil.Process | None = None) -> int:
    """Anonymous memory, by default this process's. Mapped files are left out: the system takes those back at need."""
    info = (process or psutil.Process()).memory_info()
    return info.rss - getattr(info, "shared", 0)


def temperature() -> float | None:
    """Of the hottest processor, in Celsius. Only Linux and FreeBSD tell."""
    sensors = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
    found = [
        each.current for chip, group in sensors.items() for each in group if _PROCESSOR_SENSOR.search(chip + each.label)
    ]
    return max(found, default=None)


def battery() -> float | None:
    state = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
    return state.percent if state and state.power_plugged is False else None
