"""Decoding of the keystrokes that a card reader types. Under given settings, a read has at most one value."""

import re

from edge.domain.cards import MAX_CARD_BITS
from edge.domain.codes import MIN_CODE_LENGTH
from edge.domain.settings.reader import ReaderSettings
from edge.errors import InputError

_NUMBER_BITS, _NUMBER_MODULUS = 16, 10**5  # Of the card number that follows a facility code.
_MAX_READ_LENGTH = 20
_BYTE_COUNTS = (3, 4, 5, 7)
# By base: the digits that the largest number of each of `_BYTE_COUNTS` has.
_FULL_LENGTHS = {10: (8, 10, 13, 17), 16: (6, 8, 10, 14)}
_NOTATIONS = (
    ReaderSettings(base=10),
    ReaderSettings(base=16),
    ReaderSettings(base=10, facility_code=True),
    *(
        ReaderSettings(base=base, byte_order="little", byte_count=byte_count)
        for base in (10, 16)
        for byte_count in _BYTE_COUNTS
    ),
)


def decode_read(read: str, settings: ReaderSettings) -> int | None:
    """Return the card value that `read` encodes under `settings`, or None if it is malformed or zero."""
    digit_pattern = "[0-9A-F]+" if settings.base == 16 else "[0-9]+"
    lengths = [settings.length] if settings.length else range(MIN_CODE_LENGTH, _MAX_READ_LENGTH + 1)
    if len(read) not in lengths or not re.fullmatch(digit_pattern, read):
        return None
    value = int(read, settings.base or 10)
    if settings.base is None and read != f"{value:010}":
        return None
    if settings.facility_code:
        facility, number = divmod(value, _NUMBER_MODULUS)
        value = 0 if number >> _NUMBER_BITS else facility << _NUMBER_BITS | number
    elif settings.byte_order == "little":
        if value >> 8 * settings.byte_count:
            return None
        value = int.from_bytes(value.to_bytes(settings.byte_count), "little")
    return value if 0 < value < 2**MAX_CARD_BITS else None


def list_possible_values(read: str) -> set[int]:
    """Return the values of `read` in every supported notation. Never admit anyone by these."""
    return {value for notation in _NOTATIONS if (value := decode_read(read, notation))}


def infer_notation(read: str, card_value: int) -> ReaderSettings:
    """Return the settings of a reader that types `read` for the card with `card_value`.

    Raise `InputError` unless exactly one notation fits.
    """
    notations = [notation for notation in _NOTATIONS if decode_read(read, notation) == card_value]
    if not notations:
        raise InputError(
            "the reader's output is not that number in any supported notation",
            "check the number and the card, and set the reader to type the whole number",
        )
    if len(notations) > 1:
        raise InputError(
            f"this card fits both {describe_notation(notations[0])} and {describe_notation(notations[1])}",
            "use a card with a larger, irregular number",
        )
    (notation,) = notations
    is_padded = read.startswith("0") or len(read) in _FULL_LENGTHS[notation.base or 10]
    return notation.model_copy(update={"length": len(read) if is_padded else None})


def describe_notation(settings: ReaderSettings) -> str:
    """Return a phrase such as "8 hexadecimal digits with 4 bytes reversed"."""
    length_text = f"{settings.length} " if settings.length else ""
    digits_text = f"{length_text}{'hexadecimal' if settings.base == 16 else 'decimal'} digits"
    if settings.byte_order == "little":
        return f"{digits_text} with {settings.byte_count} bytes reversed"
    return f"{digits_text} with a separate facility code" if settings.facility_code else digits_text
