"""Rate limiting of failed authentication attempts. Times are monotonic seconds."""

import math
from collections import deque
from collections.abc import Hashable

DAY_SECONDS = 24 * 3600.0
RESET_SECONDS = 600.0
_MAX_DOUBLINGS = 16
_MAX_RECENT_VALUES = 1000


class Throttle:
    """A counter of consecutive failures. From `max_failures` onward, each failure imposes a delay.

    The delay starts at `wait_seconds`, and doubles with each failure up to `max_wait_seconds` (default: no
    growth). Callers do not record attempts made during a delay, so those attempts cannot extend the delay.
    The count resets after RESET_SECONDS without a failure.
    """

    def __init__(self, max_failures: int, wait_seconds: float, max_wait_seconds: float | None = None) -> None:
        self._max_failures = max_failures
        self._wait_seconds = wait_seconds
        self._max_wait_seconds = max_wait_seconds or wait_seconds
        self.failure_count = 0
        self.last_failure_at = -math.inf

    def get_remaining_seconds(self, now: float) -> float:
        if (excess_count := self.failure_count - self._max_failures) < 0:
            return 0.0
        delay = min(self._wait_seconds * 2.0 ** min(excess_count, _MAX_DOUBLINGS), self._max_wait_seconds)
        return max(0.0, self.last_failure_at + delay - now)

    def record_failure(self, now: float) -> None:
        self.failure_count = self.failure_count + 1 if now - self.last_failure_at < RESET_SECONDS else 1
        self.last_failure_at = now

    def clear(self) -> None:
        self.failure_count = 0


class LeakyBucket:
    """A level, measured in seconds, that falls by one each second until it is zero."""

    def __init__(self) -> None:
        self._empty_at = -math.inf

    def get_level(self, now: float) -> float:
        return max(0.0, self._empty_at - now)

    def add_seconds(self, now: float, seconds: float, capacity: float = DAY_SECONDS) -> None:
        self._empty_at = now + min(self.get_level(now) + seconds, capacity)


class RecentValues:
    """The latest distinct values that were added, held only in memory."""

    def __init__(self) -> None:
        self._values: deque[Hashable] = deque(maxlen=_MAX_RECENT_VALUES)

    def __contains__(self, value: Hashable) -> bool:
        return value in self._values

    def add_value(self, value: Hashable) -> bool:
        """Add `value`, and return whether it is new."""
        if is_new := value not in self._values:
            self._values.append(value)
        return is_new
