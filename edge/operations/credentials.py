"""Operations on PINs, cards and hands. No error message or event contains a PIN or a card number."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from edge.domain.card_reads import decode_read, describe_notation, infer_notation
from edge.domain.cards import DEFAULT_FORMAT, InvalidCardError, get_card_value, is_same_card, parse_card
from edge.domain.codes import clean_code, is_weak_code
from edge.domain.events import CREDENTIAL_REMOVED_TYPES
from edge.domain.people import AssignedCard, Factor, Hand, Person
from edge.domain.settings.reader import ReaderSettings
from edge.errors import ConflictError, InputError, NotFoundError
from edge.operations import pin_strength
from edge.operations.people import insert_person
from edge.operations.revoke_first import RosterMutation, apply_revocations_first
from edge.site import Site
from edge.store.roster.reader import CardCodeMatch
from edge.store.roster.replication_state import get_follower_names, require_not_follower
from edge.store.roster.roster import PostCommitError
from edge.store.roster.transaction import RosterTransaction
from edge.transport.control.client import connect
from hw.osdp.cards import Card


def set_code(site: Site, actor: str, person_id: str, input_text: str, duress: bool = False) -> None:
    _replace_credential(
        site, actor, person_id, lambda change: _store_code(site, change, person_id, input_text, duress)
    )


def _store_code(site: Site, change: RosterTransaction, person_id: str, input_text: str, duress: bool) -> None:
    code = clean_code(input_text)
    change.set_code(person_id, code, duress=duress)
    pin_strength.require_long_enough(site, person_id, code)


def _replace_credential(site: Site, actor: str, person_id: str, grant: RosterMutation) -> None:
    """Apply `grant`, a roster mutation that replaces a credential of `person_id`.

    If the roster is locked or the disk is full, the old credential is revoked first, in a separate
    transaction.
    """

    def revoke_old_credential(change: RosterTransaction) -> bool:
        for entry in change.dry_run(grant):
            if entry.type == CREDENTIAL_REMOVED_TYPES["code"]:
                change.remove_code(entry.detail["code"])
            elif entry.type == CREDENTIAL_REMOVED_TYPES["card"]:
                change.remove_card(entry.detail["card"], entry.reason)
        return True

    # After a PostCommitError the credential is stored. Raising would lose a generated PIN before it is shown.
    with suppress(PostCommitError):
        apply_revocations_first(
            site,
            actor,
            grant,
            revoke_old_credential,
            grant,
            "the old one no longer works",
            [person_id],
            reads_other_people=True,  # The dry run must find a credential that someone else has.
        )


def generate_code(site: Site) -> str:
    """Return an unused random PIN that is long enough for the site's size."""
    length = pin_strength.get_generated_length(site)
    while True:
        code = f"{secrets.randbelow(10**length):0{length}}"
        if not (is_weak_code(code) or site.roster.is_code_in_use(code)):
            return code


def assign_random_code(site: Site, actor: str, person_id: str) -> str:
    """Replace the person's PIN with a random PIN, and return the new PIN. Only the PIN's hash is stored."""
    code = generate_code(site)
    set_code(site, actor, person_id, code)
    return code


def add_person_with_code(site: Site, actor: str, name: str, input_text: str, duress: bool = False) -> str:
    """Add the person `name`, who declines biometrics, with the PIN in `input_text` and the method `code`.

    If `duress` is true, the PIN is a duress PIN. Return the new person's id.
    """
    with site.roster.change(actor, person_ids=[]) as change:
        person_id = insert_person(site, change, name, None, {"method": "code"})
        _store_code(site, change, person_id, input_text, duress)
    return person_id


def remove_code(site: Site, actor: str, person_id: str, only_duress: bool = False) -> None:
    """Remove the person's duress PIN and, unless `only_duress`, the normal PIN.

    The duress PIN is always removed, because it would open the door even without a normal PIN.
    """
    with site.roster.change(actor, person_ids=[person_id], nonblocking=True) as change:
        for duress in (True,) if only_duress else (False, True):
            change.set_code(person_id, None, duress=duress)


def get_supported_factors(site: Site) -> set[Factor]:
    """Return the factors that any door of the site can read. A remote door is assumed to have a keypad."""
    if get_follower_names(site.roster):
        return {"hand", "card", "code"}
    factors: set[Factor] = {"hand", "card"} if site.config.osdp.port else {"hand"}
    return factors | site.config.box.code_factors


def require_card_reader(site: Site) -> None:
    require_not_follower(site.roster)
    if "card" not in get_supported_factors(site):
        raise InputError(
            "this site has no card reader or access panel: set box.keypad, box.reader or osdp.port first"
        )


def read_card(site: Site, timeout: float, on_poll: Callable[[], None], *, is_raw: bool = False) -> str:
    """Wait for an unassigned card at the card reader, and return its printed number.

    With `is_raw`, wait for any card, and return the text that the reader sent. `on_poll` is called before
    each poll of the daemon. Raise `InputError` if no such card is read within `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    with connect(site) as daemon:
        daemon.send_request("await_card", raw=is_raw)
        while time.monotonic() < deadline:
            on_poll()
            if card_text := daemon.send_request("card", seconds=0.5).fields["typed"]:
                return str(card_text)
    raise InputError(f"no {'' if is_raw else 'new '}card was shown within {timeout:g} seconds")


def learn_reader(
    site: Site, actor: str, input_text: str, timeout: float, on_poll: Callable[[], None]
) -> ReaderSettings:
    """Wait for the card with the number `input_text`. Save and return the reader's notation.

    If the site has cards, raise `InputError` unless this is one. Cards that were added by scanning are stored
    under the number that the reader types, so a notation that fits the printed number could match none.
    """
    card_value = get_card_value(parse_card(input_text))
    if site.roster.get_max_card_value() and not site.roster.find_card_by_value(card_value):
        raise InputError(
            "no stored card has this number, so the site's cards might not fit its notation",
            "use a member's card, and the number that `handgate card list NAME` shows for it",
        )
    notation = infer_notation(read_card(site, timeout, on_poll, is_raw=True), card_value)
    values = notation.model_dump(exclude={"device", "in_keypad"})
    site.change_settings({f"box.reader.{key}": value for key, value in values.items()}, actor)
    return notation


def resolve_card_format(site: Site, requested_format: str | None) -> str | None:
    """Return `requested_format`, or the site's default card format if `requested_format` is None.

    An OSDP panel accepts a single format, so a site with a panel defaults to `DEFAULT_FORMAT`. Other sites
    default to None, which means that the format is inferred from the card number.
    """
    return requested_format or (DEFAULT_FORMAT if site.config.osdp.port else None)


def _parse_site_card(site: Site, input_text: str, format: str | None, is_read: bool) -> Card:
    """Parse `input_text`, which is in the notation of the door's reader if `is_read`, or else is printed.

    Raise `InvalidCardError` if `input_text` is not `is_read`, but could be a read of a different card.
    """
    reader, format = site.config.box.reader, resolve_card_format(site, format)
    read_value = decode_read(input_text.strip().upper(), reader)
    if is_read:
        if not read_value:
            raise InvalidCardError(
                f"the door's reader types {describe_notation(reader)}, and this is not that"
            )
        return parse_card(f"{read_value:010}", format)
    if read_value and input_text.strip() != str(read_value).zfill(len(input_text.strip())):
        raise InvalidCardError(
            f"this could be the {describe_notation(reader)} that the door's reader types",
            "put # before a printed decimal number, or use --as-read",
        )
    return parse_card(input_text, format)


def add_card(
    site: Site,
    actor: str,
    person_id: str,
    input_text: str,
    format: str | None = None,
    *,
    replace: bool = False,
    is_read: bool = False,
) -> str | None:
    """Assign the card in `input_text` to the person. If `replace`, revoke the person's other cards.

    If `format` is None, the site's default card format is used. `is_read` means that `input_text` is what the
    door's reader types. Return a warning if the card was removed from another person.
    """
    require_card_reader(site)
    card = _parse_site_card(site, input_text, format, is_read)
    previous_owner = site.roster.find_card_by_value(get_card_value(card))

    def grant_card(change: RosterTransaction) -> None:
        for stored_card in site.roster.get_person(person_id).cards:
            if replace or is_same_card(stored_card.number, card):
                _revoke_card(change, person_id, stored_card)
        matching_codes = site.roster.find_codes_matching_cards([card]).get(card, [])
        for code_id in find_codes_to_convert(person_id, matching_codes):
            change.remove_code(code_id)
        change.add_card(person_id, card)

    if replace:
        _replace_credential(site, actor, person_id, grant_card)
    else:
        with site.roster.change(actor, person_ids=[person_id]) as change:
            grant_card(change)
    if not previous_owner or previous_owner.person.id == person_id:
        return None
    return (
        f"This card was removed from {previous_owner.person.label}. "
        "Whoever has it can now come in as its new holder, so remove it again unless it was handed back."
    )


def find_codes_to_convert(person_id: str | None, matching_codes: list[CardCodeMatch]) -> list[str]:
    """Return the ids of the keypad codes of `person_id` to remove when that person is assigned a card.

    `matching_codes` are the codes that equal the card's number. If such a code remained, the card would count
    as two factors. Raise `ConflictError` if a matching code is the person's duress code, or belongs to
    another person and is too long to match by coincidence.
    """
    if any(code.duress if code.person_id == person_id else code.is_padded for code in matching_codes):
        raise ConflictError("that card is already in use as a code: remove the code first")
    return [code.code_id for code in matching_codes if code.person_id == person_id]


def select_card(person: Person, selector: str | None) -> AssignedCard:
    """Return the card of `person` whose id or number is `selector`. None selects the person's only card."""
    cards = [card for card in person.cards if selector in (None, card.id)]
    if selector is not None and not cards:
        cards = [card for card in person.cards if _matches_card_text(card, selector)]
    if len(cards) == 1:
        return cards[0]
    cause = f"has {len(cards)} cards: say which" if cards else "has no such card"
    raise InputError(f"{person.name} {cause} (`handgate card list {person.member or person.id}`)")


def _matches_card_text(stored_card: AssignedCard, input_text: str) -> bool:
    for format in (Card.from_text(stored_card.number).format, None):
        with suppress(InvalidCardError):
            return is_same_card(stored_card.number, parse_card(input_text, format))
    return False


def remove_cards(site: Site, actor: str, person_id: str, card_ids: list[str]) -> None:
    """Revoke the person's cards whose ids are in `card_ids`."""
    with site.roster.change(actor, person_ids=[person_id], nonblocking=True) as change:
        for stored_card in site.roster.get_person(person_id).cards:
            if stored_card.id in card_ids:
                _revoke_card(change, person_id, stored_card)


def _revoke_card(change: RosterTransaction, person_id: str, stored_card: AssignedCard) -> None:
    """Remove `stored_card` of `person_id` in the transaction `change`.

    For a card added by release 0.1, also remove the keypad code with its number.
    """
    card = Card.from_text(stored_card.number)
    change.remove_card(stored_card.id)
    if stored_card.at_keypad:
        return
    for code in change.roster.find_codes_matching_cards([card]).get(card, []):
        if code.person_id == person_id:
            change.remove_code(code.code_id)


def select_hands(person: Person, selector: str) -> list[Hand]:
    """Return the hands of `person` that match `selector`: "left", "right" or a hand id."""
    if hands := [hand for hand in person.hands if selector.lower() in (hand.label, hand.id)]:
        return hands
    enrolled_labels = ", ".join(hand.label or hand.id for hand in person.hands) or "none"
    raise NotFoundError(f"{person.name} has no hand {selector!r} enrolled (enrolled: {enrolled_labels})")


def remove_hand(site: Site, actor: str, person_id: str, selector: str) -> None:
    """Remove the person's hands that match `selector`, and destroy their templates."""
    with site.roster.change(actor, person_ids=[person_id], nonblocking=True) as change:
        for hand in select_hands(site.roster.get_person(person_id), selector):
            change.remove_hand(hand.id, "removed")


def set_duress_hand(site: Site, actor: str, person_id: str, selector: str | None) -> None:
    """Set the duress flag on the person's hands that match `selector`, and clear it on the other hands.

    If `selector` is None, the flag is cleared on every hand.
    """
    with site.roster.change(actor, person_ids=[person_id]) as change:
        person = site.roster.get_person(person_id)
        duress_hands = [] if selector is None else select_hands(person, selector)
        if duress_hands and len(duress_hands) == len(person.hands):
            raise InputError(f"that is {person.name}'s only hand: enrol the other for everyday use first")
        for hand in person.hands:
            if hand.duress != (hand in duress_hands):
                change.set_duress(hand.id, hand in duress_hands)
