"""The latest verification of the log, as the Log and Health pages display it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from edge.backend.request_context import RequestContext

# While the door has one of these faults, an earlier pass says nothing about the log.
_LOG_FAULTS = {"events", "database", "log", "log_check"}


class VerificationStatus(BaseModel):
    """`outcome` is "superseded" if a verification passed and the door has since had a fault in its data."""

    outcome: Literal["none", "passed", "superseded", "failed", "unfinished"]
    is_running: bool
    age_seconds: float | None = None  # None if there is no stored result.
    event_count: int = 0
    failure: str | None = None


def build_verification_status(context: RequestContext) -> VerificationStatus:
    """Combine the stored result, which any process may have written, with the console's latest job."""
    job, result = context.state.check_jobs.get("verify"), context.health.verification
    job_state = job.poll_state() if job else {}
    status = VerificationStatus(outcome="none", is_running=not job_state.get("is_done", True))
    if result:
        has_log_fault = bool(_LOG_FAULTS & context.health.doors[0].faults.keys())
        status.outcome = "failed" if result.failure else "superseded" if has_log_fault else "passed"
        status.age_seconds = abs(context.site.clock.now() - result.finished_at).total_seconds()
        status.event_count, status.failure = result.event_count, result.failure
    if "error" in job_state and not status.failure:
        job_end = job_state.get("finished_at")  # None if the job was killed.
        if not (result and job_end and result.finished_at > datetime.fromisoformat(job_end)):
            status.outcome = "unfinished"
    return status
