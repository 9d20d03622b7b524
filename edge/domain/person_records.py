"""Conversion between a person's record (see `edge.domain.changes`) and the values that the roster stores."""

from collections.abc import Iterator, Mapping
from typing import Any

from edge.domain import fields
from edge.domain.changes import TOMBSTONE, UNKNOWN, Record, get_data
from edge.domain.people import UNLISTED, AssignedCard, CardState, Document, Person
from edge.domain.versions import ZERO_VERSION, Version

UNKNOWN_CARD_NUMBER = ""  # The number of a removed card that a restore could recover only from a log.
_CARD_STATES = {None: CardState.ACTIVE, True: CardState.LOST, UNLISTED: CardState.UNLISTED}  # By `lost/ID`.


def iter_ids(record: Record, kind: str) -> Iterator[str]:
    """Yield the id in each `kind/ID` field of `record` that has data."""
    prefix = f"{kind}/"
    return (
        field[len(prefix) :]
        for field, change in record.items()
        if field.startswith(prefix) and change.has_data
    )


def get_access(record: Record) -> Document:
    """Return the access document. A person whose groups are not known has access to no door."""
    groups = get_data(record, fields.GROUPS)
    limits = {
        key: value for key in (*fields.ACCESS_LIMITS, fields.VISITOR) if (value := get_data(record, key))
    }
    return ({"everywhere": False} if groups is None else groups) | limits


def get_suspension(record: Record) -> bool | str:
    """Return False, True, or `UNLISTED` if only an import has suspended the person."""
    return any(iter_ids(record, fields.SUSPENSION)) or get_data(record, fields.SUSPENDED) or False


def get_codes(record: Record) -> dict[str, tuple[str, bool]]:
    """Return (hash, is duress) of the person's current codes, by id."""
    return {
        code_id: (digest, duress)
        for duress, slot in fields.CODE_SLOTS.items()
        if (code_id := get_data(record, slot)) and (digest := get_data(record, f"{fields.CODE}/{code_id}"))
    }


def get_cards(record: Record) -> dict[str, tuple[AssignedCard, CardState]]:
    """Return (card, state) of the person's cards by id, in the order in which they were added."""
    lost_ids, cards = list(iter_ids(record, fields.LOST)), {}
    for card_id in (*iter_ids(record, fields.CARD), *lost_ids):
        change = record.get(f"{fields.CARD}/{card_id}")
        if not change or change.value is not TOMBSTONE:
            number, at_keypad = change.value if change and change.has_data else (UNKNOWN_CARD_NUMBER, False)
            is_listed = bool(get_data(record, f"{fields.LISTED}/{card_id}"))
            cards[card_id] = (
                AssignedCard(card_id, number, at_keypad, is_listed),
                _CARD_STATES[get_data(record, f"{fields.LOST}/{card_id}")],
            )
    # After a restore, a card may have been added twice. Removing the later copy also removes the earlier.
    for lost_id in filter(cards.__contains__, lost_ids):
        for card, state in cards.values():
            is_same_card = state is CardState.ACTIVE and card.number == cards[lost_id][0].number
            if is_same_card and _get_card_version(record, card.id) < _get_card_version(record, lost_id):
                cards[card.id] = card, cards[lost_id][1]
    return cards


def _get_card_version(record: Record, card_id: str) -> Version:
    return record[f"{fields.CARD}/{card_id}"].version


def get_active_credentials(record: Record) -> dict[str, str]:
    """Return the kind of each hand, code and card that has data and is not removed, by credential id."""
    return (
        dict.fromkeys(iter_ids(record, fields.HAND), fields.HAND)
        | dict.fromkeys(get_codes(record), fields.CODE)
        | {card.id: fields.CARD for card, state in get_cards(record).values() if state is CardState.ACTIVE}
    )


def list_missing_values(record: Record) -> list[tuple[str, str]]:
    """Return (kind, credential id or "") for each value that the person should have, but `record` lacks."""
    if fields.ERASED in record or not record:
        return []
    if fields.NAME not in record:
        return [(fields.NAME, "")]
    missing = []
    for field, change in record.items():
        kind, _, item_id = field.partition("/")
        if field in fields.CODE_SLOTS.values() and change.value is UNKNOWN:
            missing.append((fields.CODE, item_id))
        elif field in fields.CODE_SLOTS.values() and change.has_data:
            code = record.get(f"{fields.CODE}/{change.value}")
            # A follower's removal is final. An older tombstone stands for a code that release 0.1.0 replaced.
            if not code or code.value is UNKNOWN or (code.value is TOMBSTONE and code.version < ZERO_VERSION):
                missing.append((fields.CODE, change.value))
        elif kind == fields.HAND and change.has_data:
            missing += [(kind, item_id)] * (f"{fields.TEMPLATE}/{item_id}" not in record)
        elif change.value is UNKNOWN and kind != fields.CODE and f"{fields.LOST}/{item_id}" not in record:
            missing.append((kind, item_id))
    return missing


def to_field_values(person: Person, code_hashes: Mapping[str, str]) -> dict[str, Any]:
    """Return the field values of `person`, except the templates. `code_hashes` is keyed by code id."""
    consent = [person.consent, person.consented, person.consent_taken_by]
    values = {
        fields.NAME: person.name,
        fields.MEMBER: person.member,
        fields.CONSENT: None if person.consent is None else consent,
        fields.SUSPENDED: UNLISTED if person.unlisted else person.suspended or None,
        fields.IMPORTED: person.imported or None,
        **fields.split_access(person.access),
        **dict.fromkeys(fields.CODE_SLOTS.values()),
    }
    for hand in person.hands:
        values[f"{fields.HAND}/{hand.id}"] = [hand.label, *hand[4:]]
        values[f"{fields.DURESS}/{hand.id}"] = hand.duress or None
    for code in person.codes:
        values[fields.CODE_SLOTS[code.duress]] = code.id
        values[f"{fields.CODE}/{code.id}"] = code_hashes[code.id]
    for card in (*person.cards, *person.lost_cards, *person.unlisted_cards):
        if card.number != UNKNOWN_CARD_NUMBER:
            values[f"{fields.CARD}/{card.id}"] = [card.number, card.at_keypad]
        values[f"{fields.LISTED}/{card.id}"] = card.imported or None
    values |= {f"{fields.LOST}/{card.id}": UNLISTED for card in person.unlisted_cards}
    return values | {f"{fields.LOST}/{card.id}": True for card in person.lost_cards}
