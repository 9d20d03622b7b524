"""Creates the records of a roster that release 0.1.0 or commit a0f3761 stored."""

import json

from edge.domain import fields
from edge.domain.change_events import get_entry_subject, group_entry_changes
from edge.domain.changes import UNKNOWN, get_data
from edge.domain.legacy.events import add_version
from edge.domain.legacy.rosters import OBSOLETE_RULE_FIELD, LegacyRoster
from edge.store.log.reader import AuditReader
from edge.store.roster import outbox, record_store
from edge.store.roster.log_recovery import read_log_records
from edge.store.roster.reader import RosterReader
from edge.store.roster.record_store import RecordState
from edge.store.roster.repair import read_person_record
from edge.store.roster.replication_state import REPORT_META_PREFIX, is_follower
from edge.store.roster.report_times import TimeShards, select_shard_key
from edge.store.roster.transaction import RosterTransaction

_OBSOLETE_META_KEYS = ("known", "roster_head", "roster_published", "awaited", "door_reports")
_BATCH_SIZE = 1000


def migrate_roster(
    change: RosterTransaction, log: AuditReader | None, default_position: tuple[str, int] = ("", 0)
) -> None:
    """Create the records from the other tables, unless they exist. Hold the write lock.

    Release 0.1.0 stored no versions. Its roster is taken to be as new as `log` or, if the log is lost, as
    the (epoch, seq) in `default_position`.
    """
    roster, db = change.roster, change.roster.db
    if record_store.has_records(db):
        return
    has_cursor = bool(outbox.read_cursor(db))
    if log:
        outbox.delete_logged_batches(db, log)
    if has_cursor:
        rows = db.fetch_all("SELECT subject, line, seq, lacks FROM stamps")
        stamps = {tuple(json.loads(key)): stamp for key, *stamp in rows}
        legacy_roster = LegacyRoster(db.get_meta("known") or {}, stamps, is_follower(roster))
    else:
        positions = [(event.stretch, event.seq) for event in log.get_latest(1)] if log else []
        legacy_roster = LegacyRoster.at_position(*(positions or [default_position])[0], is_follower(roster))
    _create_records(roster, legacy_roster, change.records.state)
    _migrate_outbox(change, legacy_roster)
    if log and not has_cursor:
        _replay_log(change, log, legacy_roster)
        outbox.move_cursor_to_end(db, log)
    _migrate_reports(roster)
    db.execute("DELETE FROM stamps")
    db.execute("DELETE FROM rules WHERE kind || '/' || name = ?", [OBSOLETE_RULE_FIELD])
    db.execute_many("DELETE FROM meta WHERE key = ?", ([key] for key in _OBSOLETE_META_KEYS))


def _create_records(roster: RosterReader, legacy_roster: LegacyRoster, state: RecordState) -> None:
    db, person_ids = roster.db, roster.list_person_ids()
    for subject, record in legacy_roster.convert_rules(roster.list_all_rules()).items():
        record_store.save_record(db, state, subject, record)
    for person_id in roster.list_erased_ids():
        record_store.save_record(db, state, person_id, legacy_roster.convert_erasure(person_id))
    for person_id, hand_id in db.fetch_all("SELECT person, id FROM hands"):
        record_store.allocate_template_page(db, state, person_id, hand_id)
    for start in range(0, len(person_ids), _BATCH_SIZE):
        for person in roster.get_people(person_ids[start : start + _BATCH_SIZE]):
            record_store.save_record(db, state, person.id, read_person_record(db, person, legacy_roster))
    state.save(db)


def _migrate_outbox(change: RosterTransaction, legacy_roster: LegacyRoster) -> None:
    """Give versions to the changes that are in the tables, but not yet in the log or the stamps."""
    db, entries = change.roster.db, []
    for index, entry in enumerate(outbox.read_queued_entries(db), 1):
        version = legacy_roster.get_latest_version(get_entry_subject(entry))
        entries.append(add_version(entry, version._replace(counter=version.counter + index)))
    db.execute("DELETE FROM outbox")
    outbox.enqueue_entries(db, entries)
    for subject, record in group_entry_changes(entries).items():
        change.records.merge(subject, record.values())


def _replay_log(change: RosterTransaction, log: AuditReader, legacy_roster: LegacyRoster) -> None:
    """Apply the rights in `log` since the last restore, in case the roster has lost its newest part."""
    last_restore_seq = max(log.get_segment_starts().values(), default=1) - 1
    change.records.save()
    for subject, record in read_log_records(change.roster, log.extract_changes(last_restore_seq)).items():
        version, stored_record = legacy_roster.get_latest_version(subject), change.records.get_record(subject)
        logged_changes = [
            logged._replace(version=version._replace(counter=version.counter + 1))
            for field, logged in record.items()
            if field != fields.GENERATION_FIELD
            # The event that set a code or card with a reused id reads as its removal.
            and (not fields.is_private(field) or fields.get_kind(field) == fields.HAND)
            and logged.value is not UNKNOWN
            and logged.value != get_data(stored_record, field)
        ]
        if stored_record:
            change.records.merge(subject, logged_changes)


def _migrate_reports(roster: RosterReader) -> None:
    shards: TimeShards = {}
    for door_key, report in (roster.db.get_meta("door_reports") or {}).items():
        shards.setdefault(select_shard_key(shards, door_key), {})[door_key] = {
            key: report.pop(key) for key in ("heard", "uses_until", "events_until") if key in report
        }
        roster.db.set_meta(REPORT_META_PREFIX + door_key, report)
    for shard_key, shard in shards.items():
        roster.db.set_meta(shard_key, shard)
