"""Raises the alarm `door_down` at a station for each follower whose reports have stopped."""

import time

from edge.daemon.runtime.worker import Worker
from edge.domain.alarms import AlarmKind
from edge.domain.events import NewEvent
from edge.site import Site
from edge.store.database import StorageError
from edge.transport.replication.replica_status import (
    REPORT_INTERVAL_SECONDS,
    get_latest_reports,
    is_report_stale,
)

_POLL_INTERVAL_SECONDS = 2.0
# A running door's report also looks stale after the station starts, its clock jumps or its roster is locked.
# Each door then has this long to report again.
_GRACE_SECONDS = REPORT_INTERVAL_SECONDS + 10
_MAX_CLOCK_STEP_SECONDS = 10.0


def watch_followers(site: Site, worker: Worker) -> None:
    previous_offset, grace_until = 0.0, 0.0
    while worker.should_continue(_POLL_INTERVAL_SECONDS):
        now, events = time.monotonic(), _build_outage_events(site)
        clock_offset = site.clock.now().timestamp() - now
        if abs(clock_offset - previous_offset) > _MAX_CLOCK_STEP_SECONDS:  # Also in the first iteration.
            grace_until = now + _GRACE_SECONDS
        previous_offset = clock_offset
        if events and now >= grace_until:
            if _is_roster_writable(site):
                site.audit.append_all(events)
            else:
                grace_until = now + _GRACE_SECONDS


def _build_outage_events(site: Site) -> list[NewEvent]:
    """Return an event for each outage that is not yet logged. The time of the last report identifies it."""
    events = []
    for door, report in get_latest_reports(site.roster).items():
        if "heard" in report and is_report_stale(report, site.clock.now()):
            latest = site.audit.alarms.find_latest(door, AlarmKind.DOOR_DOWN)
            if not latest or latest.outage_id != report["heard"]:
                events.append(NewEvent(AlarmKind.DOOR_DOWN, reason=door, detail={"outage": report["heard"]}))
    return events


def _is_roster_writable(site: Site) -> bool:
    try:
        with site.roster.db.busy_timeout(_POLL_INTERVAL_SECONDS), site.roster.db.write_transaction():
            return True
    except StorageError:
        return False
