"""A finite sample of the future on which two sets of rules can be compared exactly.

A schedule depends only on the wall-clock minute and on the day names of a date and of the date before. Dates
that agree on those names under both sets of holidays are equivalent, so one date represents each class.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby, pairwise
from re import finditer

from edge.domain.schedule import DAY_NAMES, MINUTES_PER_DAY, Holiday, Window, format_day_range, format_span

Holidays = Mapping[str, Holiday]
# A pure function of a schedule's windows, the holidays and a wall-clock time that is labelled as UTC. It must
# be constant between the boundaries of the windows.
SchedulePredicate = Callable[[tuple[Window, ...], Holidays, datetime], bool]
_DayKey = tuple[int | None, ...]  # The weekdays of the date before and of the date. None is a holiday.
_CYCLE_YEARS = 28  # In this many years, every date of the year falls on every weekday.
_MAX_LISTED_DATES = 3
_MAX_DATE = date(9999, 12, 1)  # `OpenHours.find_period` would overflow on the last days of this year.
_ONE_DAY = timedelta(1)
_LEAP_YEAR_DATES = [date(2000, 1, 1) + timedelta(day_offset) for day_offset in range(366)]
_DAY_MASK = (1 << MINUTES_PER_DAY) - 1


@dataclass(frozen=True)
class _DayClass:
    dates: list[date]  # Sorted. The first is the sample.
    is_ordinary: bool  # Neither the date nor the date before is a holiday, in either set.


class SampleCalendar:
    """The day classes from the local time `now` onward, under each of `holiday_sets`.

    A set of minutes is an integer mask, with `MINUTES_PER_DAY` bits for each day class.
    """

    def __init__(self, now: datetime, *holiday_sets: Holidays) -> None:
        self._now, today = now, now.date()
        date_sets = [set(_list_holiday_dates(holidays, today - _ONE_DAY)) for holidays in holiday_sets]
        self._holiday_sets, self._date_sets = holiday_sets, date_sets
        self._day_masks: dict[object, dict[_DayKey, int]] = defaultdict(dict)
        holiday_dates = set().union(*date_sets)
        special_dates = holiday_dates | {day + _ONE_DAY for day in holiday_dates if day < _MAX_DATE}
        dates_by_key = defaultdict(list)
        for day in sorted(day for day in special_dates if today <= day < _MAX_DATE):
            dates_by_key[tuple(_get_day_key(day, dates) for dates in date_sets)].append(day)
        self._day_classes = [_DayClass(dates, is_ordinary=False) for dates in dates_by_key.values()]
        for day_offset in range(1, len(DAY_NAMES) + 1):
            weekly_dates = (today + timedelta(day_offset, weeks=week) for week in range(_CYCLE_YEARS * 52))
            if sample := next((day for day in weekly_dates if day not in special_dates), None):
                self._day_classes.append(_DayClass([sample], is_ordinary=True))
        self.all_minutes = (1 << len(self._day_classes) * MINUTES_PER_DAY) - 1
        if self._day_classes and self._day_classes[0].dates == [today]:  # Its past minutes never recur.
            self.all_minutes &= -1 << now.hour * 60 + now.minute

    def find_minutes(
        self, windows: tuple[Window, ...], holidays: Holidays, predicate: SchedulePredicate
    ) -> int:
        """Return the mask of the minutes for which `predicate` is true. `holidays` is one of the sets."""
        holiday_dates = self._date_sets[self._holiday_sets.index(holidays)]
        day_masks, mask = self._day_masks[predicate, windows], 0
        for index, day_class in enumerate(self._day_classes):
            day = day_class.dates[0]
            if (key := _get_day_key(day, holiday_dates)) not in day_masks:
                day_masks[key] = _sample_day(day, windows, holidays, predicate)
            mask |= day_masks[key] << index * MINUTES_PER_DAY
        return mask & self.all_minutes

    def format_minutes(self, mask: int) -> str:
        """Describe `mask`, such as "on Mon-Fri 18:00-22:00; Sat 25 Dec 2027 all day"."""
        if mask == self.all_minutes:
            return "at all times"
        day_masks = [
            (day_class, mask >> index * MINUTES_PER_DAY & _DAY_MASK)
            for index, day_class in enumerate(self._day_classes)
        ]
        weekday_masks = [0] * len(DAY_NAMES)
        for day_class, day_mask in day_masks:
            if day_class.is_ordinary:
                weekday_masks[day_class.dates[0].weekday()] = day_mask
        texts = []
        for day_mask, weekdays in groupby(range(len(DAY_NAMES)), weekday_masks.__getitem__):
            if day_mask:
                days_text = format_day_range(DAY_NAMES[weekday] for weekday in weekdays)
                texts.append(f"{days_text} {_format_day_mask(day_mask)}")
        exceptions = sorted(
            (day, day_mask)
            for day_class, day_mask in day_masks
            for day in day_class.dates
            if day_mask & ~weekday_masks[day.weekday()]
        )
        for day, day_mask in exceptions[:_MAX_LISTED_DATES]:
            hours_text = _format_day_mask(day_mask)
            if day == self._now.date():  # A text that changed each minute would void its confirmation.
                hours_text = hours_text.replace(f"{self._now:%H:%M}-", "now-")
            texts.append(f"{day:%a} {day.day} {day:%b %Y} {hours_text}")
        return f"on {'; '.join(texts)}{'; and later dates' if exceptions[_MAX_LISTED_DATES:] else ''}"


def list_boundaries(windows: Iterable[Window]) -> list[int]:
    """Return the sorted minutes of the day at which a day or any of `windows` starts or ends."""
    return sorted(
        {0, MINUTES_PER_DAY, *(minute for window in windows for minute in (window.start, window.end))}
    )


def _get_day_key(day: date, holiday_dates: set[date]) -> _DayKey:
    return tuple(None if value in holiday_dates else value.weekday() for value in (day - _ONE_DAY, day))


def _sample_day(
    day: date, windows: tuple[Window, ...], holidays: Holidays, predicate: SchedulePredicate
) -> int:
    midnight = datetime.combine(day, time(), UTC)
    adjacent_holidays = {  # `predicate` searches the holidays several times in each call.
        name: holiday
        for name, holiday in holidays.items()
        if holiday.contains_date(day) or holiday.contains_date(day - _ONE_DAY)
    }
    return sum(
        (1 << end) - (1 << start)
        for start, end in pairwise(list_boundaries(windows))
        if predicate(windows, adjacent_holidays, midnight + timedelta(minutes=start))
    )


def _list_holiday_dates(holidays: Holidays, first_day: date) -> Iterator[date]:
    """Yield the dates of `holidays`, with the recurrences from the year of `first_day` onward."""
    for holiday in holidays.values():
        if not holiday.yearly:
            yield from map(date.fromordinal, range(holiday.first.toordinal(), holiday.last.toordinal() + 1))
            continue
        for day in filter(holiday.contains_date, _LEAP_YEAR_DATES):
            for year in range(first_day.year, first_day.year + _CYCLE_YEARS + 1):
                with suppress(ValueError):  # 29 February in a common year.
                    yield day.replace(year=year)


def _format_day_mask(day_mask: int) -> str:
    if day_mask == _DAY_MASK:
        return "all day"
    return ", ".join(format_span(*run.span()) for run in finditer("1+", f"{day_mask:b}"[::-1]))
