"""Weekly schedule windows and holidays, evaluated in the site's local time."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache

from edge.errors import InputError

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
HOLIDAY = "holiday"  # An eighth day name, which replaces the weekday on a holiday.
MINUTES_PER_DAY = 24 * 60
_MIN_MORNING_MINUTE = 6 * 60  # "6-9" is parsed as a.m., but "1-5" is ambiguous: it could equally be p.m.
_DAY_SETS = {"daily": DAY_NAMES, "weekdays": DAY_NAMES[:5], "weekends": DAY_NAMES[5:], "holidays": (HOLIDAY,)}
_TIME_PATTERN = r"(\d{1,2})(?:[:.](\d\d))?\s*([ap]m)?"
_WINDOW_PATTERN = re.compile(rf"(\D+?)[\s:]*{_TIME_PATTERN}-{_TIME_PATTERN}")
_FORMAT_HINT = 'write it like "mon-fri 08:00-18:00"'


@dataclass(frozen=True)
class Window:
    """A weekly interval [`start`, `end`) in minutes since midnight.

    If the window crosses midnight, `days` are the days on which the window starts.
    """

    days: tuple[str, ...]
    start: int
    end: int

    def __str__(self) -> str:
        days = ",".join(day if day == HOLIDAY else day[:3] for day in self.days)
        return f"{days} {format_span(self.start, self.end)}"

    def format_hours(self) -> str:
        """Return the hours in a form that `parse_window` accepts as user input, such as "09:00-17:00".

        Hours such as 11:00-10:00, which could end in the evening, are written with "am" or "pm".
        """
        hours_text = str(self).split()[1]
        match = _WINDOW_PATTERN.fullmatch(str(self))
        if not (match and _is_am_pm_ambiguous(match, self.start, self.end)):
            return hours_text
        return "-".join(
            f"{minute // 60 % 12 or 12}:{minute % 60:02}{'am' if minute < 12 * 60 else 'pm'}"
            for minute in (self.start, self.end)
        )

    def contains_minute(self, minute: int, today: str, yesterday: str) -> bool:
        if self.start < self.end:
            return today in self.days and self.start <= minute < self.end
        return (today in self.days and minute >= self.start) or (yesterday in self.days and minute < self.end)


@dataclass(frozen=True)
class Holiday:
    """The dates from `first` to `last`, inclusive. If `yearly` is true, the dates recur every year."""

    first: date
    last: date
    yearly: bool = False

    def contains_date(self, day: date) -> bool:
        if not self.yearly:
            return self.first <= day <= self.last
        first_key, day_key, last_key = ((value.month, value.day) for value in (self.first, day, self.last))
        return (
            first_key <= day_key <= last_key
            if first_key <= last_key
            else day_key >= first_key or day_key <= last_key
        )


def format_span(start: int, end: int) -> str:
    """Format `start` and `end`, in minutes since midnight, such as "09:00-17:00"."""
    return f"{start // 60:02}:{start % 60:02}-{end // 60:02}:{end % 60:02}"


def format_day_range(days: Iterable[str]) -> str:
    """Format the consecutive weekdays `days`, such as "Mon-Fri" or "Sat"."""
    first_day, *other_days = (day[:3].title() for day in days)
    return "-".join([first_day, *other_days[-1:]])


def find_holiday(day: date, holidays: Mapping[str, Holiday]) -> str | None:
    return next((name for name, holiday in holidays.items() if holiday.contains_date(day)), None)


def get_day_name(day: date, holidays: Mapping[str, Holiday]) -> str:
    """Return the weekday of `day`, or `HOLIDAY` if `day` is in `holidays`."""
    return DAY_NAMES[day.weekday()] if find_holiday(day, holidays) is None else HOLIDAY


def is_within_schedule(
    windows: Iterable[Window], local_time: datetime, holidays: Mapping[str, Holiday]
) -> bool:
    """Return whether any of `windows` contains `local_time`. The comparison is by wall clock."""
    today, yesterday = (get_day_name(local_time.date() - timedelta(days), holidays) for days in (0, 1))
    return any(
        window.contains_minute(local_time.hour * 60 + local_time.minute, today, yesterday)
        for window in windows
    )


def find_overnight_holiday(
    windows: Iterable[Window], local_time: datetime, holidays: Mapping[str, Holiday]
) -> str | None:
    """Return the previous day's holiday if it cancels one of `windows` that would last until `local_time`."""
    yesterday, minute = local_time.date() - timedelta(1), local_time.hour * 60 + local_time.minute
    if any(window.contains_minute(minute, "", DAY_NAMES[yesterday.weekday()]) for window in windows):
        return find_holiday(yesterday, holidays)
    return None


@lru_cache(maxsize=1024)  # Every read of the rules parses every stored window.
def parse_window(text: str, *, is_24_hour: bool = False) -> Window:
    """Parse `text`, such as "mon-fri 08:00-18:00", "Sat, Sun 10pm to 6am" or "holidays 10:00-14:00".

    Hours that could be a.m. or p.m. are rejected unless `is_24_hour` is true. Pass `is_24_hour` when parsing
    the output of `str(window)`.
    """
    normalised_text = re.sub(r"\s*(?:[-\u2013\u2014]|\bto\b)\s*", "-", text.strip().lower())
    match = _WINDOW_PATTERN.fullmatch(normalised_text)
    if not match:
        raise InputError(f"{text!r} is not days and hours: {_FORMAT_HINT}")
    selected_days = {day for part in re.findall(r"[^\s,;]+", match[1]) for day in _parse_days(part, text)}
    start = _parse_minute_of_day(text, *match.group(2, 3, 4))
    end = _parse_minute_of_day(text, *match.group(5, 6, 7)) or MINUTES_PER_DAY
    if not selected_days or start in (end, MINUTES_PER_DAY):
        raise InputError(f"{text!r} covers no time: {_FORMAT_HINT}, or 00:00-24:00 for a whole day")
    if not is_24_hour and _is_am_pm_ambiguous(match, start, end):
        raise InputError(
            f"{text!r} could mean day or night: use the 24-hour clock, as in 09:00-17:00, or add am and pm"
        )
    return Window(tuple(day for day in (*DAY_NAMES, HOLIDAY) if day in selected_days), start, end)


def _is_am_pm_ambiguous(match: re.Match[str], start: int, end: int) -> bool:
    """Return whether the hours in `match` may be 12-hour times that lack "am" or "pm".

    `start` and `end` are the parsed times, in minutes since midnight. As 24-hour times, "9-5" and "2pm-6"
    would allow access all night, and "10-2am" all day.
    """
    is_start_ambiguous, is_end_ambiguous = (
        not meridiem and not hours.startswith("0") and int(hours) <= 12
        for hours, meridiem in (match.group(2, 4), match.group(5, 7))
    )
    if end < start:
        return (is_end_ambiguous and (start < 13 * 60 or bool(match[4]))) or (
            is_start_ambiguous and bool(match[7])
        )
    if match[7]:
        return is_start_ambiguous and start + 12 * 60 < end
    return is_start_ambiguous and is_end_ambiguous and start < _MIN_MORNING_MINUTE


def _parse_days(part: str, text: str) -> tuple[str, ...]:
    if part in _DAY_SETS or part + "s" in _DAY_SETS:
        return _DAY_SETS[part.removesuffix("s") + "s" if part != "daily" else part]
    endpoint_matches = [
        [day for day in DAY_NAMES if len(prefix) > 1 and day.startswith(prefix)] for prefix in part.split("-")
    ]
    if len(endpoint_matches) > 2 or not all(endpoint_matches):
        raise InputError(f"{part!r} in {text!r} is not a day: {_FORMAT_HINT}")
    first_index = DAY_NAMES.index(endpoint_matches[0][0])
    last_index = DAY_NAMES.index(endpoint_matches[-1][0])
    return (DAY_NAMES * 2)[first_index : first_index + (last_index - first_index) % 7 + 1]


def _parse_minute_of_day(text: str, hour_text: str, minute_text: str | None, meridiem: str | None) -> int:
    hour, minute = int(hour_text), int(minute_text or 0)
    if minute > 59 or hour * 60 + minute > MINUTES_PER_DAY or (meridiem and not 1 <= hour <= 12):
        raise InputError(f"{text!r} contains an invalid time of day: {_FORMAT_HINT}")
    if meridiem:
        hour = hour % 12 + (12 if meridiem == "pm" else 0)
    return hour * 60 + minute
