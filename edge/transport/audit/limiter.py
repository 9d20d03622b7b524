"""A fixed-window rate limit on failed authentication attempts, per client address."""

import math
import time
from collections.abc import Callable

MAX_FAILURES = 10
WINDOW_SECONDS = 60
MAX_ADDRESSES = 4096


class FailureRateLimiter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._windows: dict[str, tuple[float, int]] = {}  # (end time, failure count) by address.
        self.failure_count = 0

    def record_failure(self, address: str) -> int:
        """Record a failed authentication from `address`.

        Return the seconds until the current window ends if `address` has exceeded `MAX_FAILURES`, or else 0.
        """
        now = self._clock()
        window_end, count = self._windows.pop(address, (now, 0))
        if window_end <= now:
            window_end, count = now + WINDOW_SECONDS, 0
        self._windows[address] = (window_end, count + 1)
        if len(self._windows) > MAX_ADDRESSES:
            del self._windows[next(iter(self._windows))]
        self.failure_count += 1
        return math.ceil(window_end - now) if count >= MAX_FAILURES else 0
