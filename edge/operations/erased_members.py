"""Keyed hashes by which an import recognises an erased member, whose name and member id are gone.

The hashes are the value of the erased record's only field, so they are merged, logged and restored with it.
"""

from collections.abc import Callable
from contextlib import suppress

from edge.domain import fields
from edge.domain.changes import get_data
from edge.domain.names import to_name_key
from edge.errors import SiteDataError
from edge.store.roster import record_store
from edge.store.roster.reader import RosterReader

_HASH_LENGTH = 20  # Hexadecimal digits.


def _hash_identity(hash_text: Callable[[str], str], name: str, member_id: str | None) -> list[str]:
    """Return the hashes of (the name, the member id or else the absence of one). The prefixes are stored."""
    # A spreadsheet may drop an id's leading zeros.
    id_text = f"id {to_name_key(member_id).lstrip('0')}" if member_id else f"no id {to_name_key(name)}"
    return [hash_text(f"erased {text}")[:_HASH_LENGTH] for text in (f"name {to_name_key(name)}", id_text)]


def compute_erasure_hashes(roster: RosterReader, person_ids: list[str]) -> dict[str, list[str]]:
    """Return the hashes for each of `person_ids` whom a member list could contain.

    The result is empty if the key is unreadable, because that must not prevent an erasure.
    """
    with suppress(SiteDataError):
        if people := [person for person in roster.get_people(person_ids) if person.imported or person.member]:
            hash_text = roster.vault.make_code_hasher()
            return {person.id: _hash_identity(hash_text, person.name, person.member) for person in people}
    return {}


class ErasedMembers:
    """The erased members of `roster`. Construct and use an instance in one roster snapshot."""

    def __init__(self, roster: RosterReader) -> None:
        records = (record_store.load_record(roster.db, person_id) for person_id in roster.list_erased_ids())
        values = (get_data(record, fields.ERASED) for record in records)
        self._hashes = {digest for value in values if isinstance(value, list) for digest in value}
        self._hash_text = roster.vault.make_code_hasher() if self._hashes else None

    def is_erased(self, name: str, member_id: str | None) -> bool:
        """Return whether a row with `name` and `member_id` is erased. Names count unless both have an id."""
        if not self._hash_text:
            return False
        name_hash, no_id_hash = _hash_identity(self._hash_text, name, None)
        if not member_id:
            return name_hash in self._hashes
        return not self._hashes.isdisjoint([no_id_hash, _hash_identity(self._hash_text, name, member_id)[1]])
