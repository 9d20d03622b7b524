"""Exactly-once application of the pending changes to the roster."""

from collections.abc import Mapping
from dataclasses import replace

from edge.domain.change_events import group_entry_changes
from edge.domain.events import ACCESS_CHANGED, NewEvent
from edge.domain.legacy.events import add_version, is_legacy_entry
from edge.domain.person_records import get_access
from edge.store.roster.sources import ChangeSource, MergeCallback, merge_sources
from edge.store.roster.transaction import RosterTransaction

LAST_APPLIED_META_KEY = "pending_taken"  # The id of the last pending change that has been applied.


def apply_pending_changes(
    change: RosterTransaction, changes: Mapping[str, list[NewEvent]], on_merge: MergeCallback | None = None
) -> None:
    """Merge and log `changes`, which are keyed by id, oldest first. See `merge_sources` for `on_merge`."""
    for change_id, entries in changes.items():
        if any(map(is_legacy_entry, entries)):  # Also a lockdown that was made without a readable roster.
            version = change.records.state.version.advance(change.now)
            entries = [add_version(entry, version) for entry in entries]
        merge_sources(
            change, [ChangeSource.from_records(group_entry_changes(entries))], on_merge, is_pending=True
        )
        change.entries += (_with_current_access(change, entry) for entry in entries)
        change.roster.db.set_meta(LAST_APPLIED_META_KEY, change_id)


def _with_current_access(change: RosterTransaction, entry: NewEvent) -> NewEvent:
    """Return `entry` with the merged access document, which includes any concurrent change."""
    if entry.type != ACCESS_CHANGED:
        return entry
    access = get_access(change.records.get_record(str(entry.person)))
    return replace(entry, detail={**entry.detail, "access": access})
