"""Loading the records of a backup into an empty roster."""

from collections.abc import Iterable, Sequence

from edge.domain.changes import decode_changes
from edge.domain.events import BACKUP_STARTED, StoredEvent
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.legacy.rosters import LegacyRoster
from edge.domain.versions import ZERO_VERSION, Version
from edge.operations.backup.archive import BackupPart
from edge.store.roster import last_used, record_store
from edge.store.roster.replication_state import FOLLOWER_RULE
from edge.store.roster.transaction import RosterTransaction


def count_roster_parts(metadata: BackupPart) -> int:
    return int(metadata["records" if "records" in metadata else "people"])


def load_roster(change: RosterTransaction, metadata: BackupPart, parts: Iterable[BackupPart]) -> None:
    """Merge `parts`, the roster of the backup that `metadata` describes, without logging them."""
    editor, legacy_roster = change.records, None
    editor.state.version = Version(*metadata.get("version", LOWEST_VERSION))
    if "version" not in metadata:
        legacy_roster = _read_legacy_versions(metadata)
        for subject, record in legacy_roster.convert_rules(metadata["rules"]).items():
            editor.merge(subject, record.values())
        for person_id in metadata["erased"]:
            editor.merge(person_id, legacy_roster.convert_erasure(person_id).values())
    for part in parts:
        if legacy_roster:
            part = part["person"]
            editor.merge(part["id"], legacy_roster.convert_exported_person(part).values())
        else:
            editor.merge(part["id"], decode_changes(part["record"]).values())
        last_used.write_use_times(change.roster.db, part["id"], part)


def _is_follower(metadata: BackupPart) -> bool:
    return any((kind, name) == FOLLOWER_RULE for kind, name, _ in metadata["rules"])


def _read_legacy_versions(metadata: BackupPart) -> LegacyRoster:
    if stamps := metadata.get("stamps"):
        return LegacyRoster.from_json(stamps, _is_follower(metadata))
    return LegacyRoster.at_position("", 0, _is_follower(metadata))  # Corrected by `add_missing_versions`.


def find_backup_position(metadata: BackupPart, events: Sequence[StoredEvent]) -> tuple[str, int]:
    """Return the (log segment, seq) in `events` at which the backup of `metadata` read the roster."""
    start_events = [
        event for event in events if event.type == BACKUP_STARTED and event.time <= metadata["made"]
    ]
    return (start_events[-1].stretch, start_events[-1].seq) if start_events else ("", 0)


def add_missing_versions(change: RosterTransaction, metadata: BackupPart, position: tuple[str, int]) -> None:
    """Set the versions in a backup of release 0.1.0, which stored none, to the log `position`."""
    if "version" in metadata or metadata.get("stamps"):
        return
    editor, legacy_roster = change.records, LegacyRoster.at_position(*position, _is_follower(metadata))
    editor.save()
    for subject in record_store.list_subjects(change.roster.db):
        version = legacy_roster.get_latest_version(subject)
        record = editor.get_record(subject).values()
        editor.merge(subject, [old._replace(version=version) for old in record if old.version < ZERO_VERSION])
