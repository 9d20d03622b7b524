"""The parser of each kind of cell in a member list, apart from the syntax of dates and cards."""

import re
from collections.abc import Collection
from datetime import date, datetime
from enum import Enum, IntEnum
from typing import cast, get_args

from edge.domain.names import clean_member_id, to_name_key
from edge.domain.rule_names import RuleNames
from edge.domain.settings.door import Method
from edge.errors import InputError
from edge.formats.import_profile import (
    EVERYWHERE,
    FALSE_WORDS,
    TRUE_WORDS,
    ChoiceError,
    ImportProfile,
    Question,
    Topic,
)
from edge.formats.member_columns import Column
from edge.formats.member_dates import DateColumns


class Status(IntEnum):
    """A row's status. A higher value is more restrictive."""

    ACTIVE = 0
    INACTIVE = 1  # This row gives no access, but another row of the same member may.
    BARRED = 2  # No row of the member gives access until this row ends.


class Blank(Enum):
    KEEP = "keep"  # The person keeps the limit that they have.


EVERY_DOOR_NAMES = (EVERYWHERE, "every door")
GROUP_SEPARATORS = (r"[;|\n]", ",", "[/+&]")  # Patterns, applied in this order.
_BLANK_WORDS = {"", "-", "\u2013", "\u2014", "n/a", "none", "null"}
_ACTIVE_WORDS = {
    *("active", "current", "live", "paid", "ok", "valid", "enabled", "trial"),
    *("aktiv", "actif", "activo"),
}
_INACTIVE_WORDS = {
    *("inactive", "cancelled", "canceled", "expired", "lapsed", "left", "terminated"),
    *("inaktiv", "inactif", "inactivo"),
}
_BARRED_WORDS = {"suspended", "frozen", "paused", "on hold", "blocked", "banned", "disabled", "gesperrt"}
_STATUS_BY_WORD = dict.fromkeys(_INACTIVE_WORDS, Status.INACTIVE) | dict.fromkeys(
    _BARRED_WORDS, Status.BARRED
)
# The zero dates of Unix, Excel and SQL databases, which may mean either "never ends" or "never paid".
_PLACEHOLDER_PATTERN = re.compile(
    r"^(?!.*\b20\d\d\b).*\b(1970|1969|1900|1899)\b|^000[01]\b|^0$"
    r"|^(0?1|jan)\W(0?1|jan)\W70\b|^(12|31|dec)\W(12|31|dec)\W69\b",  # These would be 2070 and 2069.
    re.I,
)
_EPOCH_DATE = date(1970, 1, 1)
_SCIENTIFIC_PATTERN = re.compile(r"\d([.,]\d+)?E\+\d+", re.I)
_INTEGRAL_FLOAT_PATTERN = re.compile(r"(\d+)[.,]00?")
_ESCAPED_CELL_PATTERN = re.compile(r"""="(.*)"|'([\d=+@-].*)""")


def decode_escaped_cell(cell: str) -> str:
    """Remove the quoting from `cell`, as in ="007" or '007. Exports add it to preserve leading zeros."""
    match = cell[:1] in ("=", "'") and _ESCAPED_CELL_PATTERN.fullmatch(cell)
    return match[1] or match[2] or "" if match else cell


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANK_WORDS


def parse_member_id(cell: str) -> str | None:
    if _SCIENTIFIC_PATTERN.fullmatch(cell):
        raise InputError(f"a spreadsheet has rounded the id {cell}: format its column as text")
    integer_match = _INTEGRAL_FLOAT_PATTERN.fullmatch(cell)
    return None if is_blank(cell) else clean_member_id(integer_match[1] if integer_match else cell)


def build_blank_question(column: Column, problem: str) -> Question:
    return Question(Topic("blank", column.heading), f"a blank under {column.heading!r} {problem}")


class CellParser:
    """A parser for the cells that limit access. `profile` has the answers, and `group_names` the groups."""

    def __init__(self, profile: ImportProfile, group_names: RuleNames, dates: DateColumns) -> None:
        self._profile, self._dates = profile, dates
        self._find_group_key = group_names.find_key

    def parse_blank(self, column: Column, distinct_cells: Collection[str]) -> Status | Blank:
        """Return the meaning of a blank in `column`. `Status.ACTIVE` means that the blank sets no limit."""
        answer = self._profile.get_answer("blank", column.heading)
        if answer is None and column.field == "active":
            words = {to_name_key(cell) for cell in distinct_cells if not is_blank(cell)}
            if words and words <= TRUE_WORDS:  # The column marks only the active members.
                return Status.INACTIVE
            raise ChoiceError(build_blank_question(column, "could mean active or inactive"))
        return {"no-limit": Status.ACTIVE, "inactive": Status.INACTIVE}.get(answer or "", Blank.KEEP)

    def parse_status(self, column: Column, cell: str) -> Status:
        word, is_inverted = to_name_key(cell), column.field == "suspended"
        # Under a heading such as "Status", an X may be either a tick or a cancellation.
        if word in TRUE_WORDS and not (word == "x" and "stat" in column.heading.lower()):
            return Status.BARRED if is_inverted else Status.ACTIVE
        if word in FALSE_WORDS:
            return Status.ACTIVE if is_inverted else Status.INACTIVE
        answer = self._profile.get_answer("status", word)
        # Under a heading such as "Freeze", "active" could describe either the member or the freeze.
        if answer == "active" or (not answer and word in _ACTIVE_WORDS and not is_inverted):
            return Status.ACTIVE
        if answer or word in _STATUS_BY_WORD:
            return _STATUS_BY_WORD.get(word, Status.INACTIVE)
        _reject_long_number(column, cell)
        problem = f"{cell!r} under {column.heading!r} could mean active or inactive"
        raise ChoiceError(Question(Topic("status", cell), problem))

    def find_placeholder_question(self, column: Column, cell: str) -> Question | None:
        """Return a question if `cell` is a placeholder for an end date, and its meaning is not chosen."""
        is_placeholder = column.field == "expires" and _PLACEHOLDER_PATTERN.search(cell)
        if not is_placeholder or self._profile.get_answer("placeholder", cell):
            return None
        problem = f"{cell!r} under {column.heading!r} could mean no access or no limit"
        return Question(Topic("placeholder", cell), problem)

    def parse_date(self, column: Column, cell: str) -> date | datetime | Status | Blank | None:
        """Return the limit in `cell`, or the meaning of a placeholder. An unchosen end is in the past."""
        if column.field == "starts" and _PLACEHOLDER_PATTERN.search(cell):
            return self.parse_blank(column, ())
        if column.field == "expires" and (answer := self._profile.get_answer("placeholder", cell)):
            return Status.ACTIVE if answer == "no-limit" else Status.INACTIVE
        if self.find_placeholder_question(column, cell):
            return _EPOCH_DATE
        is_utc = bool(re.search(r"\bUTC\b", column.heading, re.I))
        return self._dates.parse_limit(cell, column.field == "expires", is_utc)

    def parse_method(self, column: Column, cell: str) -> Method | None:
        if (method := to_name_key(cell)) not in (*get_args(Method), "door"):
            _reject_long_number(column, cell)
            raise InputError(f"{cell!r} is not a method: use {', '.join(get_args(Method))} or door")
        return None if method == "door" else cast("Method", method)

    def parse_groups(self, column: Column, cell: str) -> frozenset[str | None]:
        """Return the site's groups that `cell` names. None stands for every door.

        A known name is never split, because it may contain a separator such as a comma or a slash.
        """
        names = [cell]
        for separators in GROUP_SEPARATORS:
            split_names = (
                [name] if self._resolve_group(name) is not None else re.split(separators, name)
                for name in names
            )
            names = [part.strip() for parts in split_names for part in parts if part.strip()]
        groups: set[str | None] = set()
        for name in names:
            if (resolved_groups := self._resolve_group(name)) is None:
                _reject_long_number(column, name)
                raise ChoiceError(Question(Topic("group", name), f"there is no group called {name!r}"))
            groups.update(resolved_groups)
        return frozenset(groups)

    def _resolve_group(self, name: str) -> list[str | None] | None:
        """Return the groups that `name` means, or None if it is unknown or its group has been removed."""
        answer = self._profile.get_answer("group", name)
        names = [name] if answer is None else [answer] if self._find_group_key(answer) else answer.split(";")
        keys = {name: self._find_group_key(name) for name in names if to_name_key(name)}
        if any(key is None and to_name_key(name) not in EVERY_DOOR_NAMES for name, key in keys.items()):
            return None
        return list(keys.values())


def _reject_long_number(column: Column, cell: str) -> None:
    """Raise an `InputError` that does not quote `cell` if it may be a misplaced PIN or card number."""
    if re.fullmatch(r"[\d:]{6,}", cell):
        raise InputError(f"there is a long number under {column.heading!r}: check that the cells line up")
