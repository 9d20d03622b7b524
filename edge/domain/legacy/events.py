"""Conversion of the events of the earlier formats, which carry no versions, to changes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from edge.domain import events, fields
from edge.domain.change_events import encode_for_log
from edge.domain.changes import TOMBSTONE, UNKNOWN, Change, Record
from edge.domain.events import NewEvent, StoredEvent, build_segment_name
from edge.domain.legacy.positions import EpochOrder, has_timestamp
from edge.domain.legacy.rosters import OBSOLETE_RULE_FIELD
from edge.domain.people import UNLISTED, get_legacy_credential_id
from edge.domain.person_records import iter_ids
from edge.domain.versions import Version

FieldValues = dict[str, Any]
_UNKNOWN_FIELD_BY_TYPE = {
    "person_renamed": fields.NAME,
    "member_id_changed": fields.MEMBER,
    "consent_recorded": fields.CONSENT,
}
_KIND_BY_TYPE = {
    event_type: kind
    for event_types in (events.CREDENTIAL_ADDED_TYPES, events.CREDENTIAL_REMOVED_TYPES)
    for kind, event_type in event_types.items()
}
_GENERATION_REASONS = ("joined_site", "left_site", "door_removed")  # Of a DROPPED event.


def is_legacy_entry(entry: NewEvent) -> bool:
    return entry.type in events.CHANGE_TYPES and events.CHANGES_KEY not in entry.detail


def add_version(entry: NewEvent, version: Version) -> NewEvent:
    """Return `entry`, from an outbox or a pending file, with its known values as changes at `version`."""
    if not is_legacy_entry(entry):
        return entry
    values = {field: value for part in _iter_parts(entry, {}) for field, value in part.items()}
    if entry.type in events.CREDENTIAL_ADDED_TYPES.values():  # The roster already has the new credential.
        values = {field: value for field, value in values.items() if value is not TOMBSTONE}
    if "was" in entry.detail:  # A pending access change sets only the fields that differ from `was`.
        previous_values = fields.split_access(entry.detail["was"])
        values = {field: value for field, value in values.items() if value != previous_values[field]}
    changes = [Change(field, version, value) for field, value in values.items() if value is not UNKNOWN]
    detail = {key: value for key, value in entry.detail.items() if key != "was"}
    return replace(entry, detail=detail | encode_for_log(changes))


def read_legacy_events(
    log_events: Sequence[StoredEvent], is_follower: bool, get_record: Callable[[str], Record]
) -> dict[str, dict[str, Change]]:
    """Return the records, by subject, that one door's `log_events` describe.

    `get_record` returns a person's record from another source, for events that list all their credentials.
    """
    positions = _get_positions(log_events)
    order, records = EpochOrder(epoch for epoch, _ in positions), dict[str, dict[str, Change]]()
    for event, position in zip(log_events, positions, strict=True):
        entry = event.to_entry()
        is_new_generation = entry.type == events.DROPPED and entry.reason in _GENERATION_REASONS
        if is_new_generation:
            records = {
                subject: record for subject, record in records.items() if not fields.is_shared(subject)
            }
            entry, parts = replace(entry, person=None), [{fields.GENERATION_FIELD: {"reason": entry.reason}}]
        else:
            known_record = get_record(str(entry.person)) if entry.detail.get("complete") else {}
            parts = list(_iter_parts(entry, known_record))
        # An event that repeats changes from another source has their original positions.
        origins = entry.detail.get("origins") or [entry.detail.get("origin") or position] * len(parts)
        for part, (epoch, seq) in zip(parts, origins, strict=False):
            for field, value in part.items():
                subject = entry.person or fields.get_rule_subject(field)
                is_follower_copy = is_follower and fields.is_shared(subject)
                version = order.to_version(epoch, seq, is_follower_copy=is_follower_copy, is_state=False)
                record = records.setdefault(subject, {})
                if entry.type == events.UPDATED and field.replace(
                    fields.CARD, fields.LOST, 1
                ) in record.keys() - {field}:
                    continue  # A list of credentials omits a lost card, whose number must be retained.
                if field not in record or version >= record[field].version:
                    record[field] = Change(field, version, value)
    return records


def _get_positions(log_events: Iterable[StoredEvent]) -> list[tuple[str, int]]:
    """Return the (epoch, seq) of each event."""
    epoch_by_segment, positions = {}, []
    for event in log_events:
        if event.type == events.FORKED:
            epoch_by_segment[event.stretch] = build_segment_name(str(event.time), str(event.hash)[:8])
        positions.append((str(epoch_by_segment.get(event.stretch, event.stretch)), event.seq))
    # Epochs without a time are ordered only by sequence number, which a restore may have set back.
    for index in reversed(range(len(positions) - 1)):
        (epoch, seq), (next_epoch, next_seq) = positions[index : index + 2]
        if not has_timestamp(next_epoch):
            positions[index] = epoch, min(seq, next_seq - (epoch != next_epoch))
    return positions


def _iter_parts(entry: NewEvent, known_record: Record) -> Iterator[FieldValues]:
    """Yield the values that `entry` sets, in the groups to which the items of its `origins` refer."""
    event_type, detail = entry.type, entry.detail
    if event_type in (events.ADDED, events.UPDATED):
        yield from _iter_person_parts(entry, known_record)
    elif kind := _KIND_BY_TYPE.get(event_type):
        yield _read_credential_event(entry, kind)
    elif event_type in (events.SUSPENDED, events.RESUMED):
        yield _read_suspension(event_type == events.SUSPENDED, entry.reason)
    elif event_type == events.ACCESS_CHANGED and "access" in detail:
        yield fields.split_access(detail["access"])
    elif event_type == events.ERASED:
        yield {fields.ERASED: True}
    elif event_type == events.DROPPED and entry.reason != events.NOT_IN_BACKUP:
        yield {fields.NAME: TOMBSTONE}
    elif event_type == "person_listed":
        yield {fields.IMPORTED: True}
    elif event_type == "hand_changed":
        yield {f"{fields.DURESS}/{detail['hand']}": detail["duress"] or TOMBSTONE}
    elif event_type in _UNKNOWN_FIELD_BY_TYPE:
        yield {_UNKNOWN_FIELD_BY_TYPE[event_type]: UNKNOWN}
    elif event_type in (events.RULE_SET, events.RULE_REMOVED) and "name" in detail:
        field = f"{entry.reason}/{detail['name']}"
        yield {} if field == OBSOLETE_RULE_FIELD else {field: detail.get("rule")}


def _iter_person_parts(entry: NewEvent, known_record: Record) -> Iterator[FieldValues]:
    # In release 0.1.0 a new person had access to every door, and the event had no detail.
    detail = entry.detail or ({"access": {}} if entry.type == events.ADDED else {})
    yield {fields.NAME: UNKNOWN}
    if "access" in detail:
        yield fields.split_access(detail["access"])
    if detail.get("imported"):
        yield {fields.IMPORTED: True}
    if "suspended" in detail:
        yield _read_suspension(detail["suspended"], entry.reason)
    kinds, duress_ids = detail.get("gained", {}), detail.get("duress", ())
    for credential_id, kind in kinds.items():
        if not (detail.get("complete") and _is_reused_id(entry, credential_id)):
            yield _read_addition(entry, kind, credential_id, credential_id in duress_ids)
    if detail.get("complete"):  # The event lists all of the person's credentials.
        for kind in (fields.HAND, fields.CARD):
            yield {f"{kind}/{id}": TOMBSTONE for id in iter_ids(known_record, kind) if id not in kinds}
        listed_slots = {id in duress_ids for id, kind in kinds.items() if kind == fields.CODE}
        for duress in sorted({False, True} - listed_slots):
            yield {fields.CODE_SLOTS[duress]: TOMBSTONE}


def _read_suspension(is_suspended: bool, reason: str | None) -> FieldValues:
    return {fields.SUSPENDED: (UNLISTED if reason == UNLISTED else True) if is_suspended else TOMBSTONE}


def _read_credential_event(entry: NewEvent, kind: str) -> FieldValues:
    duress = bool(entry.detail.get("duress"))
    credential_id = entry.detail.get(kind) or get_legacy_credential_id(
        str(entry.person), "card" if kind == fields.CARD else "duress" if duress else "code"
    )
    if entry.type in events.CREDENTIAL_ADDED_TYPES.values():
        return _read_addition(entry, kind, credential_id, duress)
    if kind == fields.CARD and kind in entry.detail and entry.reason != UNLISTED:
        return {f"{fields.LOST}/{credential_id}": True}
    slot = {fields.CODE_SLOTS[duress]: TOMBSTONE} if kind == fields.CODE else {}
    return {f"{kind}/{credential_id}": TOMBSTONE} | slot


def _read_addition(entry: NewEvent, kind: str, credential_id: str, duress: bool) -> FieldValues:
    # A credential with a reused id replaces the previous one, whose removal was not logged.
    is_replacement = _is_reused_id(entry, credential_id) and entry.type != events.UPDATED
    values: FieldValues = {f"{kind}/{credential_id}": TOMBSTONE if is_replacement else UNKNOWN}
    if kind == fields.CODE:
        values[fields.CODE_SLOTS[duress]] = credential_id
    elif kind == fields.HAND and duress:
        values[f"{fields.DURESS}/{credential_id}"] = True
    return values


def _is_reused_id(entry: NewEvent, credential_id: str) -> bool:
    """Return whether release 0.1.0 derived `credential_id` from the person's id."""
    return credential_id.startswith(f"{entry.person}-")
