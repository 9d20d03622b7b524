"""Parsing the date cells of a member list. One date order applies to the whole file."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

from edge.domain.datetime_parser import DateOrder, DateTimeParser
from edge.domain.datetime_syntax import DateTimeFields, split_fields
from edge.domain.validity_period import normalise_limit
from edge.errors import InputError
from edge.formats.import_profile import ChoiceError, Question, Topic
from edge.formats.spreadsheets import convert_serial_date

_MIN_SWAP_SAMPLES = 3  # With fewer dates, the pattern of a day-month swap could occur by chance.
_NO_EXPIRY_WORDS = {"never", "unlimited", "lifetime", "ongoing", "no expiry"}
_YEAR_PATTERN, _MONTH_PATTERN, _DAY_PATTERN = r"(?P<year>20\d\d)", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_DATE_PATTERNS = {
    None: re.compile(f"{_YEAR_PATTERN}-{_MONTH_PATTERN}-{_DAY_PATTERN}"),
    "day-first": re.compile(
        f"{_DAY_PATTERN}(?P<separator>[/.]){_MONTH_PATTERN}(?P=separator){_YEAR_PATTERN}"
    ),
    "month-first": re.compile(f"{_MONTH_PATTERN}/{_DAY_PATTERN}/{_YEAR_PATTERN}"),
}
# A date such as 27/03/31, which is valid both with the day first and with the year first. With dots,
# the day is first by convention.
_YEAR_FIRST_PATTERN = re.compile(r"\d\d[/ ](0?\d|1[0-2])[/ ]([0-2]\d|3[01])\b")
_HEADING_FORMAT_PATTERN = re.compile(r"\b((?P<day>dd?\Wmm?)|mm?\Wdd?)\Wyy", re.I)
_MIDNIGHT_PATTERN = re.compile(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$", re.I)
_MAX_CELL_LENGTH = 80


class DateColumns:
    """A parser for `columns`, the distinct cells of each date column of one file, by heading.

    `date_order` is `time_parser.date_order`, or else the order that a heading or an unambiguous date shows.
    It is None if there is neither, or if the file contradicts the chosen order.
    """

    def __init__(self, columns: Mapping[str, Collection[str]], time_parser: DateTimeParser) -> None:
        examples: dict[DateOrder, str] = {}
        chosen_order, evident_order, is_contradicted = time_parser.date_order, None, False
        for heading, cells in columns.items():
            _check_day_month_swap(cells)
            counts = Counter[DateOrder | None]()
            for cell in cells:
                if order := _find_evident_order(cell):
                    examples.setdefault(order, cell)
                    counts[order] += 1
                    evident_order = evident_order or (None if _YEAR_FIRST_PATTERN.match(cell) else order)
            if format_match := _HEADING_FORMAT_PATTERN.search(heading):
                order = "day-first" if format_match["day"] else "month-first"
                examples.setdefault(order, heading)
                evident_order, is_contradicted = order, is_contradicted or order != chosen_order
            # One date in the other order may be a typing error, which invalidates only its own row.
            is_contradicted |= counts.total() - counts[chosen_order] > max(1, counts[chosen_order])
        self._conflict = ""
        if len(examples) > 1 and (is_contradicted or not chosen_order):
            self._conflict = " and ".join(f"{cell!r} is {order}" for order, cell in examples.items())
        elif examples and chosen_order and chosen_order not in examples:
            [(order, cell)] = examples.items()
            self._conflict = f"{cell!r} is {order}, but {chosen_order} was chosen"
        self.date_order = None if self._conflict else chosen_order or evident_order
        self._time_parser = replace(time_parser, date_order=self.date_order)

    def parse_limit(self, cell: str, is_expiry: bool, is_utc: bool) -> date | datetime | None:
        """Parse `cell`, which is not blank, as an expiry or as a start. Return None for "no expiry".

        If `is_utc` is true, a time without a zone is in UTC. Otherwise it is in the site's time zone.
        """
        # Databases export a date with a time of midnight, and "no expiry" as a date in the year 9999.
        text = convert_serial_date(cell if is_utc else _MIDNIGHT_PATTERN.sub("", cell))
        if is_expiry and text.lower() in _NO_EXPIRY_WORDS:
            return None
        with suppress(ValueError):  # A fast path. `DateTimeParser` reports why a date is invalid.
            if match := _DATE_PATTERNS[None].fullmatch(text) or _DATE_PATTERNS[self.date_order].fullmatch(
                text
            ):
                return date(int(match["year"]), int(match["month"]), int(match["day"]))
        fields = _try_split_fields(text)
        if not fields or fields.year is None or not (fields.day or fields.number_pair):
            # Only a short number is quoted, because a longer one may be a misplaced PIN or card number.
            subject = "the value" if re.search(r"\d{5}", cell) else repr(cell[:_MAX_CELL_LENGTH])
            raise InputError(f"{subject} is not a date with its day and year: write it like 2030-03-31")
        if is_expiry and fields.year == 9999:
            return None
        is_ambiguous = fields.number_pair and (fields.has_short_year or len(set(fields.number_pair)) > 1)
        if is_ambiguous and not self.date_order:
            cause = (
                "either end could be the year"
                if fields.has_short_year
                else "either number could be the month"
            )
            raise ChoiceError(Question(Topic("dates"), self._conflict or f"in {cell!r} {cause}", (cell,)))
        if is_utc and fields.time_of_day is not None and fields.zone is None:
            text += " UTC"
        parser = self._time_parser
        return normalise_limit(parser.parse_end(text).last if is_expiry else parser.parse_start(text).first)


def _try_split_fields(text: str) -> DateTimeFields | None:
    with suppress(InputError):
        return split_fields(" ".join(text[:_MAX_CELL_LENGTH].split()))
    return None


def _find_evident_order(cell: str) -> DateOrder | None:
    """Return the order of day and month in `cell`, or None if both orders or neither are possible."""
    # The patterns spare the common formats a call of `split_fields`, which is slow.
    if match := _DATE_PATTERNS["day-first"].fullmatch(cell):
        first, second = int(match["day"]), int(match["month"])
    else:
        fields = None if _DATE_PATTERNS[None].match(cell) else _try_split_fields(cell)
        if not (fields and fields.number_pair) or fields.year is None:
            return None
        if fields.has_short_year and fields.separator == "-":  # `DateTimeParser` rejects this in any order.
            return None
        first, second = fields.number_pair
    if not 1 <= min(first, second) <= 12 < max(first, second) <= 31:
        return None
    return "day-first" if first > second else "month-first"


def _check_day_month_swap(cells: Collection[str]) -> None:
    """Raise `InputError` if a spreadsheet appears to have swapped day and month in `cells`.

    A spreadsheet that expects month-first dates converts the day-first 01/02/2030 to the wrong date, but
    leaves 31/03/2030 as text. The reverse happens too.
    """
    iso_matches = [match for cell in cells if (match := _DATE_PATTERNS[None].match(cell))]
    text_matches = [match for cell in cells if (match := _DATE_PATTERNS["day-first"].match(cell))]
    if (
        min(len(iso_matches), len(text_matches)) >= _MIN_SWAP_SAMPLES
        and all(int(match["day"]) <= 12 for match in iso_matches)
        and all(max(int(match["day"]), int(match["month"])) > 12 for match in text_matches)
    ):
        raise InputError(
            f"a spreadsheet seems to have swapped day and month in {iso_matches[0][0]} and others, and left "
            f"{text_matches[0][0]} as text: import the original file, or write all the dates in one way"
        )
