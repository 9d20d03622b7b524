"""Parsing of durations such as "90s", "20 minutes", "1h30m" or "1y"."""

import re
from typing import Any

from dateutil.relativedelta import relativedelta

from edge.errors import InputError

_UNIT_PATTERNS = {
    "months": r"mo(?:nth)?s?",
    "years": r"y(?:(?:ea)?rs?)?",
    "weeks": r"w(?:(?:ee)?ks?)?",
    "days": r"d(?:ays?)?",
    "hours": r"h(?:(?:ou)?rs?)?",
    "minutes": r"m(?:in(?:ute)?s?)?",
    "seconds": r"s(?:ec(?:ond)?s?)?",
}
_UNIT_GROUPS_PATTERN = "|".join(f"(?P<{unit}>{pattern})" for unit, pattern in _UNIT_PATTERNS.items())
_PART_PATTERN = re.compile(rf"(\d{{1,12}}(?:\.\d+)?)\s*(?:{_UNIT_GROUPS_PATTERN})\s*")


def is_duration(text: str) -> bool:
    return bool(text) and not _PART_PATTERN.sub("", text.strip().lower())


def parse_duration(text: str, m_is_minutes: bool = False) -> relativedelta:
    """Parse `text` as a non-zero duration with an optional leading "+", or raise InputError.

    The unit "m" could mean minutes or months. It is accepted, as minutes, only if `m_is_minutes` is true or
    `text` also has hours or seconds, and never together with years ("1y6m").
    """
    normalised_text, duration = text.strip().lower().removeprefix("+").strip(), relativedelta()
    parts = list(_PART_PATTERN.finditer(normalised_text)) if is_duration(normalised_text) else []
    units = {part.lastgroup for part in parts}
    is_m_ambiguous = "years" in units or not (m_is_minutes or units & {"hours", "seconds"})
    for part in parts:
        if part["minutes"] == "m" and is_m_ambiguous:
            raise InputError(f"{part[1]}m could be minutes or months: write {part[1]}min or {part[1]}mo")
        amount: dict[str, Any] = {str(part.lastgroup): float(part[1])}
        if part.lastgroup in ("months", "years") and not float(part[1]).is_integer():
            raise InputError(f"{text!r} is not a whole number of {part.lastgroup}")
        duration += relativedelta(**amount)
    if not duration:
        raise InputError(f"{text!r} is not a length of time: write it like 90s, 20min, 1h30m or 7d")
    return duration.normalized()


def parse_seconds(text: str) -> float:
    """Parse `text` as a duration in seconds. Raise InputError for months or years, whose length varies."""
    duration = parse_duration(text, m_is_minutes=True)
    if duration.months or duration.years:
        raise InputError(f"{text!r} has no fixed length: give it in days")
    return (
        ((duration.days * 24 + duration.hours) * 60 + duration.minutes) * 60
        + duration.seconds
        + duration.microseconds / 1e6
    )
