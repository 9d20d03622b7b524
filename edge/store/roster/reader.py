"""Queries on the roster, either in full or incrementally from a revision."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from edge.domain.cards import get_card_value, list_reader_outputs
from edge.domain.names import clean_name, to_name_key
from edge.domain.people import (
    AmbiguousPersonError,
    AssignedCard,
    CardState,
    Code,
    CodeOwner,
    Document,
    Hand,
    Person,
    StoredHand,
)
from edge.domain.pin_limits import get_pin_length
from edge.errors import NotFoundError
from edge.store.database import Database
from edge.store.roster.vault import Vault
from hw.osdp.cards import Card

RULES_ONLY = ""  # A `person_id` for `effective_snapshot` that matches no person.
_PADDED_LENGTH = 8
_MAX_INDEXED_CARDS = 20  # For more cards than this, as in an import, every PIN is read once instead.
PIN_LENGTH_SQL = "CAST(substr(hash, 1, instr(hash, ':')) AS INTEGER)"  # 0 if no length is stored.


class StoredPin(NamedTuple):
    id: str
    person_id: str
    duress: int
    length: int  # 0 for a PIN of an earlier release.
    digest: str


class CardCodeMatch(NamedTuple):
    """A stored keypad code that equals a card reader's output for a card."""

    code_id: str
    person_id: str
    duress: bool
    is_padded: bool  # The code has at least 8 digits, so it is unlikely to be a PIN that matches by chance.


class RosterReader:
    def __init__(self, db: Database, vault: Vault) -> None:
        self.db = db
        self.vault = vault

    def open_snapshot(self) -> AbstractContextManager[None]:
        """Open a read transaction, so that all reads in the block, including the revision, are consistent."""
        return self.db.read_transaction()

    def effective_snapshot(self, person_id: str | None = None) -> AbstractContextManager[None]:
        """Open a plain snapshot. `EffectiveRosterReader` overrides this to include unapplied changes."""
        return self.open_snapshot()

    def get_revision(self) -> int:
        """Return the revision, which every change increments. `record_use` does not increment it."""
        return int(self.db.get_meta("revision") or 0)

    def list_people(self, since_revision: int = 0) -> list[Person]:
        """Return the people added or changed after `since_revision`, sorted by name."""
        return self._query_people("p.revision > ?", since_revision)

    def get_people(self, person_ids: list[str]) -> list[Person]:
        return self._query_people("p.id IN (SELECT value FROM json_each(?))", json.dumps(person_ids))

    def list_people_without_hands(self) -> list[Person]:
        return self._query_people("(SELECT count(*) FROM hands WHERE person = p.id) = ?", 0)

    def get_labels(self) -> dict[str, str]:
        """Return each person's name and member id as one string, keyed by person id and sorted by name."""
        sql = "SELECT id, name || coalesce(' ' || member, '') FROM people ORDER BY name_key, member_key, id"
        return dict(self.db.fetch_all(sql))

    def list_adjacent_ids(self, person_id: str) -> list[str]:
        """Return the ids that sort directly before and after `person_id`."""
        sql = "SELECT max(id) FROM people WHERE id < ?1 UNION ALL SELECT min(id) FROM people WHERE id > ?1"
        return [adjacent_id for (adjacent_id,) in self.db.fetch_all(sql, [person_id]) if adjacent_id]

    def has_namesake(self, person: Person) -> bool:
        sql = "SELECT 1 FROM people WHERE name_key = ? AND id != ? LIMIT 1"
        return bool(self.db.fetch_value(sql, [to_name_key(person.name), person.id]))

    def has_member_ids(self) -> bool:
        return bool(self.db.fetch_value("SELECT 1 FROM people WHERE member_key IS NOT NULL LIMIT 1"))

    def list_person_ids(self, since_revision: int = 0) -> list[str]:
        """Return the ids of the people added or changed after `since_revision`, in insertion order."""
        rows = self.db.fetch_all("SELECT id FROM people WHERE revision > ? ORDER BY rowid", [since_revision])
        return [person_id for (person_id,) in rows]

    def list_changed_ids(self, since_revision: int) -> list[str]:
        """Return the ids of the people added or changed after `since_revision`, sorted by name."""
        sql = """SELECT id FROM people INDEXED BY people_by_revision
                 WHERE revision > ? ORDER BY name_key, member_key, id"""
        return [person_id for (person_id,) in self.db.fetch_all(sql, [since_revision])]

    def get_names(self, person_ids: Iterable[str] | None = None) -> dict[str, str]:
        """Return the names of `person_ids` (default: all) by id. Unknown ids are omitted."""
        if person_ids is None:
            return dict(self.db.fetch_all("SELECT id, name FROM people"))
        sql = "SELECT id, name FROM people WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self.db.fetch_all(sql, [json.dumps(list(person_ids))]))

    def get_member_ids(self, person_ids: Iterable[str]) -> dict[str, str | None]:
        sql = "SELECT id, member FROM people WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self.db.fetch_all(sql, [json.dumps(list(person_ids))]))

    def list_suspended_ids(self) -> list[str]:
        rows = self.db.fetch_all("SELECT id FROM people WHERE suspended ORDER BY id")
        return [person_id for (person_id,) in rows]

    def get_last_used_times(self) -> dict[str, str]:
        return dict(self.db.fetch_all("SELECT id, last_used FROM people WHERE last_used IS NOT NULL"))

    def find_person(self, person_id: str) -> Person | None:
        return next(iter(self._query_people("p.id = ?", person_id)), None)

    def get_person(self, person_id: str) -> Person:
        if person := self.find_person(person_id):
            return person
        raise NotFoundError(f"there is no person {person_id}: they may just have been erased")

    def find_people_by_name(self, input_text: str) -> list[Person]:
        """Return the people matching `input_text`: by person id first, or else by name or member id."""
        name = clean_name(input_text)
        return self._query_people("p.id = ?", name) or self._query_people(
            "(p.name_key = ?1 OR p.member_key = ?1)", to_name_key(name)
        )

    def get_person_by_name(self, input_text: str) -> Person:
        """Return the one person that `input_text` matches, or raise `NotFoundError`.

        Raise `AmbiguousPersonError` if `input_text` matches several people.
        """
        if len(people := self.find_people_by_name(input_text)) > 1:
            raise AmbiguousPersonError(input_text, people)
        if not people:
            raise NotFoundError(
                f"nobody is called {input_text}: `handgate people list` shows who is enrolled"
            )
        return people[0]

    def list_group_member_names(self, group_key: str) -> list[str]:
        sql = """SELECT name FROM people
                 WHERE EXISTS (SELECT 1 FROM json_each(access, '$.groups') WHERE value = ?)"""
        return [name for (name,) in self.db.fetch_all(sql, [group_key])]

    def is_default_access_unrestricted(self) -> bool:
        """Return whether a new person gets access to every door, which is true if the site has no group."""
        return not self.db.fetch_value("SELECT 1 FROM rules WHERE kind = 'group'")

    def build_stored_hash(self, code: str) -> str:
        """Return the value that the roster stores for the PIN `code`."""
        return f"{get_pin_length(code):02}:{self.vault.hash_code(code)}"

    def find_code_owner(self, code: str) -> CodeOwner | None:
        """Return the owner of the PIN `code`, or None unless exactly one person has it."""
        with self.open_snapshot():
            if len(pins := self.list_pins([code])) != 1:
                return None
            (pin,) = pins
            return CodeOwner(self.get_person(pin.person_id), bool(pin.duress), "code", pin.id, None)

    def find_card_by_value(self, value: int) -> CodeOwner | None:
        """Return the holder of the card with `value`, or else its latest former holder, or else None."""
        with self.open_snapshot():
            for condition in ("NOT lost", "lost"):  # Each condition has a partial index.
                sql = f"""SELECT id, person, number FROM cards
                          WHERE value = ? AND {condition} ORDER BY rowid DESC"""
                for credential_id, person_id, number in self.db.fetch_all(sql, [value]):
                    return CodeOwner(self.get_person(person_id), False, "card", credential_id, number)
        return None

    def is_code_in_use(self, code: str) -> bool:
        """Return whether `code` is a PIN, or a common reader's output for an active or removed card."""
        from edge.domain.card_reads import list_possible_values

        card_owners = filter(None, map(self.find_card_by_value, list_possible_values(code)))
        return bool(self.list_pins([code])) or any(
            len(code) >= _PADDED_LENGTH or code in list_reader_outputs(Card.from_text(str(owner.card)))
            for owner in card_owners
        )

    def find_pin_length(self, person_id: str) -> int | None:
        """Return the length of the ordinary PIN of `person_id`, or None if there is no stored length."""
        sql = f"SELECT {PIN_LENGTH_SQL} FROM codes WHERE person = ? AND NOT duress"
        return self.db.fetch_value(sql, [person_id]) or None

    def list_pins(self, codes: Iterable[str] | None = None) -> list[StoredPin]:
        """Return the stored PINs that equal any of `codes` (default: all)."""
        sql, hashes = f"SELECT id, person, duress, {PIN_LENGTH_SQL}, substr(hash, -64) FROM codes", []
        if codes is not None:
            hashes = list(map(self.build_stored_hash, codes))
            hashes += [stored_hash.partition(":")[2] for stored_hash in hashes]  # As earlier releases stored.
            sql += f" WHERE hash IN ({', '.join('?' * len(hashes))})"
        return list(map(StoredPin._make, self.db.fetch_all(sql, hashes)))

    def has_pin_of_length(self, length: int) -> bool:
        """Return whether any PIN has the stored length `length`."""
        sql = "SELECT 1 FROM codes WHERE hash > ?1 || ':' AND hash < ?1 || ';' LIMIT 1"  # ";" follows ":".
        return bool(self.db.fetch_value(sql, [f"{length:02}"]))

    def get_max_card_value(self) -> int:
        """Return the largest value of an active card that a card reader accepts, or 0 if there is none."""
        return int(self.db.fetch_value("SELECT max(value) FROM cards WHERE NOT lost") or 0)

    def find_codes_matching_cards(self, cards: Iterable[Card]) -> dict[Card, list[CardCodeMatch]]:
        """Return, for each of `cards`, the stored codes that equal a reader's output for that card.

        Cards with no matching code are omitted.
        """
        matches, cards = defaultdict(list), list(cards)
        outputs = (input_text for card in cards for input_text in list_reader_outputs(card))
        with self.open_snapshot():
            pins = {
                pin.digest: pin
                for pin in self.list_pins(outputs if len(cards) <= _MAX_INDEXED_CARDS else None)
            }
            hash_code = self.vault.make_code_hasher()
        for card in cards if pins else ():
            for input_text in list_reader_outputs(card):
                if pin := pins.get(hash_code(input_text)):
                    is_padded = len(input_text) >= _PADDED_LENGTH
                    matches[card].append(CardCodeMatch(pin.id, pin.person_id, bool(pin.duress), is_padded))
        return dict(matches)

    def find_card_holders(self, card: Card, at_keypad: bool = True) -> list[str]:
        """Return the ids of the people who hold `card`, excluding lost cards.

        If `at_keypad` is true, a card with the same value in another format also matches. A stored card that
        is only sent to an OSDP panel matches only by its exact format and number.
        """
        sql = """SELECT person FROM cards WHERE value = ? AND NOT lost
                 UNION SELECT person FROM cards WHERE number = ? AND NOT lost"""
        rows = self.db.fetch_all(sql, [get_card_value(card) if at_keypad else None, str(card)])
        return [person_id for (person_id,) in rows]

    def find_card_owner(self, card_id: str) -> str | None:
        person_id: str | None = self.db.fetch_value("SELECT person FROM cards WHERE id = ?", [card_id])
        return person_id

    def find_hand(self, hand_id: str) -> Hand | None:
        return next(iter(self._query_hands("h.id = ?", hand_id)), None)

    def count_hands(self) -> int:
        return int(self.db.fetch_value("SELECT count(*) FROM hands"))

    def count_people(self) -> int:
        return int(self.db.fetch_value("SELECT count(*) FROM people"))

    def has_people(self) -> bool:
        return bool(self.db.fetch_value("SELECT 1 FROM people LIMIT 1"))

    def iter_hands(self, since_revision: int = 0) -> Iterator[StoredHand]:
        """Yield the hands added after `since_revision`, decrypted lazily. Corrupt templates are skipped."""
        return (hand for hand in self._query_templates("h.revision > ?", since_revision) if hand.template)

    def get_person_hands(self, person_id: str) -> list[StoredHand]:
        """Return the decrypted hands of `person_id`. A corrupt template is returned as empty bytes."""
        return list(self._query_templates("h.person = ?", person_id))

    def iter_templates(self, hand_ids: list[str]) -> Iterator[StoredHand]:
        """Yield the decrypted hands for the `hand_ids` that exist. A corrupt template is empty bytes."""
        return self._query_templates("h.id IN (SELECT value FROM json_each(?))", json.dumps(hand_ids))

    def find_corrupt_hands(self, hand_ids: list[str] | None = None) -> list[str]:
        """Return the ids among `hand_ids` (default: all hands) whose templates cannot be decrypted."""
        hands = (
            self._query_templates("h.revision > ?", 0) if hand_ids is None else self.iter_templates(hand_ids)
        )
        return [hand.id for hand in hands if not hand.template]

    def list_removed_hand_ids(self, since_revision: int = 0) -> list[str]:
        """Return the ids of the hands removed after `since_revision`, including hands added since then."""
        rows = self.db.fetch_all("SELECT id FROM removed_hands WHERE revision > ?", [since_revision])
        return [hand_id for (hand_id,) in rows]

    def list_erased_ids(self, since_revision: int = 0) -> list[str]:
        """Return the ids of the people erased after `since_revision`. An erased id cannot be added again."""
        rows = self.db.fetch_all("SELECT id FROM erased WHERE revision > ?", [since_revision])
        return [person_id for (person_id,) in rows]

    def is_erased(self, person_id: str) -> bool:
        return bool(self.db.fetch_value("SELECT 1 FROM erased WHERE id = ?", [person_id]))

    def find_rule(self, kind: str, name: str) -> Document | None:
        document_json = self.db.fetch_value(
            "SELECT document FROM rules WHERE kind = ? AND name = ?", [kind, name]
        )
        return None if document_json is None else dict(json.loads(document_json))

    def get_rules(self, kind: str) -> dict[str, Document]:
        rows = self.db.fetch_all("SELECT name, document FROM rules WHERE kind = ? ORDER BY name", [kind])
        return {name: json.loads(document) for name, document in rows}

    def list_all_rules(self) -> list[tuple[str, str, Document]]:
        """Return (kind, name, document) for every rule, sorted by kind and name."""
        rows = self.db.fetch_all("SELECT kind, name, document FROM rules ORDER BY kind, name")
        return [(kind, name, json.loads(document)) for kind, name, document in rows]

    def _query_templates(self, where_clause: str, parameter: object) -> Iterator[StoredHand]:
        sql = f"""SELECT h.id, h.person, h.format, h.sealed_key, CAST(t.sealed AS BLOB)
                  FROM hands h LEFT JOIN templates t ON t.hand = h.id WHERE {where_clause}"""
        with self.open_snapshot():
            unseal_template = self.vault.make_hand_unsealer()
            for row in self.db.iter_rows(sql, [parameter]):
                yield StoredHand(row[0], row[1], row[2], unseal_template(*row))

    def _query_child_rows(self, table: str, columns: str, where_clause: str, parameter: object) -> list[Any]:
        sql = f"""SELECT {columns} FROM {table} h JOIN people p ON p.id = h.person
                  WHERE {where_clause} ORDER BY h.rowid"""
        return self.db.fetch_all(sql, [parameter])

    def _query_hands(self, where_clause: str, parameter: object) -> list[Hand]:
        rows = self._query_child_rows(
            "hands", ", ".join(f"h.{field}" for field in Hand._fields), where_clause, parameter
        )
        return [
            Hand._make((hand_id, person_id, label, bool(duress), *other_fields))
            for hand_id, person_id, label, duress, *other_fields in rows
        ]

    def _query_people(self, where_clause: str, parameter: object) -> list[Person]:
        hands, codes, cards = defaultdict(list), defaultdict(list), defaultdict(list)
        sql = f"""SELECT id, name, member, consent, consented, consent_taken_by, suspended, unlisted,
                         imported, access, last_used
                  FROM people p WHERE {where_clause} ORDER BY name_key, member_key, id"""
        with self.open_snapshot():
            if not (rows := self.db.fetch_all(sql, [parameter])):
                return []
            for hand in self._query_hands(where_clause, parameter):
                hands[hand.person].append(hand)
            code_rows = self._query_child_rows("codes", "h.person, h.id, h.duress", where_clause, parameter)
            for owner_id, row_id, duress in code_rows:
                codes[owner_id].append(Code(row_id, bool(duress)))
            columns = "h.person, h.lost, h.id, h.number, h.value IS NOT NULL, h.imported"
            card_rows = self._query_child_rows("cards", columns, where_clause, parameter)
            for owner_id, state, row_id, number, at_keypad, imported in card_rows:
                cards[owner_id, state].append(AssignedCard(row_id, number, bool(at_keypad), bool(imported)))
        people = []
        for row in rows:
            row_id, name, member_id, consent, consent_time, consent_taken_by = row[:6]
            suspended, unlisted, imported, access, last_used = row[6:]
            person = Person(
                *(row_id, name, member_id, consent, consent_time, consent_taken_by),
                *(bool(suspended), bool(unlisted), bool(imported), json.loads(access), last_used),
                hands=tuple(hands[row_id]),
                codes=tuple(sorted(codes[row_id], key=lambda code: code.duress)),
                cards=tuple(cards[row_id, CardState.ACTIVE]),
                lost_cards=tuple(cards[row_id, CardState.LOST]),
                unlisted_cards=tuple(cards[row_id, CardState.UNLISTED]),
            )
            people.append(person)
        return people
