"""The People page's list as CSV for a spreadsheet, in the page's own words."""

from collections.abc import Iterable, Iterator
from typing import Any

import httpx

from edge.console import messages
from edge.console.csv_export import convert_to_csv, format_time_cell

_HEADINGS = (
    *("Name", "Member id", "Visitor's pass", "Status", "Groups", "Gets in with"),
    *("Starts", "Ends", "Last came in", "Person id"),
)


def iter_csv_chunks(response: httpx.Response) -> Iterator[bytes]:
    """Convert `response`, in which each line is a JSON array of the back end's `PersonSummary`, to CSV."""
    return convert_to_csv(response, _HEADINGS, _build_row)


def _build_row(person: dict[str, Any]) -> Iterable[str]:
    return (
        person["name"],
        person["member_id"] or "",
        "Yes" if person["is_visitor"] else "No",
        messages.PERSON_STATUS_MESSAGES[person["status"]].title,
        messages.format_groups(person),
        messages.format_credentials(person),
        format_time_cell(person["starts"] or ""),
        format_time_cell(person["expires"] or "Never"),
        format_time_cell(person["last_used_at"] or "Not yet"),
        person["id"],
    )
