"""A rate limit for one connection."""

import math


class Pace:
    """Spaces out messages so that no second holds more than the given messages or bytes. Zero is no limit."""

    _MARGIN = 0.8
    _BURST_SECONDS = 0.05

    def __init__(self, messages_per_second: float, bytes_per_second: float) -> None:
        self._messages = self._MARGIN * messages_per_second or math.inf
        self._bytes = self._MARGIN * bytes_per_second or math.inf
        self._free_at = -math.inf

    def delay(self, now: float) -> float:
        """How long the next message must wait."""
        return max(0.0, self._free_at - now - self._BURST_SECONDS)

    def spend(self, size: int, now: float) -> None:
        self._free_at = max(self._free_at, now) + max(1 / self._messages, size / self._bytes)
