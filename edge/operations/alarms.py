"""Listing and acknowledging alarms. At a station, the alarms are those of every door."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from edge.clock import format_timestamp, parse_timestamp
from edge.domain.alarms import LOCAL_DOOR, AlarmKind, AlarmRecord, Occurrence, add_occurrence
from edge.domain.door import Mode
from edge.domain.events import NewEvent
from edge.errors import DaemonError, InputError, NotFoundError, SiteDataError
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS
from edge.transport.control.client import NoDaemonError, connect
from edge.transport.replication.replica_status import get_latest_reports

_STATUS_TIMEOUT_SECONDS = 5.0
_RANK_BY_KIND: dict[str, int] = {kind: rank for rank, kind in enumerate(AlarmKind)}

DaemonStatus = Mapping[str, Any]


@dataclass(frozen=True)
class Alarm:
    """One kind of alarm at one door.

    `id` is the same at the door and at the station. Repeats keep the `id` and increment `count`, until all
    are acknowledged. The next occurrence then starts a new alarm.
    """

    id: str
    door: str
    kind: str  # An `AlarmKind`.
    count: int
    unacknowledged_count: int
    is_active: bool  # Whether the cause lasts. For another door, this is from its latest report.
    first_time: datetime
    last_time: datetime
    acknowledged_by: str | None  # The actor of the latest acknowledgement.
    person_ids: tuple[str, ...]  # The people who signalled duress.


def list_alarms(site: Site, status: DaemonStatus | None = None) -> list[Alarm]:
    """Return the alarms that are unacknowledged or whose cause lasts, most urgent first. Writes nothing.

    `status` is the local daemon's status. If it is None, the daemon is asked.
    """
    active_records = {record.id: record for record in _iter_active_records(site, status)}
    records = {record.id: record for record in site.audit.alarms.list_open()} | active_records
    alarms = [_build_alarm(site, record, record.id in active_records) for record in records.values()]
    return sorted(
        alarms,
        key=lambda alarm: (not alarm.unacknowledged_count, _RANK_BY_KIND.get(alarm.kind, 0), alarm.door),
    )


def acknowledge_alarms(site: Site, actor: str, seen_counts: Mapping[str, int]) -> list[Alarm]:
    """Acknowledge alarms in one transaction, and return their resulting states.

    `seen_counts` maps an alarm's id to the `count` that `actor` saw. Later occurrences stay unacknowledged,
    and repeating the call changes nothing. Raise `NotFoundError` for an unknown id, and `InputError` for a
    count that the alarm has not reached.
    """
    store = site.audit.alarms
    active_records = {record.id: record for record in _iter_active_records(site, None)}

    def build_events() -> list[NewEvent]:
        events = []
        for alarm_id, seen_count in seen_counts.items():
            copies = filter(None, (store.find_by_id(alarm_id), active_records.get(alarm_id)))
            if not (record := max(copies, key=lambda copy: copy.count, default=None)):
                raise NotFoundError(f"there is no alarm with the id {alarm_id}")
            if not 1 <= seen_count <= record.count:
                raise InputError(f"the count of alarm {alarm_id} must be from 1 to {record.count}")
            if seen_count > record.acknowledged_count:
                store.save_record(
                    record := replace(record, acknowledged_count=seen_count, acknowledged_by=actor)
                )
                events.append(record.build_acknowledgement_event(actor, record.door or site.config.door.name))
        return events

    site.audit.append_under_lock(build_events)
    records = filter(None, map(store.find_by_id, seen_counts))
    return [_build_alarm(site, record, record.id in active_records) for record in records]


def find_last_run_id(site: Site) -> str:
    """Return the `outage_id` that a crash of the daemon's latest run has, or "" if it has never run."""
    start_events = site.audit.get_latest(1, EventFilter(["started"]))
    return f"{start_events[0].time} {start_events[0].seq}" if start_events else ""


def _build_alarm(site: Site, record: AlarmRecord, is_active: bool) -> Alarm:
    return Alarm(
        id=record.id,
        door=record.door or site.config.door.name,
        kind=str(record.kind),
        count=record.count,
        unacknowledged_count=max(0, record.count - record.acknowledged_count),
        is_active=is_active,
        first_time=parse_timestamp(record.first_time),
        last_time=parse_timestamp(record.last_time),
        acknowledged_by=record.acknowledged_by or None,
        person_ids=tuple(record.person_ids.split()),
    )


def _iter_active_records(site: Site, status: DaemonStatus | None) -> Iterator[AlarmRecord]:
    """Yield the alarms whose cause lasts."""
    try:
        yield from _iter_condition_records(site, LOCAL_DOOR, status or _request_status(site))
    except NoDaemonError:
        yield from _iter_dead_daemon_records(site)
    except DaemonError:  # The daemon runs, and this process has no permission to ask it.
        pass
    reports = {}
    with suppress(*CORRUPT_RULE_ERRORS):  # The daemon reports a corrupt roster as a fault.
        reports = get_latest_reports(site.roster)
    for door, report in reports.items():
        yield from _iter_condition_records(site, door, report.get("condition") or {})
        outage = site.audit.alarms.find_latest(door, AlarmKind.DOOR_DOWN)
        if outage and outage.outage_id == report.get("heard"):
            yield outage


def _request_status(site: Site) -> DaemonStatus:
    with connect(site, _STATUS_TIMEOUT_SECONDS) as daemon:
        return daemon.send_request("status").fields


def _iter_condition_records(site: Site, door: str, condition: DaemonStatus) -> Iterator[AlarmRecord]:
    """Yield an alarm for each cause in `condition`, the live state of `door`."""
    for kind in [*condition.get("alarms", ()), *[AlarmKind.FIRE] * (condition.get("mode") == Mode.FIRE)]:
        record = site.audit.alarms.find_latest(door, kind)
        if "log" in condition.get("faults", ()) and not (record and record.is_open):
            # The door cannot store the alarm now. Its event stays queued until the log is writable.
            now = format_timestamp(site.clock.now())
            record = add_occurrence(record, Occurrence(door, kind, now, outage_id="unlogged"))
        if record:
            yield record


def _iter_dead_daemon_records(site: Site) -> Iterator[AlarmRecord]:
    """Yield the alarm of a daemon that has died. If it was killed, only its next start stores that alarm."""
    run_id, record = find_last_run_id(site), site.audit.alarms.find_latest(LOCAL_DOOR, AlarmKind.DAEMON_DIED)
    with suppress(SiteDataError):
        # A clean stop removes the socket. A run that is still starting has stored no health report.
        health = site.audit.db.get_meta("health")
        if site.paths.socket.exists() and run_id and health and health["time"] >= run_id.split()[0]:
            occurrence = Occurrence(LOCAL_DOOR, AlarmKind.DAEMON_DIED, health["time"], outage_id=run_id)
            record = add_occurrence(record, occurrence)
    if record and record.outage_id == run_id:
        yield record
