"""A log, or an auditor's copy of it, as a source of roster changes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from edge.domain import events, fields
from edge.domain.change_events import get_entry_subject, iter_entry_changes
from edge.domain.changes import UNKNOWN, Change, Record, get_latest_version, is_restriction, merge_changes
from edge.domain.events import NewEvent, StoredEvent
from edge.domain.legacy.events import add_version, is_legacy_entry, read_legacy_events
from edge.domain.legacy.positions import FOLLOWER_LIMIT
from edge.domain.versions import ZERO_VERSION, Version

# A corrupt event is read only if it has one of these types, and only for the access that it takes away.
_REVOKING_TYPES = (events.ERASED, events.SUSPENDED, events.FORKED, *events.CREDENTIAL_REMOVED_TYPES.values())


@dataclass(frozen=True)
class LogExtract:
    """The data that recovery and restore read from one door's log.

    `checked_events` are (event, whether its hash is valid) for the change and restore events, oldest first.
    `names` and `last_used` are keyed by person id. `pruned_through` is the last sequence number that was
    pruned. `extra_entries` are further changes that are not in the door's log.
    """

    checked_events: list[tuple[StoredEvent, bool]] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    last_used: dict[str, str] = field(default_factory=dict)
    pruned_through: int = 0
    extra_entries: list[NewEvent] = field(default_factory=list)

    def read_records(
        self, is_follower: bool, get_record: Callable[[str], Record]
    ) -> dict[str, dict[str, Change]]:
        """Return the merged changes by subject, with `names` in place of the names that the events redact.

        The parameters are those of `read_legacy_events`.
        """
        legacy_events, entries, entries_by_seq = [], [], list[tuple[int, NewEvent]]()
        for event, is_valid in self.checked_events:
            if is_valid or event.type in _REVOKING_TYPES:
                if is_legacy_entry(entry := event.to_entry()) and not is_valid and entries_by_seq:
                    # The corruption has destroyed the event's versions, but it follows the earlier events.
                    earlier_changes = (
                        change for _, change in iter_entry_changes(old for _, old in entries_by_seq)
                    )
                    epoch, counter = get_latest_version(earlier_changes, ZERO_VERSION)
                    entries.append((add_version(entry, Version(epoch, counter + 1)), False))
                elif is_legacy_entry(entry):
                    legacy_events.append(event)
                else:
                    entries.append((entry, is_valid))
                    entries_by_seq += [(event.seq, entry)] if is_valid else []
        legacy_records = read_legacy_events(legacy_events, is_follower, get_record)
        records = {subject: merge_changes({}, record.values()) for subject, record in legacy_records.items()}
        entries += ((entry, True) for entry in _iter_with_versions(self.extra_entries, is_follower))
        for entry, is_valid in entries:
            for subject, change in iter_entry_changes([entry]) if is_valid else _salvage_revocations(entry):
                merged_record = merge_changes(before := records.get(subject, {}), [change])
                if change.field == fields.GENERATION_FIELD and merged_record != before:
                    records = {key: record for key, record in records.items() if not fields.is_shared(key)}
                records[subject] = merged_record
        name_versions = _find_name_versions(entries_by_seq)
        for subject, record in records.items():
            if (name := record.get(fields.NAME)) and name.value is UNKNOWN:
                del record[fields.NAME]
                if subject in self.names:
                    version = name_versions.get(subject, name.version)
                    record[fields.NAME] = Change(fields.NAME, version, self.names[subject])
        return records


def _iter_with_versions(entries: list[NewEvent], is_follower: bool) -> Iterator[NewEvent]:
    """Yield `entries`, which are in order. One without versions gets a version above those before it.

    Such an entry is one of the last changes before an upgrade, or a lockdown made without a readable roster.
    """
    version = Version(FOLLOWER_LIMIT.epoch - 1 if is_follower else ZERO_VERSION.epoch - 1, 0)
    local_version = Version(ZERO_VERSION.epoch - 1, 0)
    for index, entry in enumerate(entries, 1):
        epoch, counter = version if fields.is_shared(get_entry_subject(entry)) else local_version
        yield add_version(entry, Version(epoch, counter + index))
        changes = (change for _, change in iter_entry_changes([entry]))
        local_version = max(local_version, get_latest_version(changes, local_version))


def _find_name_versions(entries_by_seq: list[tuple[int, NewEvent]]) -> dict[str, Version]:
    """Return the version of the current name of each person who was renamed in events that a restore lost.

    An auditor's file keeps those events, but has only the name that the restored door reported.
    """
    histories: dict[str, list[tuple[int, Version]]] = {}
    affected_ids = set()
    for seq, entry in entries_by_seq:
        if entry.type == events.RESTORED:
            for person_id, history in histories.items():
                if history[0][0] < seq <= history[-1][0]:
                    history[:] = (item for item in history if item[0] < seq)
                    affected_ids.add(person_id)
        elif entry.person and (row := entry.detail.get(events.CHANGES_KEY, {}).get(fields.NAME)):
            histories.setdefault(entry.person, []).append((seq, Version(*row[:2])))
    return {person_id: max(version for _, version in histories[person_id]) for person_id in affected_ids}


def _salvage_revocations(entry: NewEvent) -> Iterable[tuple[str, Change]]:
    """Return the changes of a corrupt `entry` that are readable and cannot grant access."""
    with suppress(AttributeError, LookupError, TypeError):
        return [
            (subject, change)
            for subject, change in iter_entry_changes([entry])
            if entry.person
            and all(type(number) is int for number in change.version)
            and is_restriction(change)
        ]
    return []
