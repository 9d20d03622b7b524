"""Mapping the columns of a member list to fields, by their headings."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, cast, get_args

from edge.domain.names import to_name_key
from edge.domain.search import tokenize_text
from edge.domain.settings.door import Method
from edge.formats.import_profile import Field, ImportProfile, Question, Topic
from edge.formats.spreadsheets import Sheet

NAME_FIELDS: tuple[Field, ...] = ("name", "first-name", "middle-name", "last-name")
STATUS_FIELDS: tuple[Field, ...] = ("active", "suspended")
LIMIT_FIELDS: tuple[Field, ...] = ("starts", "expires", "method")
# The fields whose column cannot disappear from a list without the risk of admitting someone.
REQUIRED_FIELDS: tuple[Field, ...] = ("id", "groups", "facility", *LIMIT_FIELDS, *STATUS_FIELDS)
_REPEATABLE_FIELDS = ("groups", "card", "starts", "expires", *STATUS_FIELDS)
_ACCESS_FIELDS = ("groups", "card", "facility", *LIMIT_FIELDS, *STATUS_FIELDS)
_SAMPLE_COUNT, _MAX_SAMPLE_LENGTH = 3, 60
_PERSON_PATTERN = (
    "(member(ship)?|customer|client|employee|staff|student|user|person|mitglieds?|personal|kunden|lid)"
)
_NUMBER_PATTERN = "(id|no|nr|num|number|nummer|ref)"
_DATE_PREFIX_PATTERN = "(membership|access|contract|subscription|card)?"
# Each pattern must match a whole heading, ignoring case, accents, spaces, punctuation and bracketed text.
_HEADING_PATTERNS: dict[Field, str] = {
    "id": f"id|{_PERSON_PATTERN}({_NUMBER_PATTERN}|code)|idnumber|matricule"
    "|n(o|umero)?(de|d)?(socio|membre|adherent)",
    "name": f"({_PERSON_PATTERN}|full|display)?name|nom(complet)?|nombre(completo)?|nome|naam|姓名|氏名",
    "first-name": "(first|given|fore|christian)names?|first|vorname|prenom|voornaam",
    "middle-name": "middlenames?|tussenvoegsel",
    "last-name": "(last|family|sur)name|last|nachname|familienname|nomdefamille"
    "|apellidos?|cognome|achternaam",
    "groups": r"(access|door)?(groups?|gruppen?|groupes?|grupos?|groep)\d?|accesslevel",
    "starts": f"{_DATE_PREFIX_PATTERN}((starts?|starting|begins?)(date|on|at)?"
    "|(valid|active)?from(date)?|datefrom|firstday)"
    "|beginn|gultigab|(datede)?debut|inicio",
    "expires": f"{_DATE_PREFIX_PATTERN}((expir(es?|y|ation)|exp|ends?|ending)(date|on|at)?|lastday|dateto)"
    f"|{_DATE_PREFIX_PATTERN}((valid|paid|paidup|active|good)(to|until|till|thru|through)|until|to(date)?)|dateofexpiry"
    "|ablauf(datum)?|ende|(gultig)?bis|(datede)?fin|datedexpiration|vencimiento|caducidad|scadenza|einddatum",
    "card": "(access|rfid|key)?(cards?|fob|badge|tag|rfid|karten?|carte|tarjeta)"
    rf"({_NUMBER_PATTERN}|uid|serial)?\d?",
    "facility": "(facility|site)code|fc",
    "method": "(access|entry)?method",
    "active": "(is)?active|enabled|aktiv|(account|membership)enabled|(member(ship)?|account)?status"
    "|statut|estado",
    "suspended": "(is)?(suspended|blocked|banned|disabled|inactive|frozen|cancell?ed|gesperrt)",
}
# A column with such a heading holds groups if the list has no other, and a cell names an existing group.
_PLAN_PATTERN = "(member(ship)?)?(type|plan|level|category)|membership|access|doors"
_CONTACT_PREFIX_PATTERN = (
    "(home|work|business|office|personal|private|postal|mailing|billing|primary|secondary|alternate|recovery"
    "|customer|member|user|contact|emergency)*"
)
# Headings that cannot affect access. "State" is absent, because it may be a status.
_HARMLESS_PATTERN = (
    f"{_CONTACT_PREFIX_PATTERN}((e?mail|courriel|correo)(address|adresse)?"
    "|(mobile|cell|tele)?phone(no|number)?|(mobile|cell|tel|fax|telefon|telefono)(no|number)?"
    "|(street)?add?ress?e?(line)?|street|city|town|county|country|(zip|post|postal)code|zip|strasse|plz|ort"
    r"|notes?|comments?|remarks?|bemerkung(en)?|notiz(en)?)\d?"
    "|emergencycontact(name)?|dateofbirth|birth(day|date)|dob|geburtsdatum|gender|salutation"
)
_BRACKETS_PATTERN = re.compile(r"\(.*?\)|\[.*?\]")
# The bracketed text allowed in a heading that gives access. Other text may negate it, as in "Card (lost)".
_NEUTRAL_QUALIFIER_PATTERNS: dict[Field | None, str] = {
    "card": f"s|rfid|fob|card|uid|decimal|{_NUMBER_PATTERN}",
    "groups": "s",
    "active": "yesno|yn|truefalse",
}
_EXPIRY_HEADING_PATTERN = re.compile(r"\b(expir\w*|until|ends?|renewal|leaving|termination)\b")
_SECRET_WORDS = {"pin", "code", "passcode", "password"}  # No sample is shown under such a heading.


class Column(NamedTuple):
    """A column of a member list. `heading` is unique, and `field` is None if the column is not used."""

    heading: str
    field: Field | None
    samples: tuple[str, ...] = ()


class ColumnMapping(NamedTuple):
    columns: list[Column]  # One for each heading of the sheet. An empty, unnamed column has the heading "".
    questions: list[Question]  # One for each column that is neither mapped, harmless nor ignored.


def _normalise_heading(heading: str) -> str:
    text = _BRACKETS_PATTERN.sub("", heading).replace("#", " no").replace("°", "o")
    return "".join(tokenize_text(text))


def detect_field(heading: str) -> Field | None:
    """Return the first field whose pattern matches `heading`, or None."""
    normalised_heading = _normalise_heading(heading)
    return next(
        (field for field, pattern in _HEADING_PATTERNS.items() if re.fullmatch(pattern, normalised_heading)),
        None,
    )


def is_access_heading(heading: str) -> bool:
    """Return whether `heading` names a column that restricts access or assigns a credential."""
    is_access_field = detect_field(heading) in _ACCESS_FIELDS
    keyword_match = re.fullmatch(
        "doors?|access|schedule|hours|membership(type)?|pin|code", _normalise_heading(heading)
    )
    return bool(
        is_access_field or keyword_match or _EXPIRY_HEADING_PATTERN.search(" ".join(tokenize_text(heading)))
    )


def score_header_row(cells: Sequence[str], profile: ImportProfile) -> int:
    """Return the number of distinct fields that `cells` would map to as a header row, given `profile`."""
    fields = {profile.get_answer("column", cell) or detect_field(cell) for cell in cells if len(cell) < 100}
    return len(fields - {None})


def map_columns(sheet: Sheet, profile: ImportProfile, group_keys: Collection[str]) -> ColumnMapping:
    """Map each column of `sheet` by its answer in `profile`, or else by its heading.

    `group_keys` are the site's group names, normalised by `to_name_key`.
    """
    headings = list(_iter_unique_headings(sheet))
    answers = [profile.get_answer("column", heading) for heading in headings]
    fields = [cast("Field | None", answer or None) for answer in answers]
    open_indexes = [index for index, answer in enumerate(answers) if answer is None and headings[index]]
    chosen_fields, problems = {*fields}.difference(_REPEATABLE_FIELDS), {}
    for index in open_indexes:
        field = detect_field(headings[index])
        if field == "method" and not _get_value_keys(sheet, index) <= {"", "door", *get_args(Method)}:
            # This may be a payment method, unless an earlier list showed otherwise.
            field = profile.required_columns.get(to_name_key(headings[index]))
        fields[index] = None if field in chosen_fields else field
    for index in (index for index in open_indexes if not fields[index]):
        fields[index] = _detect_fallback_field(sheet, index, fields, group_keys)
    _resolve_name_columns(fields, open_indexes, headings)
    for index in open_indexes:
        if _has_unknown_qualifier(headings[index], fields[index]):
            fields[index] = None
        if not (fields[index] or _is_harmless_heading(headings[index])):
            problems[index] = f"it is not known whether the column {headings[index]!r} limits access"
    for index, field in enumerate(fields):
        if field and field not in _REPEATABLE_FIELDS and fields.count(field) > 1:
            problems[index] = f"{headings[index]!r} is one of several columns that could be {field}"
    columns = [
        Column(heading, None if index in problems else fields[index], _list_samples(sheet, index, heading))
        for index, heading in enumerate(headings)
    ]
    questions = [
        Question(Topic("column", headings[index]), problems[index], columns[index].samples)
        for index in sorted(problems)
    ]
    return ColumnMapping(columns, questions)


def find_missing_columns(columns: list[Column], profile: ImportProfile) -> list[Column]:
    """Return each of `profile.required_columns` that `columns` neither have nor replace."""
    heading_keys = {to_name_key(column.heading) for column in columns}
    new_fields = [
        column.field for column in columns if to_name_key(column.heading) not in profile.required_columns
    ]
    missing_columns = []
    for heading, field in profile.required_columns.items():
        if heading not in heading_keys and profile.get_answer("column", heading) != "":
            if field in new_fields:
                new_fields.remove(field)
            else:
                missing_columns.append(Column(heading, field))
    return missing_columns


def _iter_unique_headings(sheet: Sheet) -> Iterator[str]:
    """Yield the headings of `sheet`. A repeated one gets a suffix, and an unnamed column with data a name."""
    counts = Counter[str]()
    for index, heading in enumerate(sheet.headings.cells):
        if not to_name_key(heading):
            heading = f"column {index + 1}" if any(row.cells[index] for row in sheet.rows) else ""
        counts[key := to_name_key(heading)] += 1
        yield f"{heading} ({counts[key]})" if heading and counts[key] > 1 else heading


def _has_unknown_qualifier(heading: str, field: Field | None) -> bool:
    qualifier = "".join(tokenize_text(" ".join(_BRACKETS_PATTERN.findall(heading))))
    pattern = _NEUTRAL_QUALIFIER_PATTERNS.get(field)
    return bool(pattern) and not re.fullmatch(rf"({pattern}|required|optional|readonly|\d)*", qualifier)


def _is_harmless_heading(heading: str) -> bool:
    """Return whether `heading` is for contact details, notes, or a name or id that another column gives."""
    is_redundant = detect_field(heading) in ("id", *NAME_FIELDS)
    return is_redundant or bool(re.fullmatch(_HARMLESS_PATTERN, _normalise_heading(heading)))


def _list_samples(sheet: Sheet, index: int, heading: str) -> tuple[str, ...]:
    if _SECRET_WORDS.intersection(tokenize_text(heading)):
        return ()
    samples: dict[str, None] = {}
    for cell in islice(filter(None, (row.cells[index] for row in sheet.rows)), 1000):
        if len(samples) < _SAMPLE_COUNT:
            samples[cell[:_MAX_SAMPLE_LENGTH]] = None
    return tuple(samples)


def _get_value_keys(sheet: Sheet, index: int) -> set[str]:
    return set(map(to_name_key, {row.cells[index] for row in sheet.rows}))


def _detect_fallback_field(
    sheet: Sheet, index: int, fields: list[Field | None], group_keys: Collection[str]
) -> Field | None:
    normalised_heading = _normalise_heading(sheet.headings.cells[index])
    if re.fullmatch(_PERSON_PATTERN, normalised_heading) and {*fields}.isdisjoint(NAME_FIELDS):
        return "name"
    if (
        re.fullmatch(_PLAN_PATTERN, normalised_heading)
        and "groups" not in fields
        and not _get_value_keys(sheet, index).isdisjoint(group_keys)
    ):
        return "groups"
    return None


def _resolve_name_columns(fields: list[Field | None], open_indexes: list[int], headings: list[str]) -> None:
    """Resolve overlapping name columns among `open_indexes`, the columns with no answer, in `fields`.

    `fields` is modified in place, and is parallel to `headings`. A column headed "Name" is the last name if
    the sheet also has "Vorname", and the first name if the sheet also has "Surname". If a full-name column
    remains, the auto-detected first, middle and last name columns are unmapped.
    """
    missing_parts: list[Field] = [part for part in ("first-name", "last-name") if part not in fields]
    for index in open_indexes:
        if (
            fields[index] == "name"
            and len(missing_parts) == 1
            and len(_normalise_heading(headings[index])) <= len("nombre")
        ):
            fields[index] = missing_parts[0]
    for index in open_indexes if "name" in fields else ():
        if fields[index] in ("first-name", "middle-name", "last-name"):
            fields[index] = None
