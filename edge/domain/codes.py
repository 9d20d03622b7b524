"""Validation of keypad codes (PINs). The roster stores only a keyed hash of each code."""

import re
import unicodedata

from edge.errors import InputError
from hw.keypad import MAX_CODE_LENGTH

MIN_CODE_LENGTH = 6
_DIGIT_SEQUENCES = "01234567890123456789 98765432109876543210"


def clean_code(input_text: str) -> str:
    """Normalise `input_text` to the form that the keypad sends: upper case, without spaces or hyphens.

    Raise InputError if the code is malformed or weak. The message never contains the code.
    """
    code = re.sub(r"[\s\ufeff-]", "", unicodedata.normalize("NFKC", input_text)).upper()
    if not re.fullmatch(rf"[0-9A-Z]{{{MIN_CODE_LENGTH},{MAX_CODE_LENGTH}}}", code):
        raise InputError(f"a code is {MIN_CODE_LENGTH} to {MAX_CODE_LENGTH} digits or letters")
    if is_weak_code(code):
        raise InputError("that code is a run or a repeat, which would be guessed first: choose another")
    return code


def is_weak_code(code: str) -> bool:
    """Return whether `code` is a sequence of consecutive digits, or repeats 1 to 3 characters."""
    return code in _DIGIT_SEQUENCES or bool(re.fullmatch(r"(.{1,3})\1+", code))
