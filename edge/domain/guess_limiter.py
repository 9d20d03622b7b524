"""Limits on guessing: a throttle and an alarm for each factor, and a daily limit for each PIN length."""

import math
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

from edge.domain.people import Factor
from edge.domain.pin_limits import PIN_LENGTHS
from edge.domain.settings.door import DoorSettings
from edge.domain.throttle import DAY_SECONDS, RESET_SECONDS, LeakyBucket, Throttle

_MAX_PIN_WAIT_SECONDS = 300.0
# Strangers present hands and cards innocently, so those waits start at this fraction of `wait_seconds`.
_FIRST_WAIT_FRACTION = 1 / 8
# The alarm is on while more than `_ALARM_FAILURES` failures are outstanding. One expires per interval.
_ALARM_FAILURES, _ALARM_INTERVAL_SECONDS = 9, 900.0

_Seconds = Annotated[float, Field(ge=0, le=DAY_SECONDS + 1)]


class LimiterState(BaseModel):
    """The stored form of a `GuessLimiter`. Durations are relative to the moment at which it was saved."""

    saved_at: AwareDatetime | None = None  # None if the clock was not trusted.
    streaks: dict[Factor, tuple[int, _Seconds]] = {}  # (failure count, seconds since the last failure)
    alarm_levels: dict[Factor, _Seconds] = {}
    pin_levels: dict[int, _Seconds] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.streaks or self.alarm_levels or self.pin_levels)


def build_pin_throttle(settings: DoorSettings) -> Throttle:
    return Throttle(settings.failures_before_wait, settings.wait_seconds, _MAX_PIN_WAIT_SECONDS)


def build_presentation_throttle(settings: DoorSettings) -> Throttle:
    """Return a throttle for hands or cards."""
    wait_seconds = settings.wait_seconds
    return Throttle(settings.failures_before_wait, wait_seconds * _FIRST_WAIT_FRACTION, wait_seconds)


def _split_daily_limit(limit: int) -> tuple[int, float]:
    """Return (burst size, interval in seconds) of a leaky bucket that passes `limit` events in any day."""
    burst_size = math.ceil(limit / 2)
    return burst_size, DAY_SECONDS / (limit - burst_size + 1)


class GuessLimiter:
    """`daily_limits` is the current result of `compute_daily_limits`. No setting relaxes those limits.

    The dictionaries of throttles and buckets never change size, so any thread may read them.
    """

    def __init__(self, settings: DoorSettings) -> None:
        self.throttles: dict[Factor, Throttle] = {
            "card": build_presentation_throttle(settings),
            "code": build_pin_throttle(settings),
            "hand": build_presentation_throttle(settings),
        }
        self.daily_limits: dict[int, int] = {}
        self._alarm_buckets = {factor: LeakyBucket() for factor in self.throttles}
        self._pin_buckets = {length: LeakyBucket() for length in PIN_LENGTHS}

    def get_pin_wait_seconds(self, length: int, now: float) -> float:
        """Return the time until the daily limit allows a check of a PIN of `length`, or infinity."""
        if (limit := self.daily_limits.get(length)) is None:
            return 0.0
        if limit == 0:
            return math.inf
        burst_size, interval = _split_daily_limit(limit)
        return max(0.0, self._pin_buckets[length].get_level(now) - (burst_size - 1) * interval)

    def record_wrong_pin(self, length: int, now: float) -> None:
        if limit := self.daily_limits.get(length):
            self._pin_buckets[length].add_seconds(now, _split_daily_limit(limit)[1])

    def exhaust_daily_limits(self, now: float) -> None:
        """Use up each of `daily_limits`, as the most guesses that were allowed before `now` would have."""
        for length, limit in self.daily_limits.items():
            burst_size, interval = _split_daily_limit(limit)
            self._pin_buckets[length].add_seconds(now, burst_size * interval)

    def get_throttle_seconds(self, now: float) -> float:
        return max(throttle.get_remaining_seconds(now) for throttle in self.throttles.values())

    def get_daily_limit_wait_seconds(self, now: float) -> float:
        """Return the longest finite `get_pin_wait_seconds` of any length."""
        lengths = [length for length, limit in self.daily_limits.items() if limit]
        return max((self.get_pin_wait_seconds(length, now) for length in lengths), default=0.0)

    def record_guess(self, factor: Factor, now: float) -> None:
        """Count an invalid `factor` towards the alarm, even if the door did not reveal that it is invalid."""
        capacity = (_ALARM_FAILURES + 2) * _ALARM_INTERVAL_SECONDS
        self._alarm_buckets[factor].add_seconds(now, _ALARM_INTERVAL_SECONDS, capacity)

    def discount_guess(self, factor: Factor, now: float) -> None:
        """Cancel one `record_guess`, because a failure before a grant is usually that member's first try."""
        self._alarm_buckets[factor].add_seconds(now, -_ALARM_INTERVAL_SECONDS)

    def list_alarm_factors(self, now: float) -> list[Factor]:
        """Return the factors that are being guessed. An exhausted daily limit counts as guessing of PINs."""
        return [
            factor
            for factor, bucket in self._alarm_buckets.items()
            if bucket.get_level(now) > _ALARM_FAILURES * _ALARM_INTERVAL_SECONDS
            or (factor == "code" and self.get_daily_limit_wait_seconds(now))
        ]

    def dump_state(self, now: float) -> LimiterState:
        return LimiterState(
            streaks={
                factor: (throttle.failure_count, max(0.0, age))
                for factor, throttle in self.throttles.items()
                if (age := now - throttle.last_failure_at) < RESET_SECONDS
            },
            alarm_levels={
                factor: level
                for factor, bucket in self._alarm_buckets.items()
                if (level := bucket.get_level(now))
            },
            pin_levels={
                length: level
                for length, bucket in self._pin_buckets.items()
                if (level := bucket.get_level(now))
            },
        )

    def load_state(self, state: LimiterState, saved_time: float) -> None:
        """Load `state` into a new limiter, as if it had been saved at the monotonic time `saved_time`."""
        for factor, (failure_count, age) in state.streaks.items():
            throttle = self.throttles[factor]
            throttle.failure_count, throttle.last_failure_at = failure_count, saved_time - age
        for factor, level in state.alarm_levels.items():
            self._alarm_buckets[factor].add_seconds(saved_time, level)
        for length, bucket in self._pin_buckets.items():
            bucket.add_seconds(saved_time, state.pin_levels.get(length, 0.0))
