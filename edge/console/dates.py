"""Formatting of dates, times and durations for the templates."""

from contextlib import suppress
from datetime import date, datetime


def is_iso_date(text: str) -> bool:
    """Return whether `text` is a valid value for a date input."""
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text
    return False


def format_datetime(iso_text: str, now: str | None = None, with_seconds: bool = False) -> str:
    """Format the ISO 8601 date or time `iso_text` for display, including the seconds if `with_seconds`.

    If `now` is given, omit the year when it is the current year, and use "Today" and "Yesterday".
    """
    instant, reference_time = datetime.fromisoformat(iso_text), now and datetime.fromisoformat(now)
    day_text = f"{instant.day} {instant:%b}"
    if not reference_time or reference_time.year != instant.year:
        day_text += f" {instant.year}"
    if reference_time:
        days_ago = (reference_time.date() - instant.date()).days
        day_text = {0: "Today", 1: "Yesterday"}.get(days_ago, day_text)
    return f"{day_text}, {instant:%H:%M}" + f":{instant:%S}" * with_seconds if "T" in iso_text else day_text


def format_duration(seconds: float) -> str:
    """Format `seconds` as whole days, hours or minutes, using the largest unit with a non-zero count."""
    for unit, unit_seconds in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // unit_seconds)) > 0:
            return f"{count:,} {unit}{'s' * (count > 1)}"
    return "under a minute"
