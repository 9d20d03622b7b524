"""The `audit list`, `export`, `entries` and `attendance` commands, for a site's log or an audit archive."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import OutputOption, open_site, redirect_output
from edge.cli.output import JsonOption, print_json, print_notice, print_result, print_rows, track_progress

if TYPE_CHECKING:
    from edge.domain.events import StoredEvent
    from edge.operations.event_search import EventFilter, EventSearch, SiteEventSearch, TailCursor

command_group = typer.Typer()

TypesOption = Annotated[
    list[str] | None, typer.Option("--type", help="Only this type, such as denied. Repeatable.")
]
PersonOption = Annotated[str | None, typer.Option("--person", help="Only this person, by name or id.")]
SinceOption = Annotated[
    str | None, typer.Option(help="From this month, day or time on the site's clock, or this long ago: 2h.")
]
UntilOption = Annotated[str | None, typer.Option(help="Up to this time, or to the end of this day or month.")]
DoorOption = Annotated[str | None, typer.Option(help="Only this door. Default: every door.")]
SourceOption = Annotated[
    Path | None, typer.Option("--from", help="Read an auditor's file instead of this site's log.")
]
ZoneOption = Annotated[str | None, typer.Option(help="With --from: a time zone in place of the doors' own.")]
ReportFileOption = Annotated[
    Path | None, typer.Option(help="Write this file, as CSV unless --json is given.")
]

TABLE_LIMIT = 50
JSON_LIMIT = 1000
POLL_SECONDS = 0.25


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


@contextmanager
def _open_history(context: typer.Context, source: Path | None, zone: str | None) -> Iterator["EventSearch"]:
    """Open the audit archive `source`, or the site's events if `source` is None."""
    from edge.operations.event_search import SiteEventSearch, open_archive_search

    if source:
        with open_archive_search(source, zone) as history:
            yield history
    elif zone:
        raise typer.BadParameter("it requires --from", param_hint="--zone")
    else:
        with open_site(context) as site:
            yield SiteEventSearch(site)


def _build_filter(history: "EventSearch", types: Sequence[str], *filter_texts: str | None) -> "EventFilter":
    """Build an event filter, and print a warning if matching events may be missing from `history`.

    `types` and `filter_texts` (person, since, until, door) are passed to `history.build_filter`.
    """
    event_filter = history.build_filter(types, *filter_texts)
    for warning in history.describe_missing_events(event_filter):
        print_notice(warning)
    return event_filter


@command_group.command("list")
def list_events(
    context: typer.Context,
    types: TypesOption = None,
    person: PersonOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    door: DoorOption = None,
    source: SourceOption = None,
    zone: ZoneOption = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help=f"The maximum number of events. Default: {TABLE_LIMIT}, or {JSON_LIMIT} with --json.",
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the most recent events, in chronological order.

    Example: handgate audit list --type denied --since 24h
    """
    from edge.operations.event_search import SiteEventSearch, TailCursor

    if follow and source:
        raise typer.BadParameter("an auditor's file cannot be followed", param_hint="--follow")
    with _open_history(context, source, zone) as history:
        event_filter = _build_filter(history, types or [], person, since, until, door)
        limit = limit or (JSON_LIMIT if as_json else TABLE_LIMIT)
        live_history = history if follow and isinstance(history, SiteEventSearch) else None
        events, cursor = (
            live_history.read_latest(limit + 1, event_filter)
            if live_history
            else (history.log.get_latest(limit + 1, event_filter), TailCursor())
        )
        if len(events) > limit:
            print_notice(f"Only the newest {limit} are shown: raise --limit, or use `handgate audit export`.")
        if not events and not as_json and not follow:
            print_notice(
                f"No event matches. The log has these types: {', '.join(history.log.count_by_type())}."
            )
        elif events:
            print_rows(_build_rows(history, events[-limit:], as_json), as_json)
        if live_history:
            with suppress(KeyboardInterrupt):
                _follow_events(live_history, event_filter, cursor, as_json)


def _build_rows(
    history: "EventSearch", events: list["StoredEvent"], as_json: bool
) -> list[dict[str, object]]:
    from edge.formats.events import summarise_event, to_event_record

    names = history.log.get_names({event.person for event in events if event.person})
    include_door = history.can_span_doors() or len({event.door for event in events}) > 1
    return [
        to_event_record(event, names)
        if as_json
        else summarise_event(event, names, history.zone, include_door)
        for event in events
    ]


def _follow_events(
    history: "SiteEventSearch", event_filter: "EventFilter", cursor: "TailCursor", as_json: bool
) -> None:
    while True:
        sys.stdout.flush()
        time.sleep(POLL_SECONDS)
        events, cursor = history.read_after(cursor, event_filter)
        for row in _build_rows(history, events, as_json):
            if as_json:
                print_json(row)
            else:
                print_result("  ".join("-" if value is None else str(value) for value in row.values()))


@command_group.command("export")
def export_events(
    context: typer.Context,
    format: Annotated[
        ExportFormat | None,
        typer.Option(case_sensitive=False, help="Default: from the extension of --out, or else csv."),
    ] = None,
    out: OutputOption = None,
    types: TypesOption = None,
    person: PersonOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    door: DoorOption = None,
    source: SourceOption = None,
    zone: ZoneOption = None,
) -> None:
    """Write every matching event as CSV, safe to open in a spreadsheet, or as JSON lines.

    Example: handgate audit export --since 2030-01-01 --until 2030-03-31 --out quarter.csv
    """
    from edge.formats.events import to_event_record, write_csv

    has_json_suffix = out is not None and out.suffix.lower() in (".jsonl", ".json", ".ndjson")
    with _open_history(context, source, zone) as history:
        event_filter = _build_filter(history, types or [], person, since, until, door)
        if absent_types := history.find_absent_types(event_filter):
            print_notice(f"The log has no event of type {', '.join(absent_types)}.")
        names = history.log.get_names()
        events: Iterable[StoredEvent] = history.log.iter_events(event_filter)
        with redirect_output(out, history.check_export_path):
            events = track_progress(events, "Exporting") if out else events
            if format is ExportFormat.JSONL or (format is None and has_json_suffix):
                print_rows((to_event_record(event, names) for event in events), as_json=True)
            else:
                write_csv(sys.stdout, events, names, history.zone)


@command_group.command("entries")
def report_entries(
    context: typer.Context,
    since: SinceOption = None,
    until: UntilOption = None,
    person: PersonOption = None,
    door: DoorOption = None,
    source: SourceOption = None,
    zone: ZoneOption = None,
    out: ReportFileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List each entry through a door, with the access right that allowed it and who granted that right.

    Example: handgate audit entries --since "friday 6pm" --until "saturday 6am"
    """
    from edge.operations import reports

    with _open_history(context, source, zone) as history:
        rows = reports.iter_entrances(history, _build_filter(history, (), person, since, until, door))
        _write_report(history, reports.EntranceRow._fields, rows, out, as_json)


@command_group.command("attendance")
def report_attendance(
    context: typer.Context,
    since: SinceOption = None,
    until: UntilOption = None,
    person: PersonOption = None,
    door: DoorOption = None,
    source: SourceOption = None,
    zone: ZoneOption = None,
    out: ReportFileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List each person's entry count and first and last entry times for each day.

    Example: handgate audit attendance --since "last month" --until "last month" --out attendance.csv
    """
    from edge.operations import reports

    with _open_history(context, source, zone) as history:
        rows = reports.iter_attendance(history, _build_filter(history, (), person, since, until, door))
        _write_report(history, reports.AttendanceRow._fields, rows, out, as_json)


def _write_report(
    history: "EventSearch",
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    output_path: Path | None,
    as_json: bool,
) -> None:
    from edge.formats.events import escape_cell, format_local_time, write_rows

    def format_value(value: object) -> object:
        if isinstance(value, datetime):
            return value.isoformat(timespec="seconds") if as_json else format_local_time(value)
        return escape_cell(value) if output_path and not as_json and isinstance(value, str) else value

    with redirect_output(output_path, history.check_export_path):
        if output_path and not as_json:
            write_rows(sys.stdout, headings, (map(format_value, row) for row in rows))
        else:
            print_rows(
                (dict(zip(headings, map(format_value, row), strict=True)) for row in rows),
                as_json,
                "Nobody came in then.",
            )
