"""Parsing, validation and extension of the start and expiry of a person's access."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo

from dateutil.relativedelta import relativedelta

from edge.domain.datetime_parser import DateTimeParser
from edge.domain.policy import Access, format_limit
from edge.errors import InputError

NO_LIMIT_WORDS = ("none", "never")
_MAX_YEAR = 9998


def parse_validity_dates(
    time_parser: DateTimeParser, start_text: str | None, expiry_text: str | None
) -> dict[str, date | datetime | None]:
    """Parse `start_text` and `expiry_text` with `time_parser` into the fields `starts` and `expires`.

    A field is omitted if its text is None, and is None if its text is one of NO_LIMIT_WORDS.
    """
    dates: dict[str, date | datetime | None] = {}
    start_range = None
    if start_text is not None:
        start_range = (
            None if start_text.strip().lower() in NO_LIMIT_WORDS else time_parser.parse_start(start_text)
        )
        dates["starts"] = normalise_limit(start_range.first) if start_range else None
    if expiry_text is not None:
        end_range = (
            None
            if expiry_text.strip().lower() in NO_LIMIT_WORDS
            else time_parser.parse_end(expiry_text, start_range)
        )
        dates["expires"] = normalise_limit(end_range.last) if end_range else None
    return dates


def normalise_limit(limit: date | datetime) -> date | datetime:
    """Convert a datetime `limit` to whole seconds in UTC. Return a date unchanged."""
    return limit.astimezone(UTC).replace(microsecond=0) if isinstance(limit, datetime) else limit


def check_date_order(access: Access, person_name: str, zone: tzinfo) -> None:
    start, end = access.get_validity_period(zone)
    if access.expires and start and end and end <= start:
        raise InputError(
            f"{person_name}'s access would end ({format_limit(access.expires, zone)}) before it starts"
        )


def complete_pass(access: Access, person_name: str, now: datetime, zone: tzinfo) -> Access:
    """Return the visitor's `access` with a start. Raise `InputError` if it has no end.

    The default start is today, or the last day if the pass has ended.
    """
    if not (end := access.get_validity_period(zone)[1]):
        raise InputError(f"{person_name} is a visitor, so their access needs an end")
    return replace(
        access, starts=access.starts or min(now, end - timedelta(seconds=1)).astimezone(zone).date()
    )


def extend_access(access: Access, duration: relativedelta, now: datetime, zone: tzinfo) -> Access:
    """Return `access` with its expiry extended by `duration`. Expired access is extended from `now`.

    Calendar arithmetic uses `zone`. A visitor's pass, or access with no expiry, is returned unchanged. Raise
    InputError if the result is after the year _MAX_YEAR.
    """
    expiry, end = access.expires, access.get_validity_period(zone)[1]
    if expiry is None or end is None or access.visitor:
        return access
    try:
        if duration.hours or duration.minutes or duration.seconds:
            expiry = normalise_limit(max(end, now).astimezone(UTC) + duration)
        elif isinstance(expiry, datetime):
            expiry = normalise_limit(max(end, now).astimezone(zone) + duration)
        else:
            expiry, one_day = max(expiry, now.astimezone(zone).date()), timedelta(1)
            is_month_end = (expiry + one_day).day == 1  # 28 February plus one month must be 31 March.
            expiry = expiry + one_day + duration - one_day if is_month_end else expiry + duration
        if expiry.year > _MAX_YEAR:
            raise OverflowError
    except (OverflowError, ValueError):
        raise InputError(f"that would end after the year {_MAX_YEAR}: use `--expires never`") from None
    return replace(access, expires=expiry)
