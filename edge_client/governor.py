"""Keeps a device a good guest: inside its caps on threads and memory, and at rest when hot or low on battery."""

import ctypes
import gc
import logging
import math
import platform
import time
from collections.abc import Callable

import torch
from threadpoolctl import threadpool_limits

from edge_client import profile
from edge_client.options import DeviceOptions
from fedmrl.errors import FedMRLError
from fedmrl.hardware import Hardware

log = logging.getLogger(__name__)

SENSOR_SECONDS = 5.0
NAP_SECONDS = 0.25
LOAD_SECONDS = 0.5
SLIGHT_LOAD = 0.3
"""The share of a core that other programs may take, and the core still counts as free."""
COOLING = 5.0
"""Degrees below the limit at which a hot device goes on."""


class Stopped(FedMRLError):
    """Training was called off from outside."""


class Governor:
    def __init__(self, options: DeviceOptions) -> None:
        self.options = options
        self.threads = min(options.threads or profile.cores(), profile.cores())
        self.hardware = Hardware.choose(options.device, options.precision, self.threads)
        threadpool_limits(self.threads, user_api="blas")
        self.paused_seconds = 0.0
        self._cap = options.memory_mb * profile.MB if options.memory_mb else math.inf
        self._next_look = 0.0
        self._load_mark = (time.monotonic(), profile.seconds_left_by_others())

    def share_cores(self, afresh: bool = False) -> None:
        """Compute only on the cores that other programs leave. Threads are added only `afresh`, as a task begins.

        A kernel's threads spin while they wait for each other, so with one too many a step can take 80 times as long.
        """
        then, left_then = self._load_mark
        if self.threads > 1 and (now := time.monotonic()) > then + LOAD_SECONDS:
            self._load_mark = (now, left := profile.seconds_left_by_others())
            free = int((left - left_then) / (now - then) + SLIGHT_LOAD)
            torch.set_num_threads(max(1, min(free, self.threads if afresh else torch.get_num_threads())))

    def room(self) -> float:
        """How many more bytes this process may take."""
        return min(self._cap - profile.memory_in_use(), profile.memory()[1])

    def between_steps(self, should_stop: Callable[[], bool]) -> None:
        """Returns when the next step may be taken. Raises MemoryError if the steps are too large for the cap."""
        if should_stop():
            raise Stopped("training was called off")
        if self._cap < math.inf and profile.memory_in_use() > self._cap:
            raise MemoryError
        self.share_cores()
        if time.monotonic() >= self._next_look:
            self.rest(should_stop)

    def rest(self, should_stop: Callable[[], bool]) -> None:
        """Wait for as long as the machine is hot or low on battery."""
        start = time.monotonic()
        if reason := self._reason_to_rest(self.options.max_temperature):
            log.info("Pausing: %s", reason)
            while self._reason_to_rest(self.options.max_temperature - COOLING):
                for _ in range(round(SENSOR_SECONDS / NAP_SECONDS)):
                    if should_stop():
                        raise Stopped("training was called off")
                    time.sleep(NAP_SECONDS)
            self.paused_seconds += time.monotonic() - start
            log.info("Going on after %.0f s", time.monotonic() - start)
        self._next_look = time.monotonic() + SENSOR_SECONDS

    def release_memory(self) -> None:
        """Hand back what training keeps in reserve for its next step."""
        gc.collect()
        if self.hardware.device.type != "cpu":
            getattr(torch, self.hardware.device.type).empty_cache()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def _reason_to_rest(self, hottest: float) -> str | None:
        if (degrees := profile.temperature()) is not None and degrees >= hottest:
            return f"the processor is at {degrees:.0f} °C (--max-temperature is {self.options.max_temperature:g})"
        if (percent := profile.battery()) is not None and percent < self.options.min_battery:
            return f"the battery is at {percent:.0f}% and not charging (--min-battery is {self.options.min_battery:g})"
        return None


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU and on MPS, torch reports it as a plain RuntimeError."""
    text = str(error).lower() if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or any(
        sign in text for sign in ("out of memory", "allocate memory", "bad_alloc")
    )
