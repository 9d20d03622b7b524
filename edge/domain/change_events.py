"""The events that log roster changes. Each carries its changes, without private values, in its detail."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from edge.domain import events, fields
from edge.domain.changes import (
    TOMBSTONE,
    UNKNOWN,
    Change,
    Record,
    decode_changes,
    encode_changes,
    get_data,
    merge_changes,
)
from edge.domain.events import CHANGES_KEY, NewEvent
from edge.domain.people import LOST, UNLISTED
from edge.domain.person_records import get_access, get_active_credentials, get_codes, get_suspension
from edge.domain.versions import ZERO_VERSION


def redact_change(change: Change) -> Change:
    """Return `change` as the log may hold it: a private value becomes `UNKNOWN`."""
    if change.has_data and fields.is_private(change.field):
        return Change(change.field, change.version, UNKNOWN)
    return change


def encode_for_log(changes: Iterable[Change]) -> dict[str, Any]:
    """Return the item of an event's detail that carries `changes`."""
    return {CHANGES_KEY: encode_changes(map(redact_change, changes))}


def get_entry_subject(entry: NewEvent) -> str:
    """Return the subject that the change event `entry` is about."""
    return entry.person or fields.get_rule_subject(f"{entry.reason}/{entry.detail.get('name')}")


def iter_entry_changes(entries: Iterable[NewEvent]) -> Iterator[tuple[str, Change]]:
    """Yield (subject, change) for each change that `entries` carry."""
    for entry in entries:
        for change in decode_changes(entry.detail.get(CHANGES_KEY, {})).values():
            yield entry.person or fields.get_rule_subject(change.field), change


def group_entry_changes(entries: Iterable[NewEvent]) -> dict[str, dict[str, Change]]:
    """Return the records that result from merging the changes in `entries`, by subject."""
    records: dict[str, dict[str, Change]] = {}
    for subject, change in iter_entry_changes(entries):
        records[subject] = merge_changes(records.get(subject, {}), [change])
    return records


def find_differences(before: Record, after: Record) -> list[Change]:
    """Return the changes of `after` that a log holding `before` lacks."""
    differences = [
        change
        for field, change in after.items()
        if field != fields.BASELINE
        and fields.get_kind(field) != fields.TEMPLATE
        and not _is_logged(change, before.get(field))
    ]
    if baseline := after.get(fields.BASELINE):
        # The log gets explicit tombstones. A logged baseline would also remove the values that it redacts.
        differences += [
            Change(field, baseline.version, TOMBSTONE)
            for field, change in before.items()
            if field not in after and change.has_data and change.version < baseline.version
        ]
    return differences


def _is_logged(change: Change, logged: Change | None) -> bool:
    is_legacy = change.version < ZERO_VERSION  # Such a version is only an upper bound, and varies by source.
    if not logged:
        # The earlier formats logged no member ids, consents or import flags for a new person or card.
        is_unlogged_kind = change.field in (fields.MEMBER, fields.CONSENT) or change.field.startswith(
            fields.LISTED
        )
        return is_legacy and (change.value is TOMBSTONE or is_unlogged_kind)
    if is_legacy and change.has_data and fields.get_kind(change.field) in fields.CREDENTIAL_KINDS:
        return True  # The event with which release 0.1.0 set a credential reads as a tombstone.
    return logged.value in (change.value, redact_change(change).value) and (
        is_legacy or logged.version == change.version
    )


def describe_merge(subject: str, before: Record, after: Record) -> list[NewEvent]:
    """Return the events that log the difference between two records of `subject`."""
    if not (differences := find_differences(before, after)):
        return []
    if not fields.is_person(subject):
        return [entry for change in differences for entry in _describe_rule(change, before)]
    first_entry, *other_entries = _describe_person(subject, before, after, differences)
    return [
        replace(first_entry, detail={**first_entry.detail, **encode_for_log(differences)}),
        *other_entries,
    ]


def _describe_rule(change: Change, before: Record) -> Iterator[NewEvent]:
    kind, _, name = change.field.partition("/")
    detail = {"name": name} | ({"rule": change.value} if change.has_data else {}) | encode_for_log([change])
    yield NewEvent(events.RULE_SET if change.has_data else events.RULE_REMOVED, reason=kind, detail=detail)
    if change.field == fields.SITE_LOCKDOWN_FIELD:
        was_on, is_on = (bool(rule and rule["on"]) for rule in (get_data(before, change.field), change.value))
        if is_on != was_on:
            yield NewEvent("lockdown" if is_on else "lockdown_ended", reason="site")


def _describe_person(person_id: str, before: Record, after: Record, changes: list[Change]) -> list[NewEvent]:
    if fields.ERASED in after:
        return [NewEvent(events.ERASED, person_id)]
    if get_data(before, fields.NAME) and not get_data(after, fields.NAME):
        return [NewEvent(events.DROPPED, person_id, "not_at_station")]
    entries, suspension, access = [], get_suspension(after), get_access(after)
    if suspension != get_suspension(before):
        reason = UNLISTED if suspension == UNLISTED else None
        entries.append(NewEvent(events.SUSPENDED if suspension else events.RESUMED, person_id, reason))
    if before:
        entries += _describe_removals(person_id, before, after)
    access_detail = {"access": access} if access != get_access(before) else {}
    has_new_data = any(change.has_data and fields.is_private(change.field) for change in changes)
    if access_detail or has_new_data or not entries:
        entries.append(NewEvent(events.UPDATED, person_id, detail=access_detail))
    return entries


def _describe_removals(person_id: str, before: Record, after: Record) -> Iterator[NewEvent]:
    remaining_ids = get_active_credentials(after)
    for credential_id, kind in get_active_credentials(before).items():
        if credential_id not in remaining_ids:
            detail: dict[str, Any] = {kind: credential_id}
            if kind == fields.CODE:
                detail["duress"] = get_codes(before)[credential_id][1]
            removal = get_data(after, f"{fields.LOST}/{credential_id}")
            reason = LOST if removal is True else removal
            yield NewEvent(events.CREDENTIAL_REMOVED_TYPES[kind], person_id, reason, detail=detail)
