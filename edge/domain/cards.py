"""Parsing of card numbers in their printed, keyboard-reader and spreadsheet notations.

A card is identified by its value (`get_card_value`): the facility code and the card number concatenated into
one binary number. Most USB readers send that value as keystrokes, and cards have the value printed as ten
decimal digits. Error messages never contain a card number.
"""

import re
import unicodedata
from decimal import Decimal
from typing import Literal

from edge.domain.codes import MIN_CODE_LENGTH
from edge.errors import InputError
from hw.osdp.cards import CARD_FORMATS, Card

DEFAULT_FORMAT = "26"
MAX_CARD_BITS = 56
_FORMATS_BY_SIZE = (DEFAULT_FORMAT, "32", "37-plain", "56")  # Tried in order if no format is given.
_SPREADSHEET_DIGITS = 15  # Spreadsheets keep 15 significant digits and replace the rest with zeros.
_MAX_INPUT_LENGTH = 64
_PAIR_PATTERN = r"(\d+)(?:\s*[:/-]\s*|\s+|,\s*(?=\d{4}))(\d+)"
_THOUSANDS_PATTERN = r"[1-9]\d{0,2}([,.' \u2019])\d{3}(?:\1\d{3})*"
_BYTES_PATTERN = r"[0-9A-F]{2}([: -])[0-9A-F]{2}(?:\1[0-9A-F]{2}){2,}"
_COLON_PATTERN = (
    r"(?!\d\d(?::\d\d)+$)(?:[\w-]+:)?\d+:\d+"  # [FORMAT:]FACILITY:NUMBER, unless it could be bytes.
)
_ROUNDED_MESSAGE = "a spreadsheet has rounded this card number: format its column as text, and type it again"
_SYNTAX_MESSAGE = "give a card as FACILITY:NUMBER, such as 12:3456, or as its decimal number"
_HEXADECIMAL_MESSAGE = "this card number is not hexadecimal: give its digits 0-9 and A-F, or FACILITY:NUMBER"
_UNMARKED_MESSAGE = (
    "this card number has letters, so it is either hexadecimal or a mistyped decimal number: "
    "put 0x before a hexadecimal number, even one without letters"
)


class InvalidCardError(InputError):
    """The text is not a card number in the given format. The message never contains the number."""


def get_card_value(card: Card) -> int:
    """Return the facility code and card number of `card`, concatenated into one integer."""
    return card.facility << CARD_FORMATS[card.format].number_bits | card.number


def is_same_card(number: str, card: Card) -> bool:
    """Return whether `number`, a stored "format:facility:number" string, has the same value as `card`."""
    return get_card_value(Card.from_text(number)) == get_card_value(card)


def format_card_number(number: str) -> str:
    """Format `number`, a stored "format:facility:number" string, as the ten digits printed on most cards."""
    return f"{get_card_value(Card.from_text(number)):010}"


def parse_card(
    input_text: str,
    format: str | None = None,
    *,
    from_sheet: bool = False,
    base: Literal[10, 16] | None = None,
) -> Card:
    """Parse `input_text` as a card. Raise InvalidCardError if it is malformed, zero or out of range.

    A bare number is read only in `base`. If `base` is None, it is decimal, and hexadecimal needs a 0x prefix
    or byte separators. FACILITY:NUMBER is always decimal.

    If `format` is None, FACILITY:NUMBER uses DEFAULT_FORMAT, and a single number uses the first format in
    `_FORMATS_BY_SIZE` with enough bits. If `from_sheet` is true, also reject a long number whose last digits
    a spreadsheet has zeroed.
    """
    if format and format not in CARD_FORMATS:
        raise InvalidCardError(f"there is no card format {format}: choose from {', '.join(CARD_FORMATS)}")
    text = unicodedata.normalize("NFKC", input_text).strip().lstrip("'#").upper()
    if len(text) > _MAX_INPUT_LENGTH:
        raise InvalidCardError(_SYNTAX_MESSAGE)
    if base == 16 and not re.fullmatch(rf"{_BYTES_PATTERN}|{_COLON_PATTERN}|[\w.+]+", text):
        raise InvalidCardError(_HEXADECIMAL_MESSAGE)  # A separator may group digits, or end a facility code.
    if (full_match := re.fullmatch(r"([\w-]+):(\d+):(\d+)", text)) and full_match[1].lower() in CARD_FORMATS:
        return _validate_card(Card(full_match[1].lower(), int(full_match[2]), int(full_match[3])))
    # Some cards are printed with both the ten-digit value and the facility code and number.
    if printed_match := re.fullmatch(r"(\d{10})\s+(\d{3})[, ]\s*(\d{5})", text):
        if divmod(int(printed_match[1]) % 2**24, 2**16) != (int(printed_match[2]), int(printed_match[3])):
            raise InvalidCardError("the two numbers printed on this card do not agree: check them for a typo")
        text = printed_match[1]
    pair_match = re.fullmatch(_PAIR_PATTERN, text)
    if pair_match and not (_has_thousands_separators(text) and not format):
        return _validate_card(Card(format or DEFAULT_FORMAT, int(pair_match[1]), int(pair_match[2])))
    if from_sheet and re.fullmatch(rf"[1-9]\d{{{_SPREADSHEET_DIGITS - 1}}}0+", text):
        raise InvalidCardError(_ROUNDED_MESSAGE)
    value = _parse_number(text, base)
    if (
        format
        and CARD_FORMATS[format].facility_bits
        and len(text) < 8
        and not value >> CARD_FORMATS[format].number_bits
    ):
        raise InvalidCardError(f"a card in format {format} needs its facility code too, as in 12:3456")
    format = format or next(
        (name for name in _FORMATS_BY_SIZE if not value >> _get_bit_count(name)), _FORMATS_BY_SIZE[-1]
    )
    if value >> _get_bit_count(format):
        raise InvalidCardError(f"this card number is too large for format {format}")
    return _validate_card(Card(format, *divmod(value, 2 ** CARD_FORMATS[format].number_bits)))


def _get_bit_count(format: str) -> int:
    return CARD_FORMATS[format].facility_bits + CARD_FORMATS[format].number_bits


def _has_thousands_separators(text: str) -> bool:
    """Return whether `text` is unambiguously one number with thousands separators.

    "12,345" is ambiguous, because 12 is also a valid 8-bit facility code.
    """
    groups = re.findall(r"\d+", text)
    return bool(re.fullmatch(_THOUSANDS_PATTERN, text)) and (len(groups) > 2 or int(groups[0]) > 255)


def _parse_number(text: str, base: int | None) -> int:
    if re.fullmatch(r"0X[0-9A-F]+", text) or (base != 10 and re.fullmatch(_BYTES_PATTERN, text)):
        return int(re.sub(r"[: -]", "", text), 16)
    if re.fullmatch(r"[0-9A-F]+", text):
        if base == 16:
            return int(text, 16)
        if not text.isdigit():
            raise InvalidCardError(_UNMARKED_MESSAGE)
    if base == 16:
        raise InvalidCardError(_ROUNDED_MESSAGE if "E+" in text else _HEXADECIMAL_MESSAGE)
    if _has_thousands_separators(text):
        return int(re.sub(r"\D", "", text))
    if decimal_match := re.fullmatch(r"(\d+)(?:[.,]00?)?", text):
        return int(decimal_match[1])
    if scientific_match := re.fullmatch(r"([1-9](?:[.,]\d+)?)E\+(\d\d?)", text):
        number = Decimal(f"{scientific_match[1].replace(',', '.')}E{scientific_match[2]}")
        if int(number.as_tuple().exponent) > 0 or int(scientific_match[2]) >= _SPREADSHEET_DIGITS:
            raise InvalidCardError(_ROUNDED_MESSAGE)
        if number == int(number):
            return int(number)
    raise InvalidCardError(_SYNTAX_MESSAGE)


def _validate_card(card: Card) -> Card:
    layout = CARD_FORMATS[card.format]
    if not (card.facility or card.number):
        raise InvalidCardError("0 is not a card number: a reader sends it for a blank or unreadable card")
    if card.facility and not layout.facility_bits:
        raise InvalidCardError(f"a card in format {card.format} has no facility code: give one number")
    for field_name, value, bit_count in (
        ("facility code", card.facility, layout.facility_bits),
        ("card number", card.number, layout.number_bits),
    ):
        if value >> bit_count:
            raise InvalidCardError(f"in format {card.format} a {field_name} is at most {2**bit_count - 1}")
    return card


def list_reader_outputs(card: Card) -> set[str]:
    """Return the strings that common keyboard-emulating readers type for `card`.

    This finds a card that was stored as a PIN. `edge.domain.card_reads` decodes a read.
    """
    value = get_card_value(card)
    outputs = {str(value), f"{value:08}", f"{value:010}", *(f"{value:0{width}X}" for width in (8, 10, 14))}
    if facility_digits := {"26": 3, "34": 5}.get(card.format):
        outputs.add(f"{card.facility:0{facility_digits}}{card.number:05}")
    return {text for text in outputs if len(text) >= MIN_CODE_LENGTH}
