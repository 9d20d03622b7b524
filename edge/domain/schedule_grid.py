"""The hours of a schedule on particular dates, found by calling the access policy."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from edge.domain.access_comparison import is_schedule_allowed
from edge.domain.sample_calendar import Holidays, list_boundaries
from edge.domain.schedule import MINUTES_PER_DAY, Window, find_holiday
from edge.domain.settings.door import DoorSettings

_COMING_DAY_COUNT = 7
_HOLIDAY_SEARCH_DAYS = 366


class GridDay(NamedTuple):
    day: date
    holiday: str | None
    clock_change_minutes: int  # Positive if the clocks go forward.


def list_grid_days(today: date, holidays: Holidays, zone: tzinfo) -> list[GridDay]:
    """Return the coming week, then the first day of the next holiday and the first day after that holiday."""
    dates = [today + timedelta(day_offset) for day_offset in range(_HOLIDAY_SEARCH_DAYS)]
    grid_dates, later_dates = dates[:_COMING_DAY_COUNT], iter(dates[_COMING_DAY_COUNT:])
    for is_holiday in (False,) if find_holiday(grid_dates[-1], holidays) else (True, False):
        if day := next((day for day in later_dates if bool(find_holiday(day, holidays)) == is_holiday), None):
            grid_dates.append(day)
    return [GridDay(day, find_holiday(day, holidays), _get_clock_change(day, zone)) for day in grid_dates]


def find_allowed_spans(
    windows: tuple[Window, ...], holidays: Holidays, door: DoorSettings, day: date
) -> list[tuple[int, int]]:
    """Return the wall-clock spans of `day`, in minutes, in which `door` admits a group with `windows`."""
    zone = door.zone
    skipped_minutes = _list_skipped_minutes(day, zone)
    gap_boundaries = [skipped_minutes[0], skipped_minutes[-1] + 1] if skipped_minutes else []
    spans: list[tuple[int, int]] = []
    for start, end in pairwise(sorted({*list_boundaries(windows), *gap_boundaries})):
        instant = datetime.combine(day, time(*divmod(start, 60)), zone)
        if start not in skipped_minutes and is_schedule_allowed(windows, holidays, instant, door):
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans


def _get_clock_change(day: date, zone: tzinfo) -> int:
    # In a skipped or repeated interval, `fold` selects the offset before (0) or after (1) the change.
    first, last = datetime.combine(day, time.min, zone), datetime.combine(day, time.max.replace(fold=1), zone)
    return MINUTES_PER_DAY - round((last.timestamp() - first.timestamp()) / 60)


@lru_cache(maxsize=32)
def _list_skipped_minutes(day: date, zone: tzinfo) -> list[int]:
    if _get_clock_change(day, zone) <= 0:
        return []
    wall_times = (datetime.combine(day, time(*divmod(minute, 60)), zone) for minute in range(MINUTES_PER_DAY))
    return [
        minute
        for minute, wall_time in enumerate(wall_times)
        if wall_time.astimezone(UTC).astimezone(zone).time() != wall_time.time()
    ]
