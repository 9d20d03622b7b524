"""The read-only audit API, which opens no database other than audit.db.

Handlers are coroutines that never await, so requests are served one at a time. Under any load, the server
holds one page of events in memory and uses at most one core.

Each route has an explicit `name`, from which FastAPI derives the OpenAPI operation id that clients use.
"""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from edge.domain.events import MAX_SEQ
from edge.domain.hash_chain import ChainPosition, TamperingError
from edge.errors import HandgateError
from edge.store.database import Database
from edge.store.log import tokens
from edge.store.log.corruption import EventPlaceholders
from edge.store.log.reader import AuditReader
from edge.store.log.schema import SCHEMA
from edge.transport.audit import health
from edge.transport.audit.limiter import FailureRateLimiter
from edge.transport.audit.protocol import (
    MAX_PAGE_SIZE,
    MAX_RECHECK_EVENTS,
    Events,
    HealthReport,
    LogState,
    Names,
    Problem,
    Recheck,
)

BearerCredentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
AfterSeqQuery = Annotated[int, Query(ge=0, le=MAX_SEQ, description="Start after this sequence number.")]
LimitQuery = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    401: {"model": Problem, "description": "The token is missing, wrong or revoked."},
    409: {"model": Problem, "description": "The log has been tampered with."},
    429: {"model": Problem, "description": "Too many failed attempts from this address."},
    503: {"model": Problem, "description": "The log cannot be read."},
}


async def _open_log(request: Request, bearer: BearerCredentials) -> AsyncIterator[AuditReader]:
    """Open the audit log, check the token in `bearer`, and yield an `AuditReader`.

    Both steps run for every request, so that a token revocation or a restore takes effect immediately.
    """
    with closing(Database(request.app.state.log_path, SCHEMA, read_only=True)) as db:
        if not (bearer and tokens.is_valid(db, bearer.credentials)):
            address = request.client.host if request.client else ""
            if retry_seconds := request.app.state.limiter.record_failure(address):
                raise HTTPException(429, "too many failed attempts", {"Retry-After": str(retry_seconds)})
            raise HTTPException(401, "the token is missing, wrong or revoked", {"WWW-Authenticate": "Bearer"})
        yield AuditReader(db)


LogDependency = Annotated[AuditReader, Depends(_open_log)]
router = APIRouter(responses=_ERROR_RESPONSES)


@router.get("/v1/head", name="head", response_model=LogState)
async def get_head(log: LogDependency) -> dict[str, object]:
    """Return the log's signed head, and the start of each segment (`stretches`). A restore starts one."""
    with log.db.read_transaction():
        signed_head, first_seq, last_seq = log.get_head_and_seq_range()
        latest_events, placeholders = log.get_latest(1), EventPlaceholders(log)
        segments = {
            placeholders[seq].stretch if seq in placeholders else segment_id: seq
            for segment_id, seq in log.get_segment_starts().items()
        }
    # The daemon's status has the time zone in use, which on a follower can differ from the setting.
    status = (log.db.get_meta("health") or {}).get("status", {})
    return {
        "door": latest_events[0].door if latest_events else "",
        "time_zone": status.get("time_zone") or (log.db.get_meta("settings") or {}).get("door.time_zone"),
        "head": signed_head._asdict(),
        "first": max(first_seq, 0),
        "last": last_seq,
        "stretches": segments,
    }


@router.get("/v1/events", name="events", response_model=Events)
async def list_events(log: LogDependency, after: AfterSeqQuery = 0, limit: LimitQuery = 1000) -> Response:
    """Return a page of events, exactly as they were hashed. A corrupt event has the type `unreadable`."""
    body = json.dumps(
        {"rows": EventPlaceholders(log).replace_corrupt_rows(log.fetch_page(after, limit))},
        separators=(",", ":"),
        default=repr,
    )
    return Response(body, media_type="application/json")


@router.get("/v1/recheck", name="recheck")
async def recheck_events(
    log: LogDependency,
    after: AfterSeqQuery,
    hash: Annotated[str, Query(pattern="^[0-9a-f]{64}$", description="The hash of event `after`.")],
    limit: Annotated[int, Query(ge=1, le=MAX_RECHECK_EVENTS)] = MAX_RECHECK_EVENTS,
) -> Recheck:
    """Recompute the hash chain over `limit` events, so that an auditor can compare without fetching them."""
    position, fault, placeholders = ChainPosition(after, hash), None, EventPlaceholders(log)
    try:
        for rows in log.iter_pages(after, after + limit):
            position = placeholders.verify_chain(position, rows, [])
    except TamperingError as error:
        fault = str(error)
    return Recheck(seq=position.seq, hash=position.hash, fault=fault)


@router.get("/v1/names", name="names")
async def list_names(
    log: LogDependency,
    after: Annotated[str, Query(pattern="^[0-9a-f]{0,64}$")] = "",
    limit: LimitQuery = 1000,
) -> Names:
    """Return a page of names, ordered by person id, starting after the id `after`."""
    return Names(names=log.get_names_after(after, limit))


@router.get("/health", name="door_health")
async def get_health(log: LogDependency) -> HealthReport:
    """Return whether the door's daemon is running and healthy, with its last reported status."""
    return health.build_health_report(log)


@router.get(
    "/metrics",
    name="metrics",
    response_class=PlainTextResponse,
    responses={
        status: {"description": problem["description"]} for status, problem in _ERROR_RESPONSES.items()
    },
)
async def get_metrics(request: Request, log: LogDependency) -> Response:
    """Return metrics in the Prometheus text format."""
    text = health.render_metrics(log, request.app.state.limiter.failure_count)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, TamperingError):
        return JSONResponse({"detail": str(error)}, 409)
    # The client may be unauthenticated, so the cause is only reported locally.
    request.app.state.report_error(error)
    return JSONResponse({"detail": "the log cannot be read: see the server's journal at the door"}, 503)


def build_api(log_path: Path, report_error: Callable[[object], None]) -> FastAPI:
    """Build the API for the log at `log_path`. `report_error` receives each error in reading the log."""
    api = FastAPI(title="handgate audit log", version="1", docs_url=None, redoc_url=None)
    api.state.log_path, api.state.report_error = log_path, report_error
    api.state.limiter = FailureRateLimiter()
    api.include_router(router)
    api.add_exception_handler(HandgateError, _handle_error)
    return api
