"""The cards that an import adds, removes and moves between people."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

from edge.domain.cards import get_card_value
from edge.domain.names import to_name_key
from edge.domain.people import AssignedCard, Person
from edge.domain.person_records import UNKNOWN_CARD_NUMBER
from edge.errors import ConflictError, InputError
from edge.operations.access import get_access
from edge.operations.credentials import find_codes_to_convert
from edge.operations.member_import.effect import EffectEvaluator, Rights
from edge.operations.member_import.steps import ImportStep
from edge.store.roster.reader import RosterReader
from hw.osdp.cards import Card


class _Transfer(NamedTuple):
    """The reassignment of `card` from `holder` to the person of `recipient_step`."""

    recipient_step: ImportStep
    holder: Person
    card: AssignedCard


def _get_card_value(card: AssignedCard) -> int:
    return get_card_value(Card.from_text(card.number))


class CardPlanner:
    """Plans the cards of `people`, who are everyone in `roster`."""

    def __init__(self, roster: RosterReader, people: Collection[Person], evaluator: EffectEvaluator) -> None:
        self._roster, self._people, self._evaluator = roster, people, evaluator
        self._lost_values = {
            _get_card_value(card)
            for person in people
            for card in person.lost_cards
            if card.number != UNKNOWN_CARD_NUMBER
        }
        self._former_holders: dict[int, list[Person]] = defaultdict(list)  # By card value.
        for person in people:
            for card in person.unlisted_cards:
                if card.number != UNKNOWN_CARD_NUMBER:
                    self._former_holders[_get_card_value(card)].append(person)

    def plan_cards(self, step: ImportStep, listed_cards: dict[Card, str], person: Person | None) -> None:
        """Set the cards that `step` adds and removes, by comparing `listed_cards` with those of `person`.

        An import removes an unlisted card only if an earlier import added or listed that card.
        """
        requested_cards = {get_card_value(card): card for card in listed_cards}
        for card in person.cards if person else ():
            if (value := _get_card_value(card)) in requested_cards and card.at_keypad:
                step.card_ids_to_mark += [card.id] * (not card.imported)
                del requested_cards[value]
            elif card.imported or value in requested_cards:
                step.old_cards.append(card)
        step.marks_imported |= bool(step.card_ids_to_mark)
        step.new_cards = {
            card: listed_cards[card]
            for value, card in requested_cards.items()
            if value not in self._lost_values
        }
        if len(step.new_cards) < len(requested_cards):
            step.notes.append(
                "is listed with a card that was removed. Only `handgate card add` brings it back"
            )
        if (
            step.new_cards
            and person
            and any(card.number == UNKNOWN_CARD_NUMBER for card in person.lost_cards)
        ):
            step.new_cards = {}
            step.notes.append(
                "has a removed card whose number a restore lost. Only `handgate card add` adds a card"
            )

    def resolve_conflicts(self, steps: list[ImportStep]) -> Iterator[tuple[ImportStep, InputError]]:
        """Yield each of `steps` that cannot have one of its new cards, and so must not be applied.

        A card may be reassigned if its holder's step removes it, or if it is an imported card of a person who
        is no longer listed. The step of that person is then changed to remove it.
        """
        claims = [(step, card) for step in steps for card in step.new_cards]
        if not claims:
            return
        holders = {_get_card_value(card): (person, card) for person in self._people for card in person.cards}
        steps_by_person = {step.person_id: step for step in steps}
        codes_by_card = self._roster.find_codes_matching_cards(card for _, card in claims)
        first_steps: dict[int, ImportStep] = {}  # By card value.
        transfers_by_holder: dict[str | None, list[_Transfer]] = defaultdict(list)
        rejections: list[tuple[ImportStep, InputError]] = []
        for step, card in claims:
            value = get_card_value(card)
            if (first_step := first_steps.setdefault(value, step)) is not step:
                rejections.append((first_step, _build_duplicate_error(step)))
                rejections.append((step, _build_duplicate_error(first_step)))
            previous_holders = self._former_holders.get(value, [])
            try:
                step.old_code_ids += find_codes_to_convert(step.person_id, codes_by_card.get(card, []))
                if value in holders:
                    transfer = _Transfer(step, *holders[value])
                    self._check_transfer(transfer, steps_by_person.get(transfer.holder.id))
                    transfers_by_holder[transfer.holder.id].append(transfer)
                    previous_holders = [transfer.holder]
            except InputError as error:
                rejections.append((step, error))
            if labels := {holder.label: None for holder in previous_holders if holder.id != step.person_id}:
                step.notes.append(
                    f"gets a card that was removed from {' and '.join(labels)}. "
                    "Whoever has it can come in, so check that it was handed back"
                )
        rejected_lines = set()
        for step, reason in rejections:  # A rejected step releases no card, so this list may grow.
            rejected_lines.add(step.line_number)
            yield step, reason
            rejections += [
                (transfer.recipient_step, _build_holder_error(transfer.holder))
                for transfer in transfers_by_holder.pop(step.person_id, [])
            ]
        for transfer in chain.from_iterable(transfers_by_holder.values()):
            old_cards = steps_by_person[transfer.holder.id].old_cards
            if transfer.recipient_step.line_number not in rejected_lines and transfer.card not in old_cards:
                old_cards.append(transfer.card)

    def _check_transfer(self, transfer: _Transfer, holder_step: ImportStep | None) -> None:
        """Raise `ConflictError` unless `transfer` is allowed. `holder_step` is the holder's, if any."""
        step, holder, card = transfer
        if not holder_step or not (
            card in holder_step.old_cards or (card.imported and not holder_step.line_number)
        ):
            raise _build_holder_error(holder)
        # A new person may be the holder with a corrupted id or name. That must not lift the holder's limits.
        may_be_holder = not step.member_id or to_name_key(step.name) == to_name_key(holder.name)
        if not step.person_id and may_be_holder:
            before, after = (
                Rights(get_access(holder), holder.suspended),
                Rights(step.access, bool(step.suspended)),
            )
            if (holder.member and not step.member_id) or self._evaluator.compare_rights(
                before, after
            ).gains_access:
                raise ConflictError(
                    f"that card number belongs to {holder.label}: check this row's id and name"
                )


def _build_duplicate_error(conflicting_step: ImportStep) -> ConflictError:
    return ConflictError(f"one of the cards is also on line {conflicting_step.line_number}")


def _build_holder_error(holder: Person) -> ConflictError:
    return ConflictError(f"that card number belongs to {holder.label}")
