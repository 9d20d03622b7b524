"""Value types for roster records. Timestamps are strings from `edge.clock.format_timestamp`."""

import secrets
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from edge.errors import InputError

Document = dict[str, Any]
Factor = Literal["hand", "code", "card"]  # A code is a PIN.
UNLISTED = "unlisted"  # The event reason when an import revokes a person or card absent from the member list.
LOST = "lost"
ID_LENGTH = 20  # In hexadecimal digits.
_FORMAT_WITHOUT_VEINS = 1  # Not imported from `models.matching.template`, which loads OpenCV and numba.


def generate_id() -> str:
    """Return a random 80-bit hex id, which reveals nothing about its owner and is unique across doors."""
    return secrets.token_hex(ID_LENGTH // 2)


def get_legacy_credential_id(person_id: str, kind: Literal["code", "duress", "card"]) -> str:
    """Return the id of the version 0.1 credential of `kind` that belongs to `person_id`.

    Such a credential has no stored id. Every door derives the same id.
    """
    return f"{person_id}-{kind}"


class Hand(NamedTuple):
    """An enrolled hand, without its template.

    `person` is the owner's id, and `label` is a display label. If `duress` is true, presenting this hand
    signals duress. `format` is the template format. `enrolled` and `consented` are timestamps, and
    `consent_taken_by` is the actor who recorded the consent.
    """

    id: str
    person: str
    label: str
    duress: bool
    format: int
    enrolled: str
    consent: str | None  # The consent text recorded for this enrolment.
    consented: str | None
    consent_taken_by: str | None

    @property
    def has_veins(self) -> bool:
        """Whether the template has vein samples, because the hand was enrolled with infrared frames."""
        return self.format != _FORMAT_WITHOUT_VEINS


class Code(NamedTuple):
    id: str
    duress: bool


class CardState(IntEnum):
    """The values of the column `cards.lost`."""

    ACTIVE = 0
    LOST = 1
    UNLISTED = 2  # Removed by an import, so a later import may assign its number again.


class AssignedCard(NamedTuple):
    """A card that is assigned to a person. `imported` is true if member list imports manage the card."""

    id: str
    number: str  # format:facility:number. It is never logged.
    # Whether the card is accepted at the keypad's reader. False for a version 0.1 card number, which may be
    # fictitious and is only sent to an OSDP panel.
    at_keypad: bool
    imported: bool


class StoredHand(NamedTuple):
    """A hand with its decrypted template. The template for a given hand id never changes."""

    id: str
    person: str
    format: int
    template: bytes


@dataclass(frozen=True)
class Person:
    """A person in the roster, with their credentials.

    `consented` is the time of the latest consent, and `consent_taken_by` is the actor who recorded that
    consent. `imported` is true if member list imports manage the person. `access` is a serialised `Access`.
    `last_used` is the time of the last grant.
    """

    id: str
    name: str
    member: str | None  # The site's member id. Like the name, it is never logged.
    consent: str | None  # The most recent consent text. Each `Hand` also stores a consent text.
    consented: str | None
    consent_taken_by: str | None
    suspended: bool
    unlisted: bool  # Suspended only by an import, so a later import may resume the person.
    imported: bool
    access: Document
    last_used: str | None
    hands: tuple[Hand, ...]
    codes: tuple[Code, ...]
    cards: tuple[AssignedCard, ...]
    lost_cards: tuple[AssignedCard, ...]  # Retained so that an import cannot reassign a removed card.
    unlisted_cards: tuple[AssignedCard, ...] = ()  # Retained so that a read is logged under this person.

    @property
    def credential_ids(self) -> set[str]:
        """The ids of the person's hands, codes and active cards."""
        return {credential.id for group in (self.hands, self.codes, self.cards) for credential in group}

    @property
    def hands_without_veins(self) -> list[Hand]:
        return [hand for hand in self.hands if not hand.has_veins]

    @property
    def has_code(self) -> bool:
        return any(not code.duress for code in self.codes)

    @property
    def has_duress_code(self) -> bool:
        return any(code.duress for code in self.codes)

    @property
    def card(self) -> str | None:
        """The oldest card's number, which is sent to an OSDP panel if no card was presented, or None."""
        return self.cards[0].number if self.cards else None

    @property
    def factors(self) -> frozenset[Factor]:
        """The authentication factors for which the person has a usable credential."""
        has_keypad_card = any(card.at_keypad for card in self.cards)
        availability: dict[Factor, bool] = {
            "hand": bool(self.hands),
            "code": self.has_code,
            "card": has_keypad_card,
        }
        return frozenset(factor for factor, is_available in availability.items() if is_available)

    @property
    def label(self) -> str:
        """The name, followed by the member id (if any) to distinguish people with the same name."""
        return f"{self.name} ({self.member})" if self.member else self.name


class CodeOwner(NamedTuple):
    """The person and credential that match a PIN or a card read.

    `card` is the stored card number, or None for a PIN.
    """

    person: Person
    duress: bool
    factor: Factor
    id: str  # The credential id of the PIN or card.
    card: str | None

    @property
    def is_removed(self) -> bool:
        """Whether the credential is a removed card, and `person` is its former holder."""
        return self.id not in self.person.credential_ids


class AmbiguousPersonError(InputError):
    """A query matches several people. `people` lists the matches, so that a front end can offer a choice."""

    def __init__(self, query: str, people: list[Person]) -> None:
        self.people = people
        candidates_text = "; ".join(f"{person.label}, id {person.id}" for person in people[:10])
        super().__init__(f"{query} could be {len(people)} people, so give an id instead: {candidates_text}")
