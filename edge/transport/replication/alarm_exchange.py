"""Keeps a follower's alarms equal at that door and at the station.

Each report and each reply has the sender's copy of the door's current alarms. The receiver merges it with
`merge_alarm`, so a message may be lost or repeated.
"""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from edge.domain.alarms import LOCAL_DOOR, AlarmRecord, merge_alarm
from edge.domain.events import STATION_ACTOR, NewEvent
from edge.domain.people import Document
from edge.errors import SiteDataError
from edge.site import Site
from edge.store.roster.replication_state import get_follower_names
from edge.store.roster.roster import SHORT_TIMEOUT_SECONDS

# Sent on a door's reply topic. It needs no authentication, because it only brings the next report forward.
REPORT_REQUEST = b"report"
_MAX_MESSAGE_ALARMS = 100
_RECORD_ADAPTER = TypeAdapter(AlarmRecord)


class AlarmExchange:
    """One side of the exchange. `door` is the follower's name at the station, and `LOCAL_DOOR` at itself.

    A failure of audit.db raises nothing, and its lock is not awaited, because replication must continue.
    """

    def __init__(self, site: Site, door: str) -> None:
        self._site, self._door = site, door
        self._remote_open_ids: list[str] = []
        self.exported_open: set[AlarmRecord] = set()  # The open alarms of the latest export.
        self.has_merge_failed = False  # Whether the peer's latest alarms must be received again.

    def export_alarms(self) -> list[Document]:
        """Return the current alarms, including those that the peer does not know to be acknowledged."""
        with suppress(SiteDataError):
            records = self._site.audit.alarms.list_current(self._door, self._remote_open_ids)
            self.exported_open = {record for record in records if record.is_open}
            return [asdict(replace(record, door=LOCAL_DOOR)) for record in records[-_MAX_MESSAGE_ALARMS:]]
        return []

    def merge_alarms(self, documents: list[Any]) -> None:
        """Merge the peer's `documents`. A follower logs each acknowledgement that is new to it.

        The station logs none, because it receives the follower's own events.
        """
        remote_records = []
        for document in documents[-_MAX_MESSAGE_ALARMS:]:
            with suppress(ValidationError):
                record = replace(_RECORD_ADAPTER.validate_python(document), door=self._door)
                if record.acknowledged_count <= record.count:
                    remote_records.append(record)
        self._remote_open_ids = [record.id for record in remote_records if record.is_open]
        self.has_merge_failed = True
        with suppress(SiteDataError):
            if self._find_changes(remote_records):
                with self._site.audit.db.busy_timeout(SHORT_TIMEOUT_SECONDS):
                    self._site.audit.append_under_lock(lambda: self._save_changes(remote_records))
            self.has_merge_failed = False

    def _find_changes(
        self, remote_records: list[AlarmRecord]
    ) -> list[tuple[AlarmRecord | None, AlarmRecord]]:
        """Return (stored, merged) for each alarm that changes."""
        changes: list[tuple[AlarmRecord | None, AlarmRecord]] = []
        for remote in remote_records:
            if not (local := self._site.audit.alarms.find_by_id(remote.id)):
                changes.append((None, remote))
                continue
            merged = replace(merge_alarm(local, remote), door=self._door)
            if merged != local and self._can_change(local):
                changes.append((local, merged))
        return changes

    def _can_change(self, record: AlarmRecord) -> bool:
        """Return whether `record` is this door's. After a rename, it has a name that no door has now."""
        return record.door == self._door or record.door not in (
            LOCAL_DOOR,
            *get_follower_names(self._site.roster).values(),
        )

    def _save_changes(self, remote_records: list[AlarmRecord]) -> list[NewEvent]:
        events = []
        for local, merged in self._find_changes(remote_records):
            self._site.audit.alarms.save_record(merged)
            if self._door == LOCAL_DOOR and local and merged.acknowledged_count > local.acknowledged_count:
                events.append(merged.build_acknowledgement_event(STATION_ACTOR, self._site.config.door.name))
        return events
