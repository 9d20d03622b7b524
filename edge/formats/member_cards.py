"""Parsing the card cells of a member list. One number base applies to the whole file."""

import re
from collections.abc import Iterable
from typing import Literal

from edge.domain.cards import parse_card
from edge.errors import InputError
from edge.formats.import_profile import ChoiceError, ImportProfile, Question, Topic
from hw.osdp.cards import Card

# A comma separates two cards, except within the printed form of one card, such as "012, 03456".
_SEPARATOR_PATTERN = re.compile(r"[;|\n]|(?<=\w{6}), ?|, (?=\w+:)|,(?=\d+:)")
_BARE_NUMBER_PATTERN = re.compile(r"[0-9A-F]+", re.I)
_BYTES_PATTERN = re.compile(r"\w\w([: -])\w\w\1")
_BASES: dict[str | None, Literal[10, 16]] = {"10": 10, "16": 16}


def _split_cards(cell: str) -> list[str]:
    texts = [cell] if cell.isalnum() else map(str.strip, _SEPARATOR_PATTERN.split(cell))
    return [text for text in texts if text.strip("0")]


class CardColumns:
    """A parser for `cells`, which are all the card cells of one file. `card_format` is for `parse_card`.

    `base` is the base in `profile`, or else "10" if every bare number has only decimal digits. It is None if
    there is neither, or if most of the numbers contradict the chosen base.
    """

    def __init__(self, cells: Iterable[str], profile: ImportProfile, card_format: str | None) -> None:
        texts = [text for cell in cells for text in _split_cards(cell)]
        bare_numbers = list(filter(_BARE_NUMBER_PATTERN.fullmatch, texts))
        lettered_numbers = [text for text in bare_numbers if not text.isdigit()]
        self.base, self._card_format, self._question = profile.get_answer("card-base"), card_format, None
        if lettered_numbers and (
            not self.base or (self.base == "10" and len(lettered_numbers) > max(1, len(bare_numbers) / 2))
        ):
            problem = "some card numbers have letters, so those without letters could be hexadecimal too"
            self.base, self._question = None, Question(Topic("card-base"), problem, (*lettered_numbers[:3],))
        elif not self.base and bare_numbers and not any(map(_BYTES_PATTERN.match, texts)):
            self.base = "10"

    def parse_cards(self, cell: str, facility: str | None) -> dict[Card, str]:
        """Return the text of each card in `cell`. `facility` is None if the list has no facility column."""
        cards = {}
        for text in _split_cards(cell):
            if self._question and _BARE_NUMBER_PATTERN.fullmatch(text):
                raise ChoiceError(self._question)
            if facility and ":" not in text:
                if self.base == "16":
                    raise InputError("a card with a facility code must be decimal, but the card base is 16")
                text = f"{facility}:{text}"
            card = parse_card(text, self._card_format, from_sheet=True, base=_BASES.get(self.base))
            if facility == "" and not card.facility and card.number < 2**16 and ":" not in text:
                raise InputError("the card's facility code is blank")
            cards[card] = text
        return cards
