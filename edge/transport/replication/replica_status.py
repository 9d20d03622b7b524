"""The replication status of each door, from the reports that the station's daemon has stored."""

from datetime import datetime
from enum import StrEnum
from operator import itemgetter
from typing import NamedTuple

from edge.domain.people import Document
from edge.store.roster import record_store
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import get_follower_names, read_reports
from edge.store.roster.roster import Roster

REPORT_INTERVAL_SECONDS = 30.0
REPORT_TIMEOUT_SECONDS = 100.0
DISCONNECTED_KEY = "disconnected"  # In a report: when the broker announced that the door had gone.
_CONDITION_FIELDS = {"mode": "mode", "door_state": "state", "alarms": "alarms", "faults": "faults"}


class ReplicaState(StrEnum):
    """A door's replication state. The values are printed by `doors list`, as text and as JSON."""

    UP_TO_DATE = "up to date"
    BEHIND = "behind"
    SILENT = "silent"
    NEVER_REPORTED = "never heard"
    RENAMED = "renamed to "  # The door's new name is appended for display.


class ReplicaStatus(NamedTuple):
    door: str
    state: ReplicaState
    report: Document  # The door's last report, or {}.

    def to_row(self) -> dict[str, object]:
        """Return this door's row for `handgate doors list`, with its latest mode, alarms and faults."""
        report, condition = self.report, self.report.get("condition") or {}
        state = f"{self.state}{report['name']}" if self.state is ReplicaState.RENAMED else self.state.value
        return {
            "door": self.door,
            "state": state,
            "people": report.get("people"),
            "heard": report.get("heard"),
            **{column: condition.get(field) for column, field in _CONDITION_FIELDS.items()},
        }


def get_latest_reports(roster: RosterReader) -> dict[str, Document]:
    """Return each follower's last report, keyed and sorted by door name.

    The value is {} for a follower that has never reported.
    """
    reports = read_reports(roster)
    return {
        name: reports.get(door_key, {})
        for door_key, name in sorted(get_follower_names(roster).items(), key=itemgetter(1))
    }


def is_report_stale(report: Document, now: datetime) -> bool:
    # abs(): a clock that has been set back must not keep an old report current.
    return abs(now - datetime.fromisoformat(report["heard"])).total_seconds() > REPORT_TIMEOUT_SECONDS


def is_door_online(report: Document, now: datetime) -> bool:
    """Return whether `report` describes the door as it is at `now`."""
    return (
        bool(report.get("condition")) and DISCONNECTED_KEY not in report and not is_report_stale(report, now)
    )


def list_replica_status(roster: Roster, now: datetime) -> list[ReplicaStatus]:
    """Return the status of each follower at `now`, sorted by door name."""
    checksum, reports = roster.get_checksum(), get_latest_reports(roster).items()
    # The checksum omits erased people, so it is the same before a person is added and after the erasure.
    stream_state = record_store.load_state(roster.db)
    expected_copy, statuses = (checksum, [stream_state.stream, stream_state.length]), []
    for name, report in reports:
        if not report:
            state = ReplicaState.NEVER_REPORTED
        elif (report.get("checksum"), report.get("position")) != expected_copy or report["lacking"]:
            state = ReplicaState.BEHIND
        elif is_report_stale(report, now):
            state = ReplicaState.SILENT
        elif report["name"] != name:  # A door matches groups against its own `door.name` setting.
            state = ReplicaState.RENAMED
        else:
            state = ReplicaState.UP_TO_DATE
        statuses.append(ReplicaStatus(name, state, report))
    return statuses
