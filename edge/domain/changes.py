"""The merge rule. Restore, recovery from the log, the pending file and replication all use `merge_changes`.

A record is a last-writer-wins map of one subject's fields (see `edge.domain.fields`).
"""

import json
import math
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, Final, NamedTuple

from edge.domain import fields
from edge.domain.people import UNLISTED
from edge.domain.versions import ZERO_VERSION, Version

TOMBSTONE: Final = None  # The value of a field that was removed.
UNKNOWN: Final = False  # The value of a field whose source, such as the log, does not have the data.

_encode_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Change(NamedTuple):
    """One version of a field. `value` is JSON data, `TOMBSTONE` or `UNKNOWN`.

    `tag` is empty except on a follower, where it proves that the change came from the station.
    """

    field: str
    version: Version
    value: Any
    tag: str = ""

    @property
    def has_data(self) -> bool:
        return self.value is not TOMBSTONE and self.value is not UNKNOWN


Record = Mapping[str, Change]  # The winning change of each field.


def merge_changes(record: Record, changes: Iterable[Change]) -> dict[str, Change]:
    """Return `record` with `changes` merged into it.

    The function is pure, and its result depends on neither the order, the grouping nor the repetition of the
    changes.
    """
    merged = dict(record)
    for change in changes:
        current = merged.setdefault(change.field, change)
        if change != current and _get_rank(change) > _get_rank(current):
            merged[change.field] = change
    if erasure := merged.get(fields.ERASED):
        return {fields.ERASED: erasure}
    if baseline := merged.get(fields.BASELINE):
        return {
            field: change
            for field, change in merged.items()
            if change.version >= baseline.version or _is_final(change)
        }
    return merged


def _get_rank(change: Change) -> tuple[object, ...]:
    """Return the sort key of the changes to one field. The last two items only make the order total."""
    return (
        _is_final(change),
        change.version,
        change.value is not UNKNOWN,
        get_strictness(change),
        _encode_canonical_json(change.value),
        change.tag,
    )


def _is_final(change: Change) -> bool:
    """Return whether `change` removes something whose id is never reused, so that no version restores it."""
    kind = fields.get_kind(change.field)
    if kind == fields.DOOR_RULE_KIND:
        return change.has_data and bool(change.value.get("removed"))
    # Release 0.1.0 reused the ids of codes and cards, so older tombstones are ordered by version.
    return (
        kind in (*fields.CREDENTIAL_KINDS, fields.SUSPENSION)
        and change.value is TOMBSTONE
        and change.version >= ZERO_VERSION
    )


def get_strictness(change: Change) -> float:
    """Return a number that is higher for the more restrictive of two values of one field."""
    kind = fields.get_kind(change.field)
    if kind in (fields.SUSPENDED, fields.SUSPENSION, fields.LOST, fields.VISITOR, *fields.ACCESS_LIMITS):
        if not change.has_data:
            return -math.inf
        if kind in (fields.STARTS, fields.EXPIRES):
            digits = "".join(filter(str.isdigit, change.value[:19]))  # A date alone includes the whole day.
            return int(digits.ljust(14, "0")) if kind == fields.STARTS else -int(digits.ljust(14, "9"))
        return 0
    if not change.has_data:
        return 0 if kind in ("mode", "holiday") else math.inf
    if kind == fields.GROUPS:
        groups = change.value.get("groups", ())
        return -math.inf if change.value.get("everywhere", not groups) else -len(groups)
    if change.field == fields.OPEN_HOURS_FIELD:
        return -1
    return bool(change.value.get("on")) if kind == "mode" else 0


def is_revocation(change: Change) -> bool:
    """Return whether `change` can only take access away, whatever the record that it is merged into."""
    kind = fields.get_kind(change.field)
    if kind in fields.CREDENTIAL_KINDS:
        return change.value is TOMBSTONE
    if kind == fields.LOST and change.value == UNLISTED:
        return True
    return kind in (fields.SUSPENSION, fields.LOST) and change.value is True


def is_restriction(change: Change) -> bool:
    """Return whether `change` is a revocation, an erasure or a suspension, or clears a code."""
    if change.field in fields.CODE_SLOTS.values():
        return change.value is TOMBSTONE
    return is_revocation(change) or (change.field in (fields.ERASED, fields.SUSPENDED) and change.has_data)


def is_follower_revocation(change: Change) -> bool:
    """Return whether `change` is a revocation made at a follower, which the station has not confirmed."""
    return change.version == ZERO_VERSION and not change.tag and is_revocation(change)


def get_data(record: Record, field: str) -> Any:
    """Return the data of `field`, or None if the field is absent, removed or unknown."""
    change = record.get(field)
    return None if change is None or change.value is UNKNOWN else change.value


def get_latest_version(changes: Iterable[Change], default: Version) -> Version:
    return max((change.version for change in changes), default=default)


def encode_changes(changes: Iterable[Change]) -> dict[str, list[Any]]:
    """Return the JSON form of `changes`: [epoch, counter, value] and the tag, if any, by field."""
    return {
        field: [epoch, counter, value, tag] if tag else [epoch, counter, value]
        for field, (epoch, counter), value, tag in changes
    }


def decode_changes(document: Mapping[str, list[Any]]) -> dict[str, Change]:
    return {field: Change(field, Version(row[0], row[1]), *row[2:]) for field, row in document.items()}


def serialise_change(subject: str, change: Change) -> bytes:
    """Return the canonical bytes of `change`, without its tag."""
    return _encode_canonical_json([subject, *change[:3]]).encode()


def compute_checksum(subject: str, record: Record) -> int:
    """Return a 63-bit hash of `record`, without its tags. An empty or erased record has the checksum 0."""
    rows = {field: change[1:3] for field, change in record.items() if field != fields.BASELINE}
    if not rows or fields.ERASED in rows:
        return 0
    digest = blake2b(_encode_canonical_json([subject, rows]).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
