"""Counts of the roster's PINs by length, which are updated from only the people who have changed."""

from collections import Counter
from typing import NamedTuple, get_args

from edge.domain.pin_limits import PIN_LENGTHS
from edge.domain.settings.door import Method
from edge.store.roster.reader import PIN_LENGTH_SQL, RosterReader

_VALID_METHODS = (None, *get_args(Method))

# A changed person without a PIN has one row, whose length is NULL.
_CHANGED_PINS_SQL = f"""
    SELECT people.id, {PIN_LENGTH_SQL},
           iif(json_valid(access), json_extract(access, '$.method'), 'any'), suspended
    FROM people LEFT JOIN codes ON person = people.id WHERE revision > ?"""


class PinGroup(NamedTuple):
    length: int  # 0 if no length is stored.
    method: Method | None  # The holder's own method.
    is_suspended: bool


class PinCounter:
    def __init__(self) -> None:
        self._reset_counts()

    def _reset_counts(self) -> None:
        self._revision = -1
        self._counts = Counter[PinGroup]()
        self._groups_by_person: dict[str, list[PinGroup]] = {}

    def count_pins(self, roster: RosterReader) -> Counter[PinGroup]:
        """Return the number of PINs in each group. Only the first call, or a deletion, reads every person."""
        with roster.open_snapshot():
            if roster.get_revision() < self._revision:  # An earlier copy has replaced the roster.
                self._reset_counts()
            self._apply_changes(roster)
            if self._counts.total() != roster.db.fetch_value("SELECT count(*) FROM codes"):
                self._reset_counts()  # A deleted person has no row with a revision.
                self._apply_changes(roster)
        return +self._counts

    def _apply_changes(self, roster: RosterReader) -> None:
        rows = roster.db.fetch_all(_CHANGED_PINS_SQL, [self._revision])
        for person_id, *_ in rows:
            for group in self._groups_by_person.pop(person_id, ()):
                self._counts[group] -= 1
        for person_id, length, method, is_suspended in rows:
            if length is not None:
                # One corrupt row must not stop the checking of every PIN, so it counts as the weakest case.
                group = PinGroup(
                    length if length in PIN_LENGTHS else 0,
                    method if method in _VALID_METHODS else "code",
                    bool(is_suspended),
                )
                self._counts[group] += 1
                self._groups_by_person.setdefault(person_id, []).append(group)
        self._revision = roster.get_revision()
