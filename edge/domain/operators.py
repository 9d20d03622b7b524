"""Console operator accounts, and validation of their names and passwords."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from edge.domain.names import to_name_key
from edge.errors import InputError

Role = Literal["reception", "manager", "auditor"]
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 500
_MIN_DISTINCT_CHARACTERS = 5


@dataclass(frozen=True)
class Operator:
    name: str
    role: Role
    password_hash: str
    stamp: str  # The session generation: changing it invalidates all of the operator's sessions.

    @property
    def actor(self) -> str:
        """The actor name in log events. The colon prevents a collision with any Unix account name."""
        return f"console:{self.name}"


def clean_operator_name(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if not re.fullmatch(r"\w[\w .@'-]{0,63}", name):
        raise InputError("an operator's name is up to 64 letters, digits, spaces and . @ ' - _")
    return name


def normalise_password(password: str) -> bytes:
    """Encode `password` as NFKC UTF-8, so that composed and decomposed accents hash identically."""
    return unicodedata.normalize("NFKC", password).encode(errors="backslashreplace")


def check_password(password: str, name: str) -> None:
    """Raise InputError if `password` has an invalid length, is weak, or equals the operator's `name`."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(f"a password is {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters long")
    if (
        len(set(password)) < _MIN_DISTINCT_CHARACTERS
        or password.isdigit()
        or to_name_key(password) == to_name_key(name)
    ):
        raise InputError("that password would soon be guessed: use a few unrelated words")
