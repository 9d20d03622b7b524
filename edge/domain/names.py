"""Validation of names, member ids and consent text, and the normalised key for looking names up."""

import re
import unicodedata

from edge.errors import InputError

MAX_NAME_LENGTH = 200
MAX_MEMBER_ID_LENGTH = 100
MAX_CONSENT_LENGTH = 2000
_INVALID_CHARACTER_PATTERN = re.compile("[\0\ud800-\udfff]")
_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc", "'''")


def _validate_text(text: str, field_name: str, max_length: int) -> str:
    if len(text) > max_length:
        raise InputError(
            f"the {field_name} is {len(text):,} characters long, and the limit is {max_length:,}"
        )
    if _INVALID_CHARACTER_PATTERN.search(text):
        raise InputError(f"the {field_name} {text!r} is not valid text: give it in UTF-8")
    if not to_name_key(text):
        raise InputError(f"the {field_name} is empty")
    return text


def clean_name(name: str) -> str:
    """Return `name` in NFC with whitespace collapsed. Raise InputError if empty, invalid or too long."""
    return _validate_text(unicodedata.normalize("NFC", " ".join(name.split())), "name", MAX_NAME_LENGTH)


def clean_member_id(member_id: str) -> str:
    """Normalise and validate `member_id` like a name. Member ids are text, so "007" differs from "7"."""
    return _validate_text(
        unicodedata.normalize("NFC", " ".join(member_id.split())), "member id", MAX_MEMBER_ID_LENGTH
    )


def clean_consent(consent: str) -> str:
    return _validate_text(consent.strip(), "consent", MAX_CONSENT_LENGTH)


def to_name_key(name: str) -> str:
    """Normalise the case, spacing, apostrophes, Unicode form and invisible marks of `name`, for lookups."""
    if name.isascii():  # Fast path: the same result, about ten times faster.
        return " ".join(name.lower().split())
    folded_name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    if not folded_name.isprintable():
        folded_name = "".join(
            character for character in folded_name if unicodedata.category(character) != "Cf"
        )
    return " ".join(folded_name.translate(_APOSTROPHES).split())
