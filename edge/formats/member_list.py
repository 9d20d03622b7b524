"""Parsing the rows of a member list into `Member` records. An invalid cell affects only its own member."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, get_args

from edge.domain.datetime_parser import DateTimeParser
from edge.domain.names import clean_name, to_name_key
from edge.domain.rule_names import RuleNames
from edge.domain.settings.door import Method
from edge.errors import InputError
from edge.formats.import_profile import ChoiceError, Field, ImportProfile, Topic
from edge.formats.member_cards import CardColumns
from edge.formats.member_cells import (
    Blank,
    CellParser,
    Status,
    decode_escaped_cell,
    is_blank,
    parse_member_id,
)
from edge.formats.member_columns import LIMIT_FIELDS, NAME_FIELDS, STATUS_FIELDS, Column
from edge.formats.member_dates import DateColumns
from edge.formats.spreadsheets import Sheet, SheetRow
from edge.formats.workbook.cells import FORMULA_ERRORS
from hw.osdp.cards import Card

MAX_ROWS = 100_000
_MIN_WIDTH_SAMPLES = 3
_HINT_PATTERN = re.compile(r"[-=*_`~.\u2013\u2014]+|\(.*\)|\[.*\]")
_FOOTER_PATTERN = re.compile(
    r"((grand )?totals?|sum(me)?|count|gesamt|\d*)\W*(members|rows|records)?[\W\d]*"
    r"|(page|exported|generated|printed) .*\d.*",
    re.I,
)


class Problem(NamedTuple):
    """An error on line `line_number`. It is a `ChoiceError` if an answer would resolve it."""

    line_number: int
    error: InputError


@dataclass(slots=True)
class MemberRow:
    """The access that one row gives. `groups` and `cards` are None if the list does not set them."""

    line_number: int
    status: Status = Status.ACTIVE
    # The values under `starts`, `expires` and `method`, if the list has such columns. None is no limit.
    limits: list[tuple[Field, Any]] = field(default_factory=list)
    kept_columns: list[Column] = field(default_factory=list)  # Where a blank keeps the person's limit.
    groups: frozenset[str | None] | None = None  # None in the set stands for every door.
    cards: dict[Card, str] | None = None  # Each card's text in the list.
    may_be_truncated: bool = False  # The file may have been cut off within this row's last cell.


@dataclass(slots=True)
class Member:
    """One person in a member list. If there are `problems`, only `id` and `name` are usable, if anything."""

    line_number: int
    id: str | None
    name: str
    rows: list[MemberRow]
    problems: list[Problem]


class MemberListReader:
    """A parser for `sheet`, whose cells are under `columns`, with the answers in `profile`.

    `group_names` are the site's groups, and `card_format` is the format passed to `parse_card`.
    `read_members` adds a problem to `open_choices` for each placeholder that it reads as a past date.
    """

    def __init__(
        self,
        sheet: Sheet,
        columns: list[Column],
        profile: ImportProfile,
        group_names: RuleNames,
        time_parser: DateTimeParser,
        card_format: str | None,
    ) -> None:
        if len(sheet.rows) > MAX_ROWS:
            raise InputError(f"{sheet.source} has {len(sheet.rows):,} rows, and the limit is {MAX_ROWS:,}")
        self._sheet, self._columns, self._profile = sheet, columns, profile
        self.open_choices: list[Problem] = []
        self._group_names = list(group_names.keys_by_alias)
        self._rows = [row for row in sheet.rows if not _is_non_data_row(row)]
        if not self._rows:
            raise InputError(f"{sheet.source} lists nobody")
        self._cells = {
            index: [decode_escaped_cell(row.cells[index]) for row in self._rows]
            for index, column in enumerate(columns)
            if column.field
        }
        date_cells = {
            columns[index].heading: dict.fromkeys(self._cells[index])
            for index in self._find_indexes("starts", "expires")
        }
        self._dates = DateColumns(date_cells, time_parser)
        card_cells = (cell for index in self._find_indexes("card") for cell in self._cells[index])
        self._cards = CardColumns(card_cells, profile, card_format)
        self._parser = CellParser(profile, group_names, self._dates)

    def get_evident_answers(self) -> dict[Topic, str]:
        """Return the date order and the card base, if they were chosen or the file leaves no doubt."""
        answers = {Topic("dates"): self._dates.date_order, Topic("card-base"): self._cards.base}
        return {topic: answer for topic, answer in answers.items() if answer}

    def read_members(self) -> list[Member]:
        """Return the members in the order of their first rows."""
        entries = [Member(row.number, None, "", [MemberRow(row.number)], []) for row in self._rows]
        self._read_identities(entries)
        for index in self._find_indexes(*LIMIT_FIELDS, *STATUS_FIELDS):
            self._read_limits(entries, index)
        for index in self._find_indexes("groups"):
            self._read_groups(entries, index)
        for index in self._find_indexes("card"):
            self._read_cards(entries, index)
        self._flag_section_titles(entries)
        self._check_row_shapes(entries)
        return _group_by_member(entries)

    def _find_indexes(self, *fields: Field) -> list[int]:
        return [index for index, column in enumerate(self._columns) if column.field in fields]

    def _get_cells(self, field: Field) -> list[str] | None:
        return next((self._cells[index] for index in self._find_indexes(field)), None)

    def _try_parse(self, index: int, cell: str, parse_cell: Callable[[str], Any]) -> Any:
        """Return `parse_cell(cell)`, or the `InputError` for that cell of column `index`."""
        if cell in FORMULA_ERRORS:
            return InputError(
                f"the formula under {self._columns[index].heading} has failed, or was never calculated: "
                "open the list in a spreadsheet, correct it and save it"
            )
        try:
            return parse_cell(cell)
        except InputError as error:
            return error.with_traceback(None)

    def _parse_column(self, entries: list[Member], index: int, parse_cell: Callable[[str], Any]) -> list[Any]:
        """Return `parse_cell` of each cell in column `index`. An error goes to `entries`, and gives None."""
        results = {cell: self._try_parse(index, cell, parse_cell) for cell in set(self._cells[index])}
        values = [results[cell] for cell in self._cells[index]]
        for position, value in enumerate(values):
            if isinstance(value, InputError):
                entries[position].problems.append(Problem(entries[position].line_number, value))
                values[position] = None
        return values

    def _read_identities(self, entries: list[Member]) -> None:
        for index in self._find_indexes("id"):
            for entry, member_id in zip(
                entries, self._parse_column(entries, index, parse_member_id), strict=True
            ):
                entry.id = member_id
        name_fields: tuple[Field, ...] = ("name",) if self._get_cells("name") else NAME_FIELDS[1:]
        name_columns = [
            self._parse_column(entries, index, str)
            for name_field in name_fields
            for index in self._find_indexes(name_field)
        ]
        for entry, *parts in zip(entries, *name_columns, strict=True):
            try:
                entry.name = "" if None in parts else clean_name(" ".join(parts))
            except InputError as error:
                entry.problems.append(Problem(entry.line_number, error))

    def _read_limits(self, entries: list[Member], index: int) -> None:
        column, parser = self._columns[index], self._parser
        assert column.field
        parse_value: Callable[[Column, str], object] = {
            "starts": parser.parse_date,
            "expires": parser.parse_date,
            "method": parser.parse_method,
        }.get(column.field, parser.parse_status)
        distinct_cells, is_limit = set(self._cells[index]), column.field in LIMIT_FIELDS

        def parse_cell(cell: str) -> object:
            return parser.parse_blank(column, distinct_cells) if is_blank(cell) else parse_value(column, cell)

        for entry, value in zip(entries, self._parse_column(entries, index, parse_cell), strict=True):
            row = entry.rows[0]
            if value is Blank.KEEP or (is_limit and value is Status.INACTIVE):
                row.kept_columns.append(column)
            if isinstance(value, Status):
                row.status = max(row.status, value)
            if is_limit:
                row.limits.append((column.field, None if isinstance(value, Status | Blank) else value))
        questions = {cell: parser.find_placeholder_question(column, cell) for cell in distinct_cells}
        self.open_choices += [
            Problem(entry.line_number, ChoiceError(question))
            for entry, cell in zip(entries, self._cells[index], strict=True)
            if (question := questions[cell])
        ]

    def _read_groups(self, entries: list[Member], index: int) -> None:
        def parse_cell(cell: str) -> frozenset[str | None] | None:
            if is_blank(cell):
                return frozenset() if self._group_names else None
            return self._parser.parse_groups(self._columns[index], cell)

        for entry, groups in zip(entries, self._parse_column(entries, index, parse_cell), strict=True):
            if groups is not None:
                row = entry.rows[0]
                row.groups = groups | row.groups if row.groups else groups

    def _read_cards(self, entries: list[Member], index: int) -> None:
        facilities = self._get_cells("facility")
        for position, (entry, cell) in enumerate(zip(entries, self._cells[index], strict=True)):
            facility = (
                ("" if is_blank(facilities[position]) else facilities[position]) if facilities else None
            )
            parse_cell = partial(self._cards.parse_cards, facility=facility)
            cards = {} if is_blank(cell) else self._try_parse(index, cell, parse_cell)
            if isinstance(cards, InputError):
                entry.problems.append(Problem(entry.line_number, cards))
            else:
                entry.rows[0].cards = (entry.rows[0].cards or {}) | cards

    def _flag_section_titles(self, entries: list[Member]) -> None:
        """In a list with member ids, flag each row that has only a name, such as "Former members"."""
        if not any(entry.id for entry in entries):
            return
        for entry, row in zip(entries, self._rows, strict=True):
            if not entry.id and not entry.problems and sum(map(bool, row.cells)) == 1:
                error = InputError(
                    "the row has only a name, so it may be a title that applies to the rows below: "
                    "give it a member id, or use a Status column instead"
                )
                entry.problems.append(Problem(entry.line_number, error))

    def _check_row_shapes(self, entries: list[Member]) -> None:
        """Replace the problems of each row that has too few or too many cells, and flag a cut last row."""
        sheet, cell_counts = self._sheet, self._sheet.irregular_cell_counts
        regular_ids = {entry.id for entry in entries if cell_counts and entry.line_number not in cell_counts}
        for entry in (entry for entry in entries if entry.line_number in cell_counts):
            error = InputError(sheet.describe_irregular_row(entry.line_number))
            entry.problems = [Problem(entry.line_number, error)]
            if [cell_counts[entry.line_number] - 1] == self._find_indexes("id") and entry.id in regular_ids:
                entry.id = None  # The id may be the start of a longer one.
        if sheet.has_final_newline is False and self._rows[-1] is sheet.rows[-1]:
            entries[-1].rows[0].may_be_truncated = (
                entries[-1].line_number in cell_counts or self._may_be_truncated()
            )

    def _may_be_truncated(self) -> bool:
        """Return whether the last cell of a file that has no final line break may be incomplete."""
        index = max(index for index, column in enumerate(self._columns) if column.heading)
        if not (field := self._columns[index].field):
            return False
        if self._profile.has_final_newline:
            return True
        *other_cells, last_cell = self._cells[index]
        if field in ("starts", "expires", "card", "facility", "id"):
            return _is_shorter_than_fixed_width(last_cell, other_cells)
        known_values = {
            "groups": [*self._group_names, *self._profile.list_subjects("group")],
            "method": [*get_args(Method)],
            "active": self._profile.list_subjects("status"),
        }.get(field, [])
        prefix = to_name_key(re.split("[;,|]", last_cell)[-1])
        return bool(prefix) and any(
            key != prefix and key.startswith(prefix) for key in map(to_name_key, known_values)
        )


def _is_shorter_than_fixed_width(cell: str, other_cells: list[str]) -> bool:
    """Return whether `other_cells`, or the numbers that end them, have one length, and `cell` has less."""

    def count_final_digits(text: str) -> int:
        return len(text) - len(text.rstrip(string.digits))

    samples = [other_cell for other_cell in other_cells if not is_blank(other_cell)]
    for measure in (len, count_final_digits) if cell[-1:].isdigit() else (len,):
        widths = [*map(measure, samples)]
        if len(widths) >= _MIN_WIDTH_SAMPLES and measure(cell) < min(widths) == max(widths):
            return True
    return False


def _is_non_data_row(row: SheetRow) -> bool:
    """Return whether `row` is a separator line, a row of hints such as "(dd/mm/yyyy)", or a footer."""
    if not (cells := [cell for cell in row.cells if cell]):
        return False  # The row has values only beyond the last column.
    if all(map(_HINT_PATTERN.fullmatch, cells)):
        return True
    is_total = bool(_FOOTER_PATTERN.fullmatch(cells[0])) and any(map(str.isalpha, cells[0]))
    return is_total and not any(
        character.isalpha() for cell in {*cells[1:]} - FORMULA_ERRORS for character in cell
    )


def _group_by_member(entries: list[Member]) -> list[Member]:
    """Merge `entries`, which have one row each, by member id. Rows without an id merge only if identical."""
    members: dict[tuple[bool, str], Member] = {}
    first_ids: dict[tuple[str, str], str] = {}  # A spreadsheet may drop the leading zeros in some rows only.
    for entry in entries:
        member_id = entry.id and first_ids.setdefault((entry.id.lstrip("0"), entry.name), entry.id)
        member = members.setdefault((bool(member_id), to_name_key(member_id or entry.name)), entry)
        if member is entry:
            continue
        if not (entry.problems or member.problems) and (conflict := _describe_conflict(member, entry)):
            entry.problems.append(Problem(entry.line_number, InputError(conflict)))
        member.rows += entry.rows
        member.problems += entry.problems
    if unidentified_members := {key: member for (has_id, key), member in members.items() if not has_id}:
        # A row without an id may be a row of the member who has the same name and an id.
        for member in (member for member in members.values() if member.id and member.name):
            if namesake := unidentified_members.get(to_name_key(member.name)):
                error = InputError(f"{member.name} is also on line {member.line_number}: give each row an id")
                namesake.problems.append(Problem(namesake.line_number, error))
                member.problems.append(Problem(namesake.line_number, error))
    return list(members.values())


def _describe_conflict(member: Member, entry: Member) -> str | None:
    """Return why `entry` may be another person than `member`, which has the same id or else the same name."""
    if member.id:
        is_same_name = to_name_key(member.name) == to_name_key(entry.name)
        return (
            None
            if is_same_name
            else f"the id {member.id} is also on line {member.line_number}, with another name"
        )
    first, second = (
        (row.status, row.limits, row.groups, row.cards) for row in (member.rows[0], entry.rows[0])
    )
    return (
        None
        if first == second
        else f"{member.name} is also on line {member.line_number}: give namesakes an id each"
    )
