"""Conversion of a back-end download to CSV for a spreadsheet."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import httpx

from edge.formats.events import escape_cell, format_local_time, write_rows


def convert_to_csv(
    response: httpx.Response, headings: Sequence[str], build_row: Callable[[dict[str, Any]], Iterable[str]]
) -> Iterator[bytes]:
    """Yield a row of escaped cells for each object in `response`, in which each line is a JSON array."""
    escape_cached = lru_cache(maxsize=1 << 12)(escape_cell)
    write_rows(file := io.StringIO(), headings, ())
    yield file.getvalue().encode()
    for line in response.iter_lines():
        csv.writer(file := io.StringIO()).writerows(
            map(escape_cached, build_row(item)) for item in json.loads(line)
        )
        yield file.getvalue().encode()


def format_time_cell(iso_text: str) -> str:
    """Format an ISO 8601 date or time so that a spreadsheet parses it."""
    return format_local_time(datetime.fromisoformat(iso_text)) if "T" in iso_text else iso_text
