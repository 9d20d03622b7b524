"""Audit log events, and the event types that several packages use."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from annotated_types import Interval

from edge.clock import parse_timestamp

RESTORED = "restored"
ERASED = "person_erased"
SUSPENDED = "person_suspended"
RESUMED = "person_resumed"
LOG_BROKEN = "log_broken"
EVENT_CORRUPT = "event_damaged"  # Logged by the door when an earlier event no longer matches its hash.
UNREADABLE = "unreadable"  # The type of the placeholder that an auditor receives for a corrupt event.
BACKUP_STARTED = "backup_started"
GRANTED, DENIED = "granted", "denied"
# The displayed type of a grant that is cancelled by a later event with a type in VOIDING_TYPES. GRANT_VOIDED
# is never stored.
GRANT_VOIDED = "grant_withdrawn"
DURESS = "duress"  # In the console's filter, it matches each decision made under duress. It is never stored.
ENTRY_TYPES = (GRANTED, "released")
VOIDING_TYPES = (DENIED, "read_dropped", "fault")
HOLD, HOLD_ENDED = "hold_open", "hold_open_ended"
MAX_SEQ = 2**53
STATION_ACTOR = "station"  # The actor of the events that replication logs. A follower does not forward them.

ADDED, UPDATED, DROPPED, ACCESS_CHANGED = "person_added", "person_updated", "person_dropped", "access_changed"
NOT_IN_BACKUP = "not_in_backup"  # The reason of a DROPPED event that a restore logs.
RULE_SET, RULE_REMOVED = "rule_set", "rule_removed"
FORKED = "log_cut_short"
COPIED = "roster_copied"  # A new door received people from the station. Its log does not list them.
CREDENTIAL_ADDED_TYPES = {"hand": "hand_enrolled", "code": "code_set", "card": "card_set"}
CREDENTIAL_REMOVED_TYPES = {"hand": "hand_removed", "code": "code_removed", "card": "card_removed"}
# The types of the events that log a roster change. Their detail has the key `CHANGES_KEY`.
CHANGE_TYPES = (
    *(ADDED, UPDATED, DROPPED, ERASED, SUSPENDED, RESUMED, ACCESS_CHANGED, RULE_SET, RULE_REMOVED, FORKED),
    *("person_renamed", "person_listed", "member_id_changed", "consent_recorded", "hand_changed"),
    *CREDENTIAL_ADDED_TYPES.values(),
    *CREDENTIAL_REMOVED_TYPES.values(),
)
CHANGES_KEY = "changes"  # See `edge.domain.change_events`.
SEGMENT_TIME_DIGITS = 14


def build_segment_name(timestamp: str, salt: str) -> str:
    """Return the digits of `timestamp`, from the two-digit year to centiseconds, followed by `salt`."""
    return re.sub(r"\D", "", timestamp)[2:][:SEGMENT_TIME_DIGITS] + salt


@dataclass(frozen=True)
class NewEvent:
    """An event to append to the audit log. The fields have the same meanings as in `StoredEvent`.

    Logged events cannot be erased, so never include a name, code or template.
    """

    type: str
    person: str | None = None
    reason: str | None = None
    spectrum: str | None = None
    score: float | None = None
    ms: float | None = None
    actor: str | None = None
    detail: Mapping[str, Any] = field(default_factory=dict)
    time: str | None = None  # Set, with `clock_trusted`, only for an event that is logged after it occurred.
    clock_trusted: bool = False


class StoredEvent(NamedTuple):
    """An event row as stored, hashed and transmitted.

    `stretch` identifies the log segment: a new segment starts at each restore. `person` is a person id, and
    `actor` identifies who made a change. For a hand, `spectrum` is the illumination used and `score` is the
    match score. `ms` is the time taken to decide, in milliseconds. `detail` is JSON text.

    `hash` covers all other fields. Stored hashes depend on these fields and their order, so add new data to
    `detail`.
    """

    seq: Annotated[int, Interval(ge=0, le=MAX_SEQ)]
    stretch: str
    time: str
    clock_trusted: Annotated[int, Interval(ge=0, le=1)]
    door: str
    type: str
    person: str | None
    reason: str | None
    spectrum: str | None
    score: float | None
    ms: float | None
    actor: str | None
    detail: str | None
    hash: str

    @property
    def details(self) -> dict[str, Any]:
        """The decoded `detail` without `CHANGES_KEY`, whose versions are internal metadata."""
        details = self._decode_detail()
        details.pop(CHANGES_KEY, None)
        return details

    def to_entry(self) -> NewEvent:
        """Return the event as it was submitted to the log, except for the recognition measurements."""
        entry = NewEvent(self.type, self.person, self.reason, actor=self.actor, detail=self._decode_detail())
        return replace(entry, time=self.time, clock_trusted=bool(self.clock_trusted))

    def _decode_detail(self) -> dict[str, Any]:
        """Return the decoded `detail`, or {"unreadable": True} if it is corrupt.

        A corrupt event must not prevent reading the other events. Log verification reports it.
        """
        try:
            return dict(json.loads(self.detail or "{}"))
        except (TypeError, ValueError):
            return {"unreadable": True}

    @property
    def instant(self) -> datetime:
        """The event's `time` as a UTC datetime, or the Unix epoch if it is corrupt."""
        return parse_timestamp(self.time)
