"""Recovery of a roster that is behind its log, and of a log that is behind its roster."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from edge.domain import events, fields
from edge.domain.change_events import iter_entry_changes
from edge.domain.changes import Record, is_follower_revocation, merge_changes
from edge.domain.events import NewEvent
from edge.domain.log_extract import LogExtract
from edge.domain.people import generate_id
from edge.domain.person_records import list_missing_values
from edge.store.database import Database
from edge.store.log.reader import AuditReader
from edge.store.roster import outbox, record_store
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import is_follower
from edge.store.roster.sources import ChangeSource, merge_sources
from edge.store.roster.transaction import RosterTransaction


class LogBacklog(NamedTuple):
    """The logged changes that a roster may lack. `is_diverged` means that the log may lack changes too."""

    records: Mapping[str, Record]
    is_diverged: bool = False


def read_backlog(roster: RosterReader, log: AuditReader) -> LogBacklog | None:
    """Return the changes in `log` after the roster's cursor, or None if the cursor is up to date."""
    db = roster.db
    with db.read_transaction(), log.db.read_transaction():
        cursor = outbox.read_cursor(db)
        is_diverged = not (cursor and log.contains_or_pruned(cursor.seq, cursor.hash))
        if not is_diverged and log.db.get_meta("delivered") in outbox.list_batch_ids(db):
            return LogBacklog({})  # The log's latest changes came from this roster's outbox.
        if not (is_diverged or log.has_changes_after(cursor.seq if cursor else 0)):
            return None
        extract = log.extract_changes(0 if is_diverged or not cursor else cursor.seq)
        return LogBacklog(read_log_records(roster, extract), is_diverged)


def read_log_records(roster: RosterReader, extract: LogExtract) -> Mapping[str, Record]:
    return extract.read_records(
        is_follower(roster), lambda subject: record_store.load_record(roster.db, subject)
    )


def recover_from_log(change: RosterTransaction, log: AuditReader, backlog: LogBacklog) -> None:
    """Merge `backlog` into the roster, and log the changes that `log` lacks. Hold the write lock."""
    db, incomplete_ids, merged_subjects = change.roster.db, [], []

    def record_merge(subject: str, before: Record, after: Record) -> None:
        merged_subjects.append(subject)
        if fields.is_person(subject) and set(list_missing_values(after)).difference(
            list_missing_values(before)
        ):
            incomplete_ids.append(subject)

    outbox.delete_logged_batches(db, log)
    merge_sources(
        change,
        [ChangeSource.from_records(backlog.records, is_up_to_date=not backlog.is_diverged)],
        record_merge,
    )
    if merged_subjects:
        change.records.state.stream = generate_id()  # The lost changes may have used the same positions.
        change.records.state.save(db)
        change.log_event("roster_repaired", reapplied=len(merged_subjects), incomplete=sorted(incomplete_ids))
    if backlog.is_diverged:
        if _is_truncated(db, log):
            change.log_event(events.FORKED)
            change.schedule_secure_erase()  # The truncation may have brought back an erased name.
        log_missing_changes(change, backlog.records, outbox.read_queued_entries(db))
    outbox.move_cursor_to_end(db, log)


def _is_truncated(db: Database, log: AuditReader) -> bool:
    """Return whether a log without the roster's cursor was cut short, rather than created anew."""
    cursor, segment_starts = outbox.read_cursor(db), log.get_segment_starts()
    is_new_log = log.count_by_type().get(events.RESTORED) == len(segment_starts) == 1
    return bool(cursor and (cursor.log_segment in segment_starts or not is_new_log))


def log_missing_changes(
    change: RosterTransaction, logged_records: Mapping[str, Record], queued_entries: list[NewEvent]
) -> None:
    """Log each change in the roster that is in none of `logged_records`, `queued_entries` and `change`.

    On a follower, the station is the actor of the changes that came from it.
    """
    known_records = dict(logged_records)
    for subject, field_change in iter_entry_changes([*queued_entries, *change.entries]):
        known_records[subject] = merge_changes(known_records.get(subject, {}), [field_change])
    change.records.save()
    # The local rules go first, because a new generation discards the shared changes that were logged before.
    subjects = sorted(record_store.list_subjects(change.roster.db), key=fields.is_shared)
    generations = (
        record.get(fields.GENERATION_FIELD)
        for record in (
            known_records.get(fields.LOCAL_RULES, {}),
            change.records.get_record(fields.LOCAL_RULES),
        )
    )
    if next(generations) != next(generations):
        known_records = {
            subject: known_records[subject] for subject in known_records if not fields.is_shared(subject)
        }
    is_replica = is_follower(change.roster)
    for subject in subjects:
        record, start = change.records.get_record(subject), len(change.entries)
        change.log_merge(subject, known_records.get(subject, {}), record)
        if is_replica and fields.is_shared(subject) and not any(map(is_follower_revocation, record.values())):
            change.entries[start:] = [
                replace(entry, actor=events.STATION_ACTOR) for entry in change.entries[start:]
            ]
