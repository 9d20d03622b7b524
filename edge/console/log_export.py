"""The log page's events as CSV for a spreadsheet, in the page's own words."""

from collections.abc import Iterable, Iterator
from typing import Any

import httpx

from edge.console.csv_export import convert_to_csv, format_time_cell
from edge.console.events import describe_event, describe_right
from edge.console.messages import format_actor

_HEADINGS = (
    *("Time", "Name", "Member id", "What happened", "Details", "Done by", "Door"),
    *("Right", "Right given by", "Right given on", "Dates set by", "Clock", "Person id"),
)


def iter_csv_chunks(response: httpx.Response) -> Iterator[bytes]:
    """Convert `response`, in which each line is a JSON array of the back end's `LogEvent`, to CSV."""
    return convert_to_csv(response, _HEADINGS, _build_row)


def _build_row(event: dict[str, Any]) -> Iterable[str]:
    message, right = describe_event(event), event["right"]
    right_text, given_by, dates_set_by = describe_right(right)
    return (
        format_time_cell(event["time"]),
        event["person_name"] or ("(name erased)" if event["person_id"] else ""),
        event["member_id"] or "",
        message.title,
        message.advice,
        format_actor(event["actor"]) if event["actor"] else "",
        event["door"],
        right_text,
        given_by,
        format_time_cell(right["given_at"]) if right and right["given_at"] else "",
        dates_set_by,
        "" if event["is_clock_trusted"] else "clock not set",
        event["person_id"] or "",
    )
