"""Opening hours: the rule that keeps a door unlocked during a schedule."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from edge.domain.policy import Rules
from edge.domain.schedule import MINUTES_PER_DAY, Holiday, Window, get_day_name
from edge.errors import NotFoundError

_EARLY_ENTRY_MARGIN = timedelta(hours=3)  # An entry this long before an opening period is its first entry.
# Adjacent windows that last longer than this, as in a 24/7 schedule, form one opening period per day.
_MAX_PERIOD_DAYS = 7


class OpeningPeriod(NamedTuple):
    """The interval [`start`, `end`) that a run of adjacent or overlapping windows covers. Times are in UTC.

    An entry from `earliest_entry` onward satisfies the first-entry rule. No entry counts for two periods.
    """

    day: date  # The local date of `start`.
    earliest_entry: datetime
    start: datetime
    end: datetime


@dataclass(frozen=True)
class OpenHours:
    """A door's opening hours. `schedule` names the schedule during which the door is unlocked."""

    schedule: str
    unattended: bool = False  # Whether the door unlocks even if nobody has been admitted for the period.

    def find_period(self, rules: Rules, now: datetime, zone: tzinfo) -> OpeningPeriod | None:
        """Return the period that contains `now`. Raise NotFoundError if the schedule is not in `rules`."""
        if self.schedule not in rules.schedules:
            raise NotFoundError(
                f"there is no schedule {self.schedule} any more: run `handgate open-hours` again"
            )
        midnight = datetime.combine(now.astimezone(zone).date(), time())
        previous_end = datetime.min.replace(tzinfo=UTC)
        for local_start, local_end in _merge_windows(
            rules.schedules[self.schedule], rules.holidays, midnight
        ):
            start, end = _to_instant(local_start, zone), _to_instant(local_end, zone)
            if start <= now < end:
                if local_end - local_start > timedelta(_MAX_PERIOD_DAYS):
                    day_start = _to_instant(midnight, zone)
                    end = min(end, _to_instant(midnight + timedelta(1), zone))
                    if day_start > start:
                        return OpeningPeriod(midnight.date(), day_start, day_start, end)
                earliest_entry = max(previous_end, start - _EARLY_ENTRY_MARGIN)
                return OpeningPeriod(local_start.date(), earliest_entry, start, end)
            previous_end = end
        return None

    def should_unlock(
        self, period: OpeningPeriod, last_entry: datetime | None, ended_day: date | None
    ) -> bool:
        """Return whether the door should be unlocked during `period`.

        `last_entry` is the time of the latest grant. The periods that start on `ended_day` were ended early.
        """
        has_entry = last_entry is not None and period.earliest_entry <= last_entry < period.end
        return (self.unattended or has_entry) and period.day != ended_day


def _merge_windows(
    windows: Iterable[Window], holidays: Mapping[str, Holiday], midnight: datetime
) -> list[tuple[datetime, datetime]]:
    """Return the union of `windows` in the days around `midnight`, as sorted naive wall-clock intervals."""
    intervals: list[tuple[datetime, datetime]] = []
    sorted_windows = sorted(windows, key=lambda window: window.start)
    for day_offset in range(-_MAX_PERIOD_DAYS - 2, _MAX_PERIOD_DAYS + 2):
        day_start = midnight + timedelta(day_offset)
        day_name = get_day_name(day_start.date(), holidays)
        for window in (window for window in sorted_windows if day_name in window.days):
            start = day_start + timedelta(minutes=window.start)
            end = day_start + timedelta(minutes=window.end + MINUTES_PER_DAY * (window.end < window.start))
            if intervals and start <= intervals[-1][1]:
                start, previous_end = intervals.pop()
                end = max(end, previous_end)
            intervals.append((start, end))
    return intervals


def _to_instant(wall_time: datetime, zone: tzinfo) -> datetime:
    """Return the first instant at which the clock of `zone` reaches the naive `wall_time`, in UTC."""
    while True:
        instant = wall_time.replace(tzinfo=zone).astimezone(UTC)
        if instant.astimezone(zone).replace(tzinfo=None) == wall_time:
            return instant
        wall_time += timedelta(minutes=1)  # The clocks skipped `wall_time`.
