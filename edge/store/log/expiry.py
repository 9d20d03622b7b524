"""Retention ages that are robust to a wrong clock, computed from the log's day index.

The day index has one entry for each change of date in the log. A step between consecutive entries counts as
elapsed time if the step is at most `MAX_CLOCK_STEP_DAYS`, the longest that a door is expected to be switched
off. A longer step is a clock error or its correction, and counts as zero.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from edge.clock import MIN_VALID_TIME
from edge.store.log.writer import AuditLog

MAX_CLOCK_STEP_DAYS = 7
HEARTBEAT_INTERVAL_DAYS = 2
_LOOKBACK_COUNT = 16  # Index entries to search backwards, to skip the days logged under a wrong clock.


@dataclass(frozen=True)
class ExpiryCutoff:
    last_seq: int  # The last expired event.
    last_day: date  # The last expired day.
    retained_days: frozenset[date]  # Every day in the index after `last_seq`, including wrong dates.

    def is_expired(self, day: date) -> bool:
        return day <= self.last_day and day not in self.retained_days


def log_heartbeat_if_idle(log: AuditLog, today: date) -> None:
    """Append `still_running` to `log` if its last day is `HEARTBEAT_INTERVAL_DAYS` or more from `today`.

    This keeps the day index advancing on a door that has no other events.
    """
    days = _read_day_index(log)
    if not days or abs((today - days[-1][1]).days) >= HEARTBEAT_INTERVAL_DAYS:
        log.append("still_running", actor="upkeep")


def find_expiry_cutoff(log: AuditLog, retention_days: int) -> ExpiryCutoff | None:
    """Return the cutoff for data in `log` older than `retention_days`, or None if nothing has expired."""
    days = _read_day_index(log)
    elapsed_days = _count_elapsed_days([day for _, day in days])
    if len(days) < 2:
        return None
    # The step to the current day counts as at most one day, because no later entry confirms that date.
    limit = min(elapsed_days[-2], elapsed_days[-1] - 1) - retention_days
    first_retained_index = next(index for index, day_count in enumerate(elapsed_days) if day_count > limit)
    if not first_retained_index:
        return None
    last_expired_day = next(
        (day for _, day in reversed(days[:first_retained_index]) if day >= MIN_VALID_TIME.date()),
        days[first_retained_index - 1][1],
    )
    return ExpiryCutoff(
        days[first_retained_index][0] - 1,
        last_expired_day,
        frozenset(day for _, day in days[first_retained_index:]),
    )


def _count_elapsed_days(days: list[date]) -> list[int]:
    """Return the cumulative number of elapsed days at each of `days`, ignoring implausible steps."""
    elapsed_days: list[int] = []
    for index, day in enumerate(days):
        steps = (
            (elapsed_days[earlier_index], (day - days[earlier_index]).days)
            for earlier_index in reversed(range(max(0, index - _LOOKBACK_COUNT), index))
        )
        plausible_counts = (
            day_count + step_days for day_count, step_days in steps if abs(step_days) <= MAX_CLOCK_STEP_DAYS
        )
        elapsed_days.append(next(plausible_counts, elapsed_days[-1] if elapsed_days else 0))
    return elapsed_days


def _read_day_index(log: AuditLog) -> list[tuple[int, date]]:
    days = []
    for seq, day in log.get_day_index():
        with suppress(TypeError, ValueError):  # A corrupt row is skipped.
            days.append((seq, date.fromisoformat(day)))
    return days
