"""Merges received records into a roster, with a fallback for when the roster cannot be written."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, StringConstraints, ValidationError

from edge.domain import fields
from edge.domain.changes import Change, Record, is_follower_revocation, merge_changes
from edge.domain.settings.door import DOOR_NAME_PATTERN
from edge.domain.versions import ZERO_VERSION
from edge.errors import SiteDataError
from edge.store.database import StorageError
from edge.store.roster import record_store
from edge.store.roster.roster import PostCommitError, Roster
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.wire import unseal_document

REVOCATIONS_LABEL = "revocations"
MAX_CHUNK_CHANGES = 1000  # In one message of pending changes or revocations.

RecordsBySubject = Mapping[str, Record]
MergeOperation = Callable[[RosterTransaction, RecordsBySubject], None]


class _RevocationMessage(BaseModel):
    door: Annotated[str, StringConstraints(pattern=DOOR_NAME_PATTERN)]
    records: dict[
        Annotated[str, StringConstraints(pattern=r"^\w{1,40}$")],
        dict[
            Annotated[str, StringConstraints(pattern=r"^\w{1,20}/[\w-]{1,50}$")], tuple[int, int, bool | None]
        ],
    ]


def merge_all(change: RosterTransaction, records: RecordsBySubject) -> None:
    change.merge_records(records.items())


def merge_received(
    roster: Roster, actor: str, records: RecordsBySubject, merge: MergeOperation = merge_all
) -> bool:
    """Run `merge` on `records` in a transaction of `actor`. Return False if the caller must retry later.

    If the roster is locked or the disk is full, the rights in `records` go to the pending file meanwhile.
    """
    if not _has_new_changes(roster, records) or try_change(
        roster, actor, list(records), lambda change: merge(change, records)
    ):
        return True
    merge_rights(roster, actor, records, merge)
    return False


def _has_new_changes(roster: Roster, records: RecordsBySubject) -> bool:
    """Return whether merging `records` would change the roster. This needs no write lock."""
    with roster.effective_snapshot_of(list(records)):
        for subject, record in records.items():
            stored_record = record_store.load_record(roster.db, subject)
            changes = (
                new._replace(value=True) if fields.get_kind(new.field) == fields.TEMPLATE else new
                for new in record.values()
            )
            if merge_changes(stored_record, changes) != stored_record:
                return True
    return False


def try_change(
    roster: Roster, actor: str, person_ids: list[str], operation: Callable[[RosterTransaction], None]
) -> bool:
    """Run `operation` on `person_ids` in a transaction of `actor`. Return False if it cannot commit now."""
    if roster.has_bulk_pending_changes():
        roster.try_flush_changes(include_bulk=True)
        if roster.has_bulk_pending_changes():
            return False
    try:
        with roster.change(actor, person_ids=person_ids, is_replication=True, short_timeout=True) as change:
            operation(change)
    except PostCommitError:
        return True
    except StorageError:
        return False
    return True


def merge_rights(
    roster: Roster, actor: str, records: RecordsBySubject, merge: MergeOperation = merge_all
) -> None:
    """Run `merge` on the changes of `records` that the pending file can hold, without waiting or raising."""
    subjects = [
        *roster.get_names(records),
        *(subject for subject in records if not fields.is_person(subject)),
    ]
    rights = {
        subject: {
            field: change
            for field, change in records[subject].items()
            if field != fields.BASELINE and not (change.has_data and fields.is_private(field))
        }
        for subject in subjects
    }
    if rights:
        with (
            suppress(SiteDataError, OSError),
            roster.change(actor, person_ids=subjects, is_replication=True, nonblocking=True) as change,
        ):
            merge(change, rights)


def group_changes(changes: Iterable[tuple[str, Change]]) -> dict[str, Record]:
    """Return the records that result from merging `changes`, which are (subject, change) pairs."""
    records: dict[str, Record] = {}
    for subject, change in changes:
        records[subject] = merge_changes(records.get(subject, {}), [change])
    return records


def join_pages(pages: Iterable[RecordsBySubject]) -> dict[str, Record]:
    """Return the records of `pages` as one map, in which a person's templates are part of their record."""
    records: dict[str, Record] = {}
    for page in pages:
        for subject, record in page.items():
            records[subject] = (
                merge_changes(records[subject], record.values()) if subject in records else record
            )
    return records


def read_revocations(site_key: bytes, payload: bytes, roster: Roster) -> tuple[str, dict[str, Record]] | None:
    """Return (door name, records) from a follower's message, or None if the message is not well formed.

    Any door can write such a message, so only revocations are taken from it. A lost card counts only for the
    person who has that card in `roster`.
    """
    try:
        message = _RevocationMessage.model_validate(unseal_document(site_key, REVOCATIONS_LABEL, payload))
    except ValidationError:
        return None
    changes = [
        (person_id, Change(field, ZERO_VERSION, row[2]))
        for person_id, record in message.records.items()
        for field, row in record.items()
    ]
    return message.door, group_changes(
        (person_id, change)
        for person_id, change in changes[:MAX_CHUNK_CHANGES]
        if is_follower_revocation(change)
        and roster.find_card_owner(change.field.partition("/")[2]) in (None, person_id)
    )
