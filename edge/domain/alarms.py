"""Latched alarms: which events raise one, how repeats are counted, and how two copies are merged."""

import hashlib
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Annotated, NamedTuple

from annotated_types import Interval, MaxLen

from edge.domain.events import DENIED, GRANTED, MAX_SEQ, NewEvent, StoredEvent

LOCAL_DOOR = ""  # The `door` of this door's own alarms, so that renaming the door keeps them.
_ID_LENGTH = 12
_MAX_PERSON_IDS = 10

_Text = Annotated[str, MaxLen(500)]


class AlarmKind(StrEnum):
    """In descending order of urgency. Except for `DURESS`, each is also the type of the raising event."""

    DURESS = auto()
    FIRE = auto()
    FORCED_OPEN = auto()
    TAMPER = auto()
    GUESSING = auto()
    HELD_OPEN = auto()
    DOOR_DOWN = auto()  # Raised by the station. The event's `reason` is the name of the silent door.
    DAEMON_DIED = auto()


_RAISING_TYPES = frozenset(AlarmKind) - {AlarmKind.DURESS}


@dataclass(frozen=True)
class AlarmRecord:
    """The occurrences of one `kind` at one `door`, from the first until all are acknowledged.

    Both counts only grow, and only the site that raised the alarm increments `count`.
    """

    id: Annotated[str, MaxLen(_ID_LENGTH)]
    door: _Text
    kind: _Text
    outage_id: _Text  # See `Occurrence`.
    person_ids: _Text  # The latest people who signalled duress, separated by spaces.
    first_time: _Text
    last_time: _Text
    count: Annotated[int, Interval(ge=1, le=MAX_SEQ)]
    acknowledged_count: Annotated[int, Interval(ge=0, le=MAX_SEQ)] = 0
    acknowledged_by: _Text = ""  # The actor of the latest acknowledgement.

    @property
    def is_open(self) -> bool:
        return self.count > self.acknowledged_count

    def build_acknowledgement_event(self, actor: str, door_name: str) -> NewEvent:
        """Return the event that logs `acknowledged_count`. `actor` may be the station that relayed it."""
        detail = {"alarm": self.id, "door": door_name, "count": self.acknowledged_count}
        return NewEvent(
            "duress_acknowledged" if self.kind == AlarmKind.DURESS else "alarm_acknowledged",
            person=self.person_ids.rpartition(" ")[2] or None,
            reason=self.kind,
            actor=actor,
            detail=detail | ({"by": self.acknowledged_by} if self.acknowledged_by != actor else {}),
        )


class Occurrence(NamedTuple):
    door: str
    kind: str
    time: str
    event_hash: str = ""
    outage_id: str = ""  # For a door that is down. An outage counts once, however often it is detected.
    person_id: str = ""


def find_occurrence(event: StoredEvent) -> Occurrence | None:
    """Return the occurrence of an alarm that `event` logs, or None."""
    if event.type in _RAISING_TYPES:
        door = event.reason if event.type == AlarmKind.DOOR_DOWN else None
        outage_id = event.details.get("outage", "")
        return Occurrence(door or LOCAL_DOOR, event.type, event.time, event.hash, outage_id)
    if event.type in (GRANTED, DENIED):
        details = event.details
        # A denial that voids a grant repeats that grant's duress flag.
        if (event.reason == "duress" or details.get("duress")) and "withdraws" not in details:
            return Occurrence(LOCAL_DOOR, AlarmKind.DURESS, event.time, event.hash, "", event.person or "")
    return None


def add_occurrence(latest: AlarmRecord | None, occurrence: Occurrence) -> AlarmRecord:
    """Return the alarm that includes `occurrence`. `latest` is the newest alarm of its door and kind."""
    door, kind, time, event_hash, outage_id, person_id = occurrence
    if latest and outage_id and outage_id == latest.outage_id:
        return latest
    if not (latest and latest.is_open):
        digest = hashlib.sha256(f"{door} {kind} {outage_id or event_hash}".encode()).hexdigest()
        return AlarmRecord(digest[:_ID_LENGTH], door, kind, outage_id, person_id, time, time, 1)
    person_ids = [*(other_id for other_id in latest.person_ids.split() if other_id != person_id), person_id]
    return replace(
        latest,
        outage_id=outage_id,
        person_ids=" ".join(person_ids[-_MAX_PERSON_IDS:]),
        last_time=time,
        count=latest.count + 1,
    )


def merge_alarm(local: AlarmRecord, remote: AlarmRecord) -> AlarmRecord:
    """Return the alarm with the occurrences and the acknowledgements of both copies."""
    acknowledged = max(local, remote, key=lambda record: record.acknowledged_count)
    return replace(
        max(local, remote, key=lambda record: record.count),
        acknowledged_count=acknowledged.acknowledged_count,
        acknowledged_by=acknowledged.acknowledged_by,
    )
