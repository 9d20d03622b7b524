"""Formatting audit events for the terminal, JSON and CSV."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TextIO

from edge.domain.events import StoredEvent
from edge.domain.text import escape_control_characters

# Matches each position at which a spreadsheet could parse a formula: the start of the text, and after a
# semicolon, which separates cells in a European locale.
_FORMULA_PATTERN = re.compile('(^|;)(?=[\\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')


def to_event_record(event: StoredEvent, names: Mapping[str, str]) -> dict[str, object]:
    """Return all fields of `event`, plus the person's `name` from `names` (None if absent or erased)."""
    decoded_fields = {"clock_trusted": bool(event.clock_trusted), "detail": event.details}
    return event._asdict() | decoded_fields | {"name": names.get(event.person or "")}


def summarise_event(
    event: StoredEvent, names: Mapping[str, str], zone: tzinfo, include_door: bool
) -> dict[str, object]:
    """Return the terminal columns for `event`, with the event's time in `zone`.

    `names` maps person ids to names, and `include_door` adds a door column. The time ends in "?" if the
    door's clock was not trusted.
    """
    local_time = event.instant.astimezone(zone)
    detail_fields = {
        "light": event.spectrum,
        "score": event.score,
        "ms": event.ms,
        "by": event.actor,
    } | event.details
    return {
        "seq": event.seq,
        **({"door": event.door} if include_door else {}),
        "time": f"{local_time:%Y-%m-%d %H:%M:%S %Z}{'' if event.clock_trusted else '?'}",
        "type": event.type,
        "person": names.get(event.person or "", event.person),
        "reason": event.reason,
        "detail": " ".join(f"{key}={value}" for key, value in detail_fields.items() if value is not None),
    }


def escape_cell(text: str) -> str:
    """Escape control characters in `text`, and prefix formulas with an apostrophe against CSV injection."""
    return _FORMULA_PATTERN.sub(r"\1'", escape_control_characters(text))


def format_local_time(instant: datetime, zone: tzinfo | None = None) -> str:
    """Format `instant` like "2030-03-31 17:30:00", which spreadsheets parse.

    The time is converted to `zone`, unless `zone` is None.
    """
    return instant.astimezone(zone or instant.tzinfo).isoformat(" ", "seconds")[:19]


def write_rows(file: TextIO, headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `headings` and `rows` to `file` as CSV.

    The caller must pass text in `rows` through `escape_cell`.
    """
    file.write("\ufeff")  # Without a byte-order mark, Excel decodes UTF-8 as the local code page.
    writer = csv.writer(file)
    writer.writerow(headings)
    writer.writerows(rows)


def write_csv(file: TextIO, events: Iterable[StoredEvent], names: Mapping[str, str], zone: tzinfo) -> None:
    """Write `events` to `file` as escaped CSV, with additional `name` and `local_time` columns.

    `names` maps person ids to names, and `zone` is the time zone of `local_time`.
    """

    def build_row(event: StoredEvent) -> list[object]:
        # Events pulled from a door are untrusted. Only `time` and `hash` have a validated format.
        texts = [escape_cached(value) if isinstance(value, str) else value for value in event[3:-1]]
        name = escape_cached(names.get(event.person or "", ""))
        return [
            event.seq,
            escape_cached(event.stretch),
            event.time,
            *texts,
            event.hash,
            name,
            format_local_time(event.instant, zone),
        ]

    escape_cached = lru_cache(maxsize=1 << 16)(escape_cell)
    write_rows(file, [*StoredEvent._fields, "name", "local_time"], map(build_row, events))
