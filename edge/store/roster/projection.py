"""Keeps the tables that the door queries (people, hands, codes, cards and rules) equal to the records."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from edge.domain import fields
from edge.domain.cards import get_card_value
from edge.domain.changes import UNKNOWN, Record, get_data
from edge.domain.names import to_name_key
from edge.domain.people import UNLISTED, AssignedCard, CardState, Hand
from edge.domain.person_records import get_access, get_cards, get_codes, get_suspension, iter_ids
from edge.store.roster.reader import RosterReader
from hw.osdp.cards import Card

_CONSENT_COLUMNS = ("consent", "consented", "consent_taken_by")
_CARD_KINDS = frozenset({fields.CARD, fields.LOST, fields.LISTED})


class TableProjection:
    """The only writer of those tables. Changed rows get `revision`. `get_record` returns a subject's record.

    If two people have the same member id, code or card, the row with the higher version is kept. The
    (person id, field) of each value that loses its row or column is appended to `conflicts`.
    """

    def __init__(self, roster: RosterReader, revision: int, get_record: Callable[[str], Record]) -> None:
        self._roster, self._db, self._revision, self._get_record = roster, roster.db, revision, get_record
        self.conflicts: list[tuple[str, str]] = []

    def apply_rules(self, before: Record, after: Record) -> None:
        for field in (before.keys() | after.keys()) - {fields.BASELINE}:
            if (document := get_data(after, field)) != get_data(before, field):
                kind, _, name = field.partition("/")
                self._db.execute("DELETE FROM rules WHERE kind = ? AND name = ?", [kind, name])
                if document is not None:
                    self._db.execute("INSERT INTO rules VALUES (?, ?, ?)", [kind, name, json.dumps(document)])

    def apply_person(self, person_id: str, before: Record, after: Record) -> None:
        """Update the rows of a person whose record changed. A record without a name has no rows."""
        if not get_data(before, fields.NAME):
            before = {}
        if not get_data(after, fields.NAME):
            self.delete_person(person_id)
            if fields.ERASED in after:
                self.schedule_secure_erase()  # Even a record without a name may have personal data.
                self._db.execute("INSERT OR IGNORE INTO erased VALUES (?, ?)", [person_id, self._revision])
            return
        kinds = {
            fields.get_kind(field)
            for field in before.keys() | after.keys()
            if before.get(field) is not after.get(field) and get_data(before, field) != get_data(after, field)
        }
        if kinds and kinds <= _CARD_KINDS:  # An import adds a card in the same revision as its holder.
            sql = "UPDATE people SET revision = ?1 WHERE id = ?2 AND revision != ?1"
            self._db.execute(sql, [self._revision, person_id])
        elif kinds:
            self._write_person_row(person_id, before, after, kinds)
        if kinds & {fields.HAND, fields.DURESS}:
            self._apply_hands(person_id, before, after)
        if kinds & {fields.CODE, fields.get_kind(fields.CODE_SLOTS[False])}:
            self._apply_codes(person_id, after)
        if kinds & _CARD_KINDS:
            self._apply_cards(person_id, before, after)

    def rewrite_person(self, person_id: str, record: Record) -> None:
        """Write the person's existing row, codes and cards again from `record`."""
        self._write_person_row(person_id, record, record, {fields.NAME, fields.MEMBER, fields.CONSENT})
        self._apply_codes(person_id, record)
        self._db.execute("DELETE FROM cards WHERE person = ?", [person_id])
        self._apply_cards(person_id, {}, record)

    def _write_person_row(self, person_id: str, before: Record, after: Record, kinds: set[str]) -> None:
        suspension = get_suspension(after)
        columns: dict[str, Any] = {
            "suspended": bool(suspension),
            "unlisted": suspension == UNLISTED,
            "imported": bool(get_data(after, fields.IMPORTED)),
            "access": json.dumps(get_access(after)),
            "revision": self._revision,
        }
        if fields.NAME in kinds:
            columns |= {"name": (name := get_data(after, fields.NAME)), "name_key": to_name_key(name)}
        if fields.MEMBER in kinds:
            columns |= self._claim_member_id(person_id, after)
        # If the latest consent is unknown, the previous one remains on record.
        if fields.CONSENT in kinds and not _is_unknown(after, fields.CONSENT):
            columns |= zip(_CONSENT_COLUMNS, get_data(after, fields.CONSENT) or [None] * 3, strict=True)
        if before:
            assignments = ", ".join(f"{column} = ?" for column in columns)
            self._db.execute(f"UPDATE people SET {assignments} WHERE id = ?", [*columns.values(), person_id])
            if any(field in kinds and get_data(before, field) for field in (fields.NAME, fields.MEMBER)):
                self._schedule_wal_truncation()
        else:
            self._insert_row("people", columns | {"id": person_id})

    def _claim_member_id(self, person_id: str, record: Record) -> dict[str, str | None]:
        member_id = get_data(record, fields.MEMBER)
        member_key = member_id and to_name_key(member_id)
        sql = "SELECT id FROM people WHERE member_key = ? AND id != ?"
        if holder_id := self._db.fetch_value(sql, [member_key, person_id]):
            holder_change = self._get_record(holder_id).get(fields.MEMBER)
            if (
                holder_change
                and holder_change.has_data
                and (holder_change.version, holder_id) > (record[fields.MEMBER].version, person_id)
            ):
                self.conflicts.append((person_id, fields.MEMBER))
                return {"member": None, "member_key": None}
            self.conflicts.append((holder_id, fields.MEMBER))
            sql = "UPDATE people SET member = NULL, member_key = NULL, revision = ? WHERE id = ?"
            self._db.execute(sql, [self._revision, holder_id])
        return {"member": member_id, "member_key": member_key}

    def _apply_hands(self, person_id: str, before: Record, after: Record) -> None:
        hand_ids = list(iter_ids(after, fields.HAND))
        for hand_id in set(iter_ids(before, fields.HAND)).difference(hand_ids):
            self._delete_hand(hand_id)
        sql = """UPDATE hands SET (label, duress, consent, consented, consent_taken_by) =
                 (:label, :duress, :consent, :consented, :consent_taken_by) WHERE id = :id"""
        self._db.execute_many(sql, (_get_hand(person_id, after, hand_id)._asdict() for hand_id in hand_ids))

    def store_template(self, person_id: str, record: Record, hand_id: str, template: bytes) -> None:
        """Insert or replace the row of a hand in `record`. A hand has no row until its template arrives."""
        hand = _get_hand(person_id, record, hand_id)
        sealed_key, sealed_template = self._roster.vault.seal_hand(hand_id, person_id, hand.format, template)
        self._db.execute("DELETE FROM hands WHERE id = ?", [hand_id])
        self._insert_row("hands", hand._asdict() | {"sealed_key": sealed_key, "revision": self._revision})
        self._db.execute("INSERT OR REPLACE INTO templates VALUES (?, ?)", [hand_id, sealed_template])
        self._db.execute("DELETE FROM removed_hands WHERE id = ?", [hand_id])
        # A new hand starts a new retention period.
        sql = "UPDATE people SET idle_since = NULL, revision = ? WHERE id = ?"
        self._db.execute(sql, [self._revision, person_id])

    def _apply_codes(self, person_id: str, record: Record) -> None:
        self._db.execute("DELETE FROM codes WHERE person = ?", [person_id])
        for code_id, (digest, duress) in get_codes(record).items():
            row = {"id": code_id, "person": person_id, "hash": digest, "duress": duress}
            self._insert_credential(fields.CODE, row, record, "hash = :hash")

    def _apply_cards(self, person_id: str, before: Record, after: Record) -> None:
        old_cards, new_cards = get_cards(before), get_cards(after)
        for card_id in old_cards.keys() - new_cards.keys():
            self._db.execute("DELETE FROM cards WHERE id = ?", [card_id])
            self._schedule_wal_truncation()
        # Lost cards come first, because a new card may have the number of a card that it replaces.
        for card, state in sorted(new_cards.values(), key=lambda item: not item[1]):
            if (old_card := old_cards.get(card.id)) == (card, state):
                continue
            row = _build_card_row(person_id, card, state)
            if old_card and old_card[0][:3] == card[:3] and state >= old_card[1]:
                if self._db.execute(
                    "UPDATE cards SET imported = :imported, lost = :lost WHERE id = :id", row
                ):
                    continue
            elif old_card:
                self._db.execute("DELETE FROM cards WHERE id = ?", [card.id])
            self._insert_credential(
                fields.CARD, row, after, "NOT lost AND (number = :number OR value = :value)"
            )

    def _insert_credential(self, kind: str, row: dict[str, Any], record: Record, conflict_sql: str) -> None:
        """Insert `row`, unless a row that matches `conflict_sql` has a higher version. Delete lower ones."""
        table, field = f"{kind}s", f"{kind}/{row['id']}"
        if self._insert_row(table, row, "OR IGNORE"):
            return
        for holder_id, credential_id in self._db.fetch_all(
            f"SELECT person, id FROM {table} WHERE {conflict_sql}", row
        ):
            holder_record = record if holder_id == row["person"] else self._get_record(holder_id)
            holder_change = holder_record.get(holder_field := f"{kind}/{credential_id}")
            if holder_change and (holder_change.version, holder_field) > (record[field].version, field):
                self.conflicts.append((row["person"], field))
                return
            self._db.execute(f"DELETE FROM {table} WHERE id = ?", [credential_id])
            self.conflicts.append((holder_id, holder_field))
        self._insert_row(table, row)

    def _insert_row(self, table: str, row: Mapping[str, Any], conflict_clause: str = "") -> bool:
        placeholders = ", ".join("?" * len(row))
        sql = f"INSERT {conflict_clause} INTO {table} ({', '.join(row)}) VALUES ({placeholders})"
        return bool(self._db.execute(sql, list(row.values())))

    def delete_person(self, person_id: str) -> None:
        for (hand_id,) in self._db.fetch_all("SELECT id FROM hands WHERE person = ?", [person_id]):
            self._delete_hand(hand_id)
        self._db.execute("DELETE FROM codes WHERE person = ?", [person_id])
        self._db.execute("DELETE FROM cards WHERE person = ?", [person_id])
        if self._db.execute("DELETE FROM people WHERE id = ?", [person_id]):
            self.schedule_secure_erase()

    def _delete_hand(self, hand_id: str) -> None:
        self._db.execute("DELETE FROM template_pages WHERE hand = ?", [hand_id])
        self._db.execute("DELETE FROM hands WHERE id = ?", [hand_id])
        self._db.execute("INSERT OR REPLACE INTO removed_hands VALUES (?, ?)", [hand_id, self._revision])
        self.schedule_secure_erase()

    def schedule_secure_erase(self) -> None:
        """Schedule `erase_deleted_data`, whose cost grows with the roster."""
        self._db.set_meta("unwiped", self._revision)
        self._db.set_meta("scrubbed", None)

    def _schedule_wal_truncation(self) -> None:
        """Schedule `erase_deleted_data` without its scrub of the tables, unless a scrub is already due.

        This is enough for an old name, member id or card number, because erasing its owner does scrub.
        """
        if self._db.get_meta("unwiped") == self._db.get_meta("scrubbed"):
            self._db.set_meta("scrubbed", self._revision)
        self._db.set_meta("unwiped", self._revision)


def _is_unknown(record: Record, field: str) -> bool:
    return field in record and record[field].value is UNKNOWN


def _get_hand(person_id: str, record: Record, hand_id: str) -> Hand:
    label, *other_values = record[f"{fields.HAND}/{hand_id}"].value
    return Hand(
        hand_id, person_id, label, bool(get_data(record, f"{fields.DURESS}/{hand_id}")), *other_values
    )


def _build_card_row(person_id: str, card: AssignedCard, state: CardState) -> dict[str, Any]:
    return {
        "id": card.id,
        "person": person_id,
        "number": card.number,
        "value": get_card_value(Card.from_text(card.number)) if card.at_keypad else None,
        "imported": card.imported,
        "lost": int(state),
    }
