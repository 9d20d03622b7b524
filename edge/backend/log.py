"""Routes that search, export and verify the log."""

import json
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, TextIO

from fastapi import Query
from pydantic import BaseModel, Field

from edge.backend.downloads import Download
from edge.backend.entry_charts import EntryCharts, build_entry_charts
from edge.backend.jobs import Job
from edge.backend.models import Event, PageResponse, RequestModel
from edge.backend.permissions import AnyRole, ManagerOrAuditor
from edge.backend.request_context import RequestContext
from edge.backend.routing import create_router
from edge.backend.verification import VerificationStatus, build_verification_status
from edge.domain.events import StoredEvent
from edge.errors import InputError, SiteDataError
from edge.operations import log
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.log_browser import LogBrowser, PageCursor
from edge.operations.person_index import complete_name

router = create_router(None)
PAGE_SIZE, MAX_MATCH_COUNT = 50, 10_000
_EXPORT_BATCH_SIZE = 1000
FilterText = Annotated[str, Field(max_length=2000)]


class LogFilter(RequestModel):
    """Search criteria as the operator typed them. An empty criterion matches every event."""

    types: FilterText = ""
    person: FilterText = ""
    since: FilterText = ""
    until: FilterText = ""
    door: FilterText = ""


class LogQuery(LogFilter):
    before: FilterText = ""  # A `PageCursor`. Empty for the newest page.


class EntryRight(BaseModel):
    """The right that allowed an entry, as in the command `audit entries`."""

    name: str | None
    given_by: str | None
    given_at: str | None
    dates_set_by: str | None


class LogEvent(Event):
    right: EntryRight | None  # None unless the event is a grant.


class LogResponse(PageResponse):
    verification: VerificationStatus
    charts: EntryCharts | None = None
    events: list[LogEvent] = Field(default_factory=list)
    match_count: int = 0  # At most `MAX_MATCH_COUNT`.
    has_more_matches: bool = False
    # The `before` parameters of the adjacent pages, or None if there is no such page.
    newer_cursor: str | None = None
    older_cursor: str | None = None
    # Warnings about doors whose events are missing from the log.
    warnings: list[str] = Field(default_factory=list)
    filter_error: str | None = None


def _build_filter(context: RequestContext, criteria: LogFilter) -> EventFilter:
    if person_query := criteria.person.strip():
        person_query = complete_name(context.site, context.state.person_index, person_query)
    texts = person_query, criteria.since, criteria.until
    event_filter = SiteEventSearch(context.site).build_filter(
        [criteria.types] if criteria.types else [], *(text.strip() or None for text in texts)
    )
    # `build_filter` rejects a door that has no events, and scans the whole log to find that out.
    return replace(event_filter, door=criteria.door.strip().lower() or None)


def _build_log_events(
    context: RequestContext, browser: LogBrowser, events: list[StoredEvent]
) -> list[LogEvent]:
    """Convert `events` to response models with their rights, reversing the order to newest first."""
    rights = [
        EntryRight(
            name=right.right,
            given_by=right.given_by,
            given_at=right.given.isoformat() if right.given else None,
            dates_set_by=right.dates_set_by,
        )
        if right
        else None
        for right in reversed(browser.find_rights(events))
    ]
    return [
        LogEvent(**vars(event), right=right)
        for event, right in zip(context.build_events(events), rights, strict=True)
    ]


@router.get("/log")
def search_log(context: AnyRole, query: Annotated[LogQuery, Query()]) -> LogResponse:
    """Return the page at `query.before` of the events that match the filter in `query`.

    If the query is invalid or the log is unreadable, the response has `filter_error` set.
    """
    response = LogResponse(verification=build_verification_status(context))
    try:
        _add_results(response, context, query)
    except (InputError, SiteDataError) as error:
        response.filter_error = str(error)
    return response


def _add_results(response: LogResponse, context: RequestContext, query: LogQuery) -> None:
    event_filter = _build_filter(context, query)
    browser = LogBrowser(context.site, context.state.log_index, event_filter)
    cursor = PageCursor.parse_text(query.before) if query.before else browser.newest_cursor
    events, older_cursor = browser.read_page(cursor, PAGE_SIZE)
    response.events = _build_log_events(context, browser, events)
    response.older_cursor = str(older_cursor) if older_cursor else None
    if query.before:
        response.newer_cursor = str(browser.find_newer_cursor(cursor, PAGE_SIZE) or "")
    match_count = browser.count_events(MAX_MATCH_COUNT + 1)
    response.match_count = min(match_count, MAX_MATCH_COUNT)
    response.has_more_matches = match_count > MAX_MATCH_COUNT
    response.charts = build_entry_charts(context, event_filter)
    response.warnings = SiteEventSearch(context.site).describe_missing_events(event_filter)


@router.post("/log/exports")
def export_log(context: ManagerOrAuditor, body: LogFilter) -> Download:
    """Record the export in the audit log, and stream the events that match the filter `body`, newest first.

    Each line is a JSON array of `LogEvent`. The console converts them to CSV, since it has their words.
    """
    event_filter = _build_filter(context, body)
    browser = LogBrowser(context.site, context.state.log_index, event_filter)
    log.record_export(context.site, context.actor, event_filter.person)
    return Download(lambda file: write_events(file, context, browser), "application/x-ndjson")


def write_events(file: TextIO, context: RequestContext, browser: LogBrowser) -> None:
    for events in browser.iter_pages(_EXPORT_BATCH_SIZE):
        file.write(json.dumps(_build_log_events(context, browser, events), default=vars) + "\n")


@router.post("/log/verification", status_code=HTTPStatus.ACCEPTED)
def start_verification(context: ManagerOrAuditor) -> None:
    start_check_job(context, "verify")


def start_check_job(context: RequestContext, task: str, **fields: str) -> None:
    """Start `task` with the arguments `fields` as a job that all sessions share, unless it is running."""
    if not (job := context.state.check_jobs.get(task)) or job.is_done:
        context.state.check_jobs[task] = Job(context.site.path, task, requires_polling=False, **fields)
