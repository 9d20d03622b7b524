"""Rolling a backup's roster forward with the later changes in every surviving source."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from edge.domain import fields
from edge.domain.changes import Record, get_data, merge_changes
from edge.domain.events import DROPPED, NOT_IN_BACKUP, NewEvent, StoredEvent
from edge.domain.log_extract import LogExtract
from edge.domain.person_records import iter_ids
from edge.errors import SiteDataError
from edge.operations.backup.existing_site import ExistingSite
from edge.store.pending import PendingContents
from edge.store.roster import record_store
from edge.store.roster.last_used import record_uses
from edge.store.roster.log_recovery import log_missing_changes
from edge.store.roster.pending_changes import LAST_APPLIED_META_KEY, apply_pending_changes
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import FOLLOWER_RULE, MEMBERSHIP_META_KEY
from edge.store.roster.sources import ChangeSource, merge_sources
from edge.store.roster.transaction import RosterTransaction


@dataclass(frozen=True)
class RecoverySources:
    """The sources of the changes that were made after a backup. `backup_last_seq` ends the backup's log."""

    backup_log: LogExtract
    backup_last_seq: int
    existing_site: ExistingSite  # Empty if the directory holds a different site.
    auditor_log: LogExtract
    journal: list[NewEvent]
    pending_contents: PendingContents


@dataclass
class RecoveryResult:
    backup_records: dict[str, Record] = field(default_factory=dict)  # Of each subject that has changed since.
    rules_without_keys: set[str] = field(default_factory=set)  # Fields. These rules were not merged.
    lost_person_ids: list[str] = field(default_factory=list)  # Known to the site, but in no source.
    has_pruned_changes: bool = False  # Pruning may have removed changes after the backup from every source.
    # The corrupt events after the backup of which no source has a valid copy.
    corrupt_events: list[StoredEvent] = field(default_factory=list)


def roll_forward_roster(change: RosterTransaction, sources: RecoverySources) -> RecoveryResult:
    """Merge `sources` into the staged roster of `change`, start an epoch, and complete the log."""
    roster, editor, result = change.roster, change.records, RecoveryResult()
    existing_site, old_roster = sources.existing_site, sources.existing_site.roster

    def record_merge(subject: str, before: Record, _: Record) -> None:
        result.backup_records.setdefault(subject, before)

    # The first log is the one that the restored site keeps.
    logs = [*filter(None, [existing_site.log_extract]), sources.backup_log, sources.auditor_log]
    logs.append(LogExtract(extra_entries=sources.journal))
    change_sources = [_read_roster(change, old_roster)] if old_roster else []
    log_records = _read_logs(change, logs, change_sources)
    for log, records in zip(logs, log_records, strict=True):
        if log is sources.backup_log:  # It has the backup's names, which a later event must not outrank.
            records = {
                subject: {key: old for key, old in record.items() if key != fields.NAME}
                for subject, record in records.items()
            }
        is_up_to_date = log is existing_site.log_extract and bool(log.pruned_through)
        change_sources.append(ChangeSource.from_records(records, is_up_to_date))
    merge_sources(
        change, [_drop_rules_without_keys(roster, source, result) for source in change_sources], record_merge
    )
    change.entries += existing_site.queued_entries
    if old_roster:
        _copy_local_state(old_roster, roster)
    last_applied_id = roster.db.get_meta(LAST_APPLIED_META_KEY)
    apply_pending_changes(change, sources.pending_contents.decode(last_applied_id), record_merge)
    editor.state.version = editor.state.version.start_epoch(change.now)
    editor.state.epoch = editor.state.version.epoch
    editor.state.save(roster.db)
    log_missing_changes(change, log_records[0], [])
    for log in logs:
        record_uses(roster.db, log.last_used)
    if fields.GENERATION_FIELD not in editor.get_record(fields.LOCAL_RULES):
        result.lost_person_ids = sorted(id for id in existing_site.person_ids if not editor.get_record(id))
    for person_id in result.lost_person_ids:
        change.log_event(DROPPED, person_id, NOT_IN_BACKUP)
    if not old_roster:
        result.has_pruned_changes = logs[0].pruned_through > sources.backup_last_seq
        result.corrupt_events = _find_corrupt_events(logs, sources.backup_last_seq)
    return result


def _read_logs(
    change: RosterTransaction, logs: list[LogExtract], roster_sources: list[ChangeSource]
) -> list[dict[str, Record]]:
    """Return the records in each of `logs`. How legacy events are read depends on the door's latest role."""
    get_record = change.records.get_record
    log_records = [dict[str, Record](log.read_records(False, get_record)) for log in logs]
    local_rules = get_record(fields.LOCAL_RULES)
    for source in (*roster_sources, *map(ChangeSource.from_records, log_records)):
        local_rules = merge_changes(local_rules, source.local_rules.values())
    if get_data(local_rules, "/".join(FOLLOWER_RULE)):
        return [dict(log.read_records(True, get_record)) for log in logs]
    return log_records


def _read_roster(change: RosterTransaction, old_roster: RosterReader) -> ChangeSource:
    def iter_records() -> Iterator[tuple[str, Record]]:
        for subject in record_store.list_subjects(old_roster.db):
            record = {}
            with suppress(SiteDataError):  # A corrupt record or a lost key must not stop the restore.
                record = record_store.export_record(old_roster.db, subject)
                present_ids = iter_ids(change.records.get_record(subject), fields.TEMPLATE)
                if missing_ids := set(iter_ids(record, fields.HAND)).difference(present_ids):
                    record |= record_store.export_templates(old_roster, subject, missing_ids)
            if subject != fields.LOCAL_RULES:
                yield subject, record

    local_rules = record_store.load_record(old_roster.db, fields.LOCAL_RULES)
    return ChangeSource(local_rules, iter_records(), record_store.load_state(old_roster.db).version)


def _drop_rules_without_keys(
    roster: RosterReader, source: ChangeSource, result: RecoveryResult
) -> ChangeSource:
    """Return `source` without a station or follower rule whose key file is missing, as on a new Pi."""
    unusable_fields = {
        field
        for field, rule in source.local_rules.items()
        if isinstance(rule.value, dict)
        and "secret" in rule.value
        and not roster.vault.keys.get_path(rule.value["secret"]).exists()
    }
    result.rules_without_keys |= unusable_fields
    local_rules = {field: rule for field, rule in source.local_rules.items() if field not in unusable_fields}
    return replace(source, local_rules=local_rules)


def _copy_local_state(old_roster: RosterReader, roster: RosterReader) -> None:
    for key in (LAST_APPLIED_META_KEY, MEMBERSHIP_META_KEY):
        roster.db.set_meta(key, old_roster.db.get_meta(key))
    record_uses(roster.db, old_roster.get_last_used_times())
    with suppress(
        SiteDataError
    ):  # The key changes when a door joins a station. The template key may be lost.
        roster.vault.set_code_key(old_roster.vault.get_code_key())


def _find_corrupt_events(logs: list[LogExtract], after_seq: int) -> list[StoredEvent]:
    checked_events = [item for log in logs for item in log.checked_events if item[0].seq > after_seq]
    valid_seqs = {event.seq for event, is_valid in checked_events if is_valid}
    return list({event.seq: event for event, _ in checked_events if event.seq not in valid_seqs}.values())
