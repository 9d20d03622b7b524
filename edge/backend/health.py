"""Routes for the Health page: the backup, the log, the `doctor` checks and the daily denial counts.

Each door's own health is in the layout.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from datetime import date, timedelta
from http import HTTPStatus

from pydantic import BaseModel, Field

from edge.backend.log import start_check_job
from edge.backend.models import PageResponse
from edge.backend.permissions import AnyRole, ReceptionOrManager
from edge.backend.request_context import RequestContext
from edge.backend.routing import create_router
from edge.backend.verification import VerificationStatus, build_verification_status
from edge.errors import SiteDataError
from edge.operations import activity, directory
from edge.operations.backup_status import BackupState
from edge.site.check_results import read_doctor_run

router = create_router(None)


class DoctorStatus(BaseModel):
    """The latest complete run of `doctor`, from the console or the command line."""

    is_running: bool
    is_unfinished: bool  # Whether the console's latest run ended without a result.
    age_seconds: float | None = None  # None if there has been no complete run.
    outcomes: dict[str, bool | None] = Field(default_factory=dict)  # By component. None means skipped.


class BackupSummary(BaseModel):
    state: BackupState
    age_seconds: float | None  # Of the latest complete backup, if there is one.
    is_nightly: bool


class DenialCounts(BaseModel):
    reason: str
    daily_counts: list[int]  # One count for each date in `HealthResponse.days`.
    counts_by_door: dict[str, int]


class HealthResponse(PageResponse):
    doctor: DoctorStatus
    verification: VerificationStatus
    backup: BackupSummary | None  # None if the site's data is unreadable.
    is_follower: bool
    uptime_seconds: int | None
    disk_free_mb: float | None
    affected_people: dict[str, dict[str, str]]  # For each fault's component, names by person id.
    days: list[date]
    # At a station, of every door. Most frequent reason first. None if the log is unreadable.
    denials: list[DenialCounts] | None


@router.get("/health")
def get_health(context: AnyRole) -> HealthResponse:
    """Return the site's health. If the site's data is corrupt, omit what cannot be read."""
    site, health = context.site, context.health
    status, now = health.doors[0].condition, site.clock.now()
    today = now.astimezone(site.zone).date()
    days = [today - timedelta(days_ago) for days_ago in reversed(range(activity.WINDOW_DAYS))]
    affected_people, denials = {}, None
    with suppress(SiteDataError):
        affected_people = {
            component: {person.id: person.name for person in directory.get_people(site, person_ids)}
            for component, person_ids in status.get("fault_person_ids", {}).items()
            if person_ids
        }
    with suppress(SiteDataError):
        denials = _count_denials(context, days)
    backup = None
    if health.backup:
        state, made_at, is_nightly, _ = health.backup
        age_seconds = abs(now - made_at).total_seconds() if made_at else None
        backup = BackupSummary(state=state, age_seconds=age_seconds, is_nightly=is_nightly)
    return HealthResponse(
        doctor=_build_doctor_status(context),
        verification=build_verification_status(context),
        backup=backup,
        is_follower=health.is_follower,
        uptime_seconds=status.get("uptime_seconds"),
        disk_free_mb=status.get("disk_free_mb"),
        affected_people=affected_people,
        days=days,
        denials=denials,
    )


def _build_doctor_status(context: RequestContext) -> DoctorStatus:
    job = context.state.check_jobs.get("doctor")
    job_state = job.poll_state() if job else {}
    status = DoctorStatus(is_running=not job_state.get("is_done", True), is_unfinished="error" in job_state)
    if run := read_doctor_run(context.site):
        status.age_seconds = abs(context.site.clock.now() - run.finished_at).total_seconds()
        status.outcomes = run.outcomes
    return status


def _count_denials(context: RequestContext, days: list[date]) -> list[DenialCounts]:
    day_counts: dict[str, Counter[date]] = defaultdict(Counter)
    door_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for bucket in context.state.activity.count_denials(context.site):
        if days[0] <= (day := bucket.bucket_start.date()) <= days[-1]:
            day_counts[str(bucket.reason)][day] += bucket.event_count
            door_counts[str(bucket.reason)][str(bucket.door)] += bucket.event_count
    return [
        DenialCounts(
            reason=reason,
            daily_counts=[counts[day] for day in days],
            counts_by_door=dict(door_counts[reason].most_common()),
        )
        for reason, counts in sorted(day_counts.items(), key=lambda item: -item[1].total())
    ]


@router.post("/health/checks", status_code=HTTPStatus.ACCEPTED)
def start_doctor(context: ReceptionOrManager) -> None:
    start_check_job(context, "doctor", actor=context.actor)
