"""A follower's comparison of its roster with all of the station's pages."""

import json
from collections import deque

from edge.domain import fields
from edge.domain.changes import Change, Record, is_follower_revocation
from edge.domain.legacy.positions import FOLLOWER_LIMIT
from edge.domain.people import Document
from edge.store.roster import record_store
from edge.store.roster.reader import RosterReader
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.merging import RecordsBySubject
from edge.transport.replication.wire import encode_records

_MAX_RETURNED_BYTES = 400_000  # Per report, before compression.
_TEMPLATE_PREFIX = f"{fields.TEMPLATE}/"

ReturnQueue = deque[
    tuple[str, str | None]
]  # (subject, None) for a record; (person id, hand id) for a template.


class FullComparison:
    """Finds the changes that the roster has and the station lacks."""

    def __init__(self) -> None:
        self._equal_subjects: set[str] = set()
        self._hand_ids: set[str] = set()  # Of the templates that the station has.

    def add_records(self, change: RosterTransaction, records: RecordsBySubject) -> None:
        """Compare the station's `records` with those of `change`, into which they have been merged."""
        for subject, record in records.items():
            station_record, stored_record = _without_templates(record), change.records.get_record(subject)
            self._hand_ids.update(
                field.removeprefix(_TEMPLATE_PREFIX) for field in record.keys() - station_record.keys()
            )
            if station_record and _without_templates(stored_record) == station_record:
                self._equal_subjects.add(subject)

    def finish(self, change: RosterTransaction) -> ReturnQueue:
        """Discard the extra changes that the station would not accept, and return the others to send to it.

        Only the station's tag shows that a change is genuine. An extra change without one is from an earlier
        format, or from the door's log.
        """
        db, editor = change.roster.db, change.records
        extra_subjects = [
            subject
            for subject in filter(fields.is_shared, record_store.list_subjects(db))
            if subject not in self._equal_subjects
        ]
        for subject in extra_subjects:
            before = editor.get_record(subject)
            if any(old.version < FOLLOWER_LIMIT for old in before.values()):
                # A baseline is logged as tombstones, so that no older backup brings these values back.
                change.merge_records(
                    [(subject, {fields.BASELINE: Change(fields.BASELINE, FOLLOWER_LIMIT, True)})]
                )
            editor.forget_fields(
                subject, [old.field for old in editor.get_record(subject).values() if _is_unverified(old)]
            )
        queue: ReturnQueue = deque((subject, None) for subject in extra_subjects)
        for hand_id, person_id in record_store.list_paged_templates(db):
            if hand_id not in self._hand_ids:
                template = editor.get_record(person_id).get(field := _TEMPLATE_PREFIX + hand_id)
                if template and template.tag:
                    queue.append((person_id, hand_id))
                else:  # The hand's row stays, so the door goes on recognising it.
                    editor.forget_fields(person_id, [field])
        return queue


def build_returned_batch(roster: RosterReader, queue: ReturnQueue) -> tuple[Document, int]:
    """Return (the encoded records of the first items in `queue` that fit in a report, the item count)."""
    records: Document = {}
    byte_count = item_count = 0
    for subject, hand_id in queue:
        if byte_count > _MAX_RETURNED_BYTES:
            break
        if hand_id:
            record = record_store.export_templates(roster, subject, [hand_id])
        else:
            record = record_store.export_record(roster.db, subject)
        tagged_record = {field: change for field, change in record.items() if change.tag}
        records.setdefault(subject, {}).update(changes := encode_records({subject: tagged_record})[subject])
        byte_count, item_count = byte_count + len(json.dumps(changes)), item_count + 1
    return records, item_count


def _without_templates(record: Record) -> Record:
    return {field: change for field, change in record.items() if not field.startswith(_TEMPLATE_PREFIX)}


def _is_unverified(change: Change) -> bool:
    return not (
        change.tag
        or change.field == fields.ERASED
        or change.field.startswith(_TEMPLATE_PREFIX)
        or is_follower_revocation(change)
    )
