"""The parser for all dates, times and durations in user input.

Every input parses to a `TimeRange`: a day or a month covers its whole length; a time of day is an instant.
Omitted fields, such as the year, are resolved backward for log queries and forward for access dates.
An input with two readings is rejected, and the error names both.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil.relativedelta import relativedelta

from edge.domain.datetime_syntax import FORMAT_HINT, MONTH_NAMES, DateTimeFields, split_fields
from edge.domain.durations import is_duration, parse_duration
from edge.errors import InputError

SearchDirection = Literal["back", "forward"]
DateOrder = Literal["day-first", "month-first"]

_VALID_YEARS = range(1970, 9999)  # Leaves a margin to datetime's limits for any UTC offset, plus one day.
_OFFSET_BY_WORD = {"yesterday": -1, "today": 0, "tomorrow": 1, "last": -1, "this": 0, "next": 1}
_MAX_INPUT_LENGTH = 80
_ONE_DAY = relativedelta(days=1)
_ISO_DATE_HINT = "write it like 2030-03-31"


class DateOrderError(InputError):
    """A numeric date such as 01/02/2030 is ambiguous without a `DateOrder`."""


@dataclass(frozen=True)
class TimeRange:
    """A half-open range [`start`, `end`) of whole local days, or an instant if `start == end`.

    Python compares datetimes that share a tzinfo by wall clock, so convert these to UTC to compare them.
    """

    start: datetime
    end: datetime

    @property
    def is_date_range(self) -> bool:
        return self.start.timestamp() != self.end.timestamp()

    @property
    def first(self) -> date | datetime:
        """The first date of a date range, or the instant."""
        return self.start.date() if self.is_date_range else self.start

    @property
    def last(self) -> date | datetime:
        """The last date of a date range (inclusive), or the instant."""
        return (self.end - _ONE_DAY).date() if self.is_date_range else self.end

    def to_dates(self) -> tuple[date, date]:
        """Return the first and last dates (inclusive). Raise InputError if the range is an instant."""
        if not self.is_date_range:
            raise InputError(f"{self.start:%Y-%m-%d %H:%M} is not a day: leave out the time")
        return self.first, self.last


class _Candidate(NamedTuple):
    """A range that an input may denote. `error` is raised if the search selects this candidate."""

    time_range: TimeRange
    error: InputError | None = None


@dataclass(frozen=True)
class DateTimeParser:
    """A parser of dates and times relative to `now` in the time zone `zone`.

    `direction` resolves omitted fields. `date_order` is the order of every numeric date that does not start
    with its year, such as 01/02/2030.
    The `parse_*` methods raise InputError for invalid or ambiguous input.
    """

    now: datetime
    zone: tzinfo
    direction: SearchDirection
    date_order: DateOrder | None = None

    def parse_start(self, text: str) -> TimeRange:
        """Parse `text` as the start of a period.

        If `direction` is "back", return the latest matching range that starts by `now`. If `direction` is
        "forward", return the earliest matching range from the start of today onward.
        """
        bound = self.now if self.direction == "back" else self._start_of_today
        return self._find_nearest_range(text, self.direction, bound)

    def parse_end(self, text: str, start: TimeRange | None = None) -> TimeRange:
        """Parse `text` as the end of a period.

        If `direction` is "back", return the latest matching range that starts by the end of today. If
        `direction` is "forward", return the earliest matching range that has not ended by `now`. If that
        result would end before or when `start` begins, search forward from `start` instead.
        """
        end_of_today = (self._start_of_today + _ONE_DAY).astimezone(UTC) - timedelta.resolution
        time_range = self._find_nearest_range(
            text, self.direction, end_of_today if self.direction == "back" else self.now
        )
        if start and time_range.end.timestamp() <= start.start.timestamp():
            return self._find_nearest_range(text, "forward", start.start)
        return time_range

    def parse_until(self, text: str) -> TimeRange:
        """Parse `text` as a period. If `text` is a duration or an instant, the period starts at `now`."""
        time_range = self.parse_end(text)
        is_future_duration = is_duration(re.sub(r"^(in |\+)", "", text.strip().lower()))
        return (
            TimeRange(self.now, time_range.end)
            if is_future_duration or not time_range.is_date_range
            else time_range
        )

    @property
    def _start_of_today(self) -> datetime:
        return datetime.combine(self.now.astimezone(self.zone).date(), time(), self.zone)

    def _to_instant_range(self, instant: datetime) -> TimeRange:
        local_time = instant.astimezone(UTC).astimezone(self.zone)
        return TimeRange(local_time, local_time)

    def _find_nearest_range(self, text: str, direction: SearchDirection, bound: datetime) -> TimeRange:
        """Return the range for `text` that is nearest to `bound` in `direction`, or else in the other one."""
        if len(text) > _MAX_INPUT_LENGTH:
            raise InputError(f"{text[:_MAX_INPUT_LENGTH]!r}... is too long to be a time")
        text, bound_seconds = " ".join(unicodedata.normalize("NFKC", text).split()), bound.timestamp()
        try:
            relative_range = self._parse_relative(text.lower())
            candidates = (
                [_Candidate(relative_range)]
                if relative_range
                else list(self._parse_absolute(text, bound.astimezone(self.zone).date()))
            )
        except (OverflowError, ValueError):  # Date arithmetic has left the years 1 to 9999.
            candidates = []
        if not candidates or any(time_range.start.year not in _VALID_YEARS for time_range, _ in candidates):
            raise InputError(f"{text!r} is too far from today: the years are 1970 to {_VALID_YEARS[-1]}")
        candidates.sort(
            key=lambda candidate: candidate.time_range.start.timestamp(), reverse=direction == "back"
        )
        for candidate in candidates:
            start, end = candidate.time_range.start.timestamp(), candidate.time_range.end.timestamp()
            if start == bound_seconds or (
                start < bound_seconds if direction == "back" else end > bound_seconds
            ):
                break
        if candidate.error:
            raise candidate.error
        return candidate.time_range

    def _parse_relative(self, text: str) -> TimeRange | None:
        """Parse "now", "last week" or a duration such as "3d ago". Return None for any other `text`."""
        today = self._start_of_today
        if text == "now":
            return self._to_instant_range(self.now)
        if match := re.fullmatch("(last|this|next) (week|month|year)", text):
            period_starts = {"week": today - timedelta(today.weekday()), "month": today.replace(day=1)}
            unit: dict[str, Any] = {f"{match[2]}s": 1}
            start = (
                period_starts.get(match[2], today.replace(month=1, day=1))
                + relativedelta(**unit) * _OFFSET_BY_WORD[match[1]]
            )
            return TimeRange(start, start + relativedelta(**unit))
        match = re.fullmatch(r"(in |\+ ?|- ?)?(.+?)( ago)?", text)
        if not match or not is_duration(match[2]) or (match[1] and match[3]):
            return None
        is_backward = bool(match[3]) or (match[1].startswith("-") if match[1] else self.direction == "back")
        duration = parse_duration(match[2], m_is_minutes=is_backward)
        if not is_backward and not (duration.hours or duration.minutes or duration.seconds):
            return TimeRange(today + duration, today + duration + _ONE_DAY)
        return self._to_instant_range(self.now.astimezone(UTC) + (-duration if is_backward else duration))

    def _parse_absolute(self, text: str, reference: date) -> Iterator[_Candidate]:
        """Yield each range near `reference` that matches the date, weekday and time fields in `text`."""
        fields, today = split_fields(text), self._start_of_today.date()
        if fields.number_pair:
            day, month = self._order_day_and_month(text, fields.number_pair, fields)
            fields = replace(fields, day=day, month=month)
        is_period = fields.day is None and (fields.year, fields.month) != (None, None)
        if is_period and (fields.time_of_day, fields.weekday) != (None, None):
            raise InputError(f"{text!r} does not say which day: {FORMAT_HINT}")
        length = relativedelta(months=1 if fields.month else 12) if is_period else _ONE_DAY
        for start_date in _list_dates(text, fields, reference, today):
            midnight = datetime.combine(start_date, time(), self.zone)
            if fields.time_of_day is None:
                yield _Candidate(TimeRange(midnight, midnight + length))
            else:
                instants, error = _resolve_zone(text, midnight + fields.time_of_day, fields.zone)
                yield from (_Candidate(self._to_instant_range(instant), error) for instant in instants)

    def _order_day_and_month(
        self, text: str, pair: tuple[int, int], fields: DateTimeFields
    ) -> tuple[int, int]:
        """Return `pair`, the two leading numbers of the date in `text`, as (day, month)."""
        first, second = pair
        if fields.has_short_year and (not self.date_order or fields.separator == "-"):
            error_class = InputError if fields.separator == "-" else DateOrderError
            raise error_class(f"in {text!r} either end could be the year", _ISO_DATE_HINT)
        if self.date_order:
            day, month = pair if self.date_order == "day-first" else (second, first)
            if month > 12:
                raise InputError(f"{text!r} is not {self.date_order}, as the other dates are")
        elif first != second and min(pair) > 0 and max(pair) <= 12:
            readings = f"{first} {MONTH_NAMES[second - 1]} or {second} {MONTH_NAMES[first - 1]}"
            raise DateOrderError(f"in {text!r} either number could be the month ({readings})", _ISO_DATE_HINT)
        else:
            day, month = max(pair), min(pair)
        if fields.year is None and month <= 12 < second:
            raise InputError(f"in {text!r} the {second} could be the day or the year", _ISO_DATE_HINT)
        return day, month


def _list_dates(text: str, fields: DateTimeFields, reference: date, today: date) -> list[date]:
    """Return the first date of each range that matches `fields`. Raise InputError if there is none.

    Omitted fields take values near `reference`. Words such as "tomorrow" and "next" are relative to `today`.
    """
    dates = []
    if fields.day_word:
        dates = [today + timedelta(_OFFSET_BY_WORD[fields.day_word])]
    elif (fields.year, fields.month) != (None, None):
        if fields.year is None:
            years = list(range(reference.year - 4, reference.year + 5))  # Has a leap year on each side.
        elif fields.has_short_year:
            years = [year for year in range(today.year - 50, today.year + 50) if year % 100 == fields.year]
        else:
            years = [fields.year]
        month, day = (1 if value is None else value for value in (fields.month, fields.day))
        for year in years:
            with suppress(ValueError):
                dates.append(date(year, month, day))
        if not dates:
            raise InputError(f"cannot read {text!r}: there is no such date")
        if fields.weekday is not None:  # The weekday selects between the previous and the next occurrence.
            past_dates = [candidate for candidate in dates if candidate <= today]
            dates = past_dates[-1:] + [candidate for candidate in dates if candidate >= today][:1]
    elif fields.weekday_qualifier:
        first_offset = {"last": -7, "this": -today.weekday(), "next": 1}[fields.weekday_qualifier]
        dates = [today + timedelta(first_offset + offset) for offset in range(7)]
    else:
        dates = [reference + timedelta(offset) for offset in range(-7, 8)]
    if matching_dates := [candidate for candidate in dates if fields.weekday in (None, candidate.weekday())]:
        return matching_dates
    raise InputError(f"the weekday in {text!r} is wrong: {dates[-1]} is a {dates[-1]:%A}")


def _resolve_zone(
    text: str, local_time: datetime, zone: timedelta | str | None
) -> tuple[list[datetime], InputError | None]:
    """Return (the instants that a wall-clock time may denote, an error unless it denotes exactly one).

    `local_time` has the site's tzinfo. `zone`, from `text`, overrides it. An abbreviation is accepted only
    if the site's time zone uses it at that time, because abbreviations are not unique.
    """
    if isinstance(zone, timedelta):
        return [local_time.replace(tzinfo=timezone(zone))], None
    if zone and "/" in zone:
        try:
            local_time, zone = local_time.replace(tzinfo=ZoneInfo(zone)), None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"{zone} is not a time zone: write it like Europe/Paris or +01:00") from None
    # The two folds have different UTC offsets only in a skipped or a repeated interval.
    folds = [local_time.replace(fold=fold) for fold in (0, 1)]
    instants = sorted({fold.astimezone(UTC) for fold in folds})
    is_skipped = folds[0].timestamp() > folds[1].timestamp()
    if zone and not is_skipped:
        instants_by_name = {
            fold.astimezone(UTC) for fold in folds if str(fold.tzname()).upper() == zone.upper()
        }
        if not instants_by_name:
            problem = (
                f"in {text!r}, {zone} could be another time zone, or a mistake for this site's "
                f"{local_time.tzname()}"
            )
            return instants, InputError(
                problem, f"give the UTC offset, as in '{_format_with_offset(local_time)}'"
            )
        instants = sorted(instants_by_name)
    if len(instants) == 1:
        return instants, None
    problem = (
        "does not occur, because the clocks go forward"
        if is_skipped
        else "occurs twice, because the clocks go back"
    )
    readings = " or ".join(f"'{_format_with_offset(fold)}'" for fold in folds)
    return instants, InputError(f"{local_time:%Y-%m-%d %H:%M} {problem}", f"write {readings}")


def _format_with_offset(local_time: datetime) -> str:
    return local_time.isoformat(timespec="seconds" if local_time.second else "minutes")
