"""The grammar of dates and times: `split_fields` returns the fields of a text, and interprets none of them.

Every character must belong to a field, so that no part of the input is silently ignored.
"""

import re
from dataclasses import dataclass
from datetime import timedelta

from edge.errors import InputError

FORMAT_HINT = "write it like 2030-03-31, '2030-03-31 17:30' or 'friday 5pm'"
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MONTH_BY_NAME = {"sept": 9} | {
    name.lower()[:length]: month for month, name in enumerate(MONTH_NAMES, 1) for length in (3, None)
}
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY_PATTERN = re.compile(
    rf"\b(?:(last|this|next) )?({'|'.join(_WEEKDAYS)})(?:s|r?s?day|nesday|urday|rs?)?\b\.?", re.I
)
_TIME_PATTERN = re.compile(
    r"""(?<![\d:+]) (?: (?P<word>noon|midnight)
                      | (?P<hour>\d\d?) (?= [:h]\d\d | (?:\.\d\d)?\ ?[ap]\.?m\b )
                        (?: [:.h](?P<minute>[0-5]\d) (?: :(?P<second>[0-5]\d (?:[.,]\d+)?) )? )? (?!\d)
                        (?: \ ?(?P<meridiem>[ap])\.?m\b\.? )? )""",
    re.I | re.X,
)
_ZONE_PATTERN = re.compile(
    rf"""\ ? (?: (?:GMT|UTC)? (?P<sign>[+-]) (?P<hours>[01]\d|\d(?!\d))
                 (?: :?(?P<minutes>[0-5]\d) )? (?![\d:])
                 (?: \ \([a-z ]+\) )?  # E-mail headers and JavaScript append the zone's name.
               | (?! (?:{"|".join(_MONTH_BY_NAME)}|today|on)\b )
                 (?P<name> [a-z]+(?:/[\w+-]+)+ | [a-z]{{1,5}}\b ) )""",
    re.I | re.X,
)
_COMPACT_TIME_PATTERN = re.compile(
    r"^(\d{8}[T ]?|\d{4}-\d\d-\d\dT)(\d\d)(\d\d)?(\d\d)?(?![\d:]| ?[ap]m)", re.I
)
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"'?(?P<year>\d{4}|\d\d)"
_MONTH = rf"(?P<month>{'|'.join(_MONTH_BY_NAME)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
# Two numbers, of which either may be the month.
_NUMBER_PAIR = r"(?P<first>\d\d?)(?P<separator>[-/. ]) ?(?P<second>\d\d?)"
_DATE_PATTERNS = tuple(
    re.compile(pattern, re.I)
    for pattern in (
        rf"{_YEAR}(?:[-/. ] ?(?P<month>\d\d?)(?:[-/. ] ?{_DAY})?)?",
        rf"{_NUMBER_PAIR}(?P=separator) ?{_SHORT_YEAR}\.?",
        rf"(?=.*/|.*\..*\.){_NUMBER_PAIR}\.?",  # 31/3 or 31.3., but not 10.30 or 9-12, which may be times.
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<month>\d\d?)[-/.]{_YEAR}",
        rf"{_MONTH}(?:[-/ ]?{_YEAR})?",
        rf"{_DAY}[-/ ]?{_MONTH}(?:[-/ ]?{_SHORT_YEAR})?",
        rf"{_MONTH} ?{_DAY}",  # Not Jan-27, which spreadsheets write for January 2027.
        rf"{_MONTH}[-/ ]?{_DAY}[-/ ]{_SHORT_YEAR}",
        rf"{_YEAR}[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
        "(?P<day_word>yesterday|today|tomorrow)?",
    )
)


@dataclass(frozen=True)
class DateTimeFields:
    """The fields of a date or time. A field that the text omits is None."""

    year: int | None = None
    has_short_year: bool = False  # Whether `year` has two digits.
    month: int | None = None
    day: int | None = None
    number_pair: tuple[int, int] | None = None  # The day and the month, in an unknown order.
    separator: str | None = None  # The character between the numbers of `number_pair`.
    day_word: str | None = None  # "yesterday", "today" or "tomorrow".
    weekday: int | None = None  # 0 is Monday.
    weekday_qualifier: str | None = None  # "last", "this" or "next".
    time_of_day: timedelta | None = None  # The wall-clock time. "midnight" and 24:00 are one day.
    zone: timedelta | str | None = None  # A UTC offset, an abbreviation or an IANA name.


def split_fields(text: str) -> DateTimeFields:
    """Split `text`, whose whitespace is normalised, into fields. Raise InputError if it has no known form."""
    remainder = _COMPACT_TIME_PATTERN.sub(
        lambda match: f"{match[1]} {match[2]}:{match[3] or '00'}:{match[4] or '00'}", text
    )
    if weekday_match := _WEEKDAY_PATTERN.search(remainder):
        remainder = remainder.replace(weekday_match[0], ",", 1)
    time_of_day = zone = None
    if time_match := _TIME_PATTERN.search(remainder):
        before_time, after_time = remainder[: time_match.start()], remainder[time_match.end() :]
        before_time, iso_separator_count = re.subn(r"(?<=\d)T ?$", "", before_time, flags=re.I)
        # The end of a range, such as 09:00-12:00, has the form of a UTC offset.
        is_range = not (iso_separator_count or time_match["second"]) and re.match(
            r"-\d\d?(?!\d)| -\d\d?(?![\d:])", after_time
        )
        if not is_range and (zone_match := _ZONE_PATTERN.match(after_time)):
            zone, after_time = _parse_zone(zone_match), after_time[zone_match.end() :]
        if is_range or _TIME_PATTERN.search(after_time):
            raise InputError(f"{text!r} contains two times: give one")
        time_of_day = _parse_time_of_day(time_match, text)
        remainder = re.sub(r"(?<=\d) ?- ?$", "", before_time) + " " + after_time
    date_text = " ".join(re.sub(r",|\b(at|on|of)\b", " ", remainder.lower()).split())
    date_match = next(filter(None, (pattern.fullmatch(date_text) for pattern in _DATE_PATTERNS)), None)
    if not date_match or not (date_text or weekday_match or time_match):
        raise InputError(f"cannot read {text!r}: {FORMAT_HINT}")
    year, month, day, first, second, separator, day_word = map(
        date_match.groupdict().get, ("year", "month", "day", "first", "second", "separator", "day_word")
    )
    return DateTimeFields(
        year=int(year) if year else None,
        has_short_year=len(year or "") == 2,
        month=_MONTH_BY_NAME.get(month) or int(month) if month else None,
        day=int(day) if day else None,
        number_pair=(int(first), int(second)) if first and second else None,
        separator=separator,
        day_word=day_word,
        weekday=_WEEKDAYS.index(weekday_match[2].lower()) if weekday_match else None,
        weekday_qualifier=weekday_match[1].lower() if weekday_match and weekday_match[1] else None,
        time_of_day=time_of_day,
        zone=zone,
    )


def _parse_time_of_day(match: re.Match[str], text: str) -> timedelta:
    if match["word"]:
        return timedelta(hours=12 if match["word"].lower() == "noon" else 24)
    hour, meridiem = int(match["hour"]), (match["meridiem"] or "").lower()
    time_of_day = timedelta(
        hours=hour % 12 + 12 * (meridiem == "p") if meridiem else hour,
        minutes=int(match["minute"] or 0),
        seconds=float((match["second"] or "0").replace(",", ".")[:9]),  # Truncated to microseconds.
    )
    if time_of_day > timedelta(days=1) or (meridiem and hour > 12) or (meridiem == "p" and hour == 0):
        raise InputError(f"{text!r} contains an invalid time of day: {FORMAT_HINT}")
    return time_of_day


def _parse_zone(match: re.Match[str]) -> timedelta | str:
    if match["name"]:
        return timedelta() if match["name"].upper() in ("Z", "UTC", "GMT") else match["name"]
    offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    return -offset if match["sign"] == "-" else offset
