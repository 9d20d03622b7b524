"""Building the plan of a member list import, without changing the roster."""

from dataclasses import dataclass, field, replace
from typing import cast

from edge.domain.datetime_parser import DateOrder, DateTimeParser
from edge.domain.names import to_name_key
from edge.domain.rule_names import RuleNames
from edge.errors import InputError
from edge.formats.import_profile import Answers, ChoiceError, ImportProfile, Topic, clean_answers
from edge.formats.member_columns import (
    REQUIRED_FIELDS,
    Column,
    detect_field,
    find_missing_columns,
    map_columns,
)
from edge.formats.member_list import MemberListReader, Problem
from edge.formats.spreadsheets import Sheet
from edge.operations.credentials import resolve_card_format
from edge.operations.member_import.comparison import MemberList, RosterDiff, build_missing_column_error
from edge.operations.member_import.effect import MassChange
from edge.operations.member_import.problems import Finding, MemberListError, summarise_problems
from edge.operations.member_import.profile import read_profile
from edge.operations.member_import.source import load_sheet
from edge.operations.member_import.steps import ImportStep
from edge.site import Site
from edge.store.roster.replication_state import require_not_follower
from edge.store.roster.rules import GROUP, read_rule_names


@dataclass(frozen=True)
class ImportOptions:
    sync: bool = False  # Suspend imported people who are no longer listed.
    answers: Answers = field(default_factory=dict)  # These override the saved answers, and are then saved.
    match_names: bool = False  # Also match manually added people by name.
    ignore_other_columns: bool = False  # Answer "not used" for each column whose heading is not known.
    skip_invalid: bool = False  # Leave each member with an invalid row unchanged, instead of stopping.


@dataclass(frozen=True)
class ImportPlan:
    """The changes that importing a member list would make.

    `source` is the file name, and `notes` are warnings for the user. `unchanged_count` is the number of
    listed people who need no change. See `RosterDiff` for `unlisted_count` and `open_choices`.
    """

    source: str
    options: ImportOptions
    columns: list[Column]
    member_list: MemberList
    steps: list[ImportStep]
    unchanged_count: int
    unlisted_count: int
    notes: list[str]
    skipped_findings: list[Finding]
    open_choices: list[Finding]
    mass_change: MassChange | None
    old_profile: ImportProfile
    new_profile: ImportProfile
    revision: int  # The roster revision that the plan was built from.


def build_plan(site: Site, source: str, content: bytes, options: ImportOptions) -> ImportPlan:
    """Return the plan for importing `content`, the file named `source`.

    Raise `ChoiceError` if the encoding is wrong, and `MemberListError` with every other problem that stops
    the import.
    """
    require_not_follower(site.roster)
    old_profile, answers = read_profile(site), clean_answers(options.answers)
    profile = replace(old_profile, answers={**old_profile.answers, **answers})
    sheet = load_sheet(source, content, profile, Topic("encoding") in answers)
    group_names = read_rule_names(site.roster, GROUP)
    profile, columns, problems = _map_columns(sheet, profile, options, group_names)
    _require_headings(sheet, columns, options.answers, old_profile)
    missing_columns = find_missing_columns(columns, profile)
    if options.sync:  # A sync without such a column would never apply a lapse.
        problems += [
            Problem(sheet.headings.number, build_missing_column_error(column)) for column in missing_columns
        ]
    if not any(column.field in ("name", "first-name", "last-name") for column in columns):
        error = InputError("no column is known to hold the name: say which, as in --column HEADING=name")
        raise MemberListError(source, [*problems, Problem(sheet.headings.number, error)], columns)
    now, date_order = site.clock.now(), cast("DateOrder | None", profile.get_answer("dates"))
    time_parser = DateTimeParser(now, site.zone, "forward", date_order)
    card_format = resolve_card_format(site, profile.get_answer("card-format"))
    try:
        reader = MemberListReader(sheet, columns, profile, group_names, time_parser, card_format)
    except InputError as error:
        raise MemberListError(source, [*problems, Problem(sheet.headings.number, error)], columns) from None
    member_list = MemberList(reader.read_members(), profile, missing_columns, now)
    with site.roster.effective_snapshot():
        diff = RosterDiff(site, member_list, options.sync, options.match_names)
        revision = site.roster.get_revision()
    if problems or (diff.problems and not options.skip_invalid):
        file_errors = {str(problem.error) for problem in problems}
        problems += [problem for problem in diff.problems if str(problem.error) not in file_errors]
        invalid_lines = {problem.line_number for problem in problems}
        problems += [problem for problem in reader.open_choices if problem.line_number in invalid_lines]
        raise MemberListError(source, problems, columns)
    profile = replace(profile, has_final_newline=profile.has_final_newline or bool(sheet.has_final_newline))
    return ImportPlan(
        source=source,
        options=options,
        columns=columns,
        member_list=member_list,
        steps=diff.steps,
        unchanged_count=diff.unchanged_count,
        unlisted_count=diff.unlisted_count,
        notes=diff.notes,
        skipped_findings=summarise_problems(diff.problems),
        open_choices=summarise_problems([*reader.open_choices, *diff.open_choices]),
        mass_change=diff.find_mass_change(),
        old_profile=old_profile,
        new_profile=_extend_profile(profile, [*columns, *missing_columns], reader.get_evident_answers()),
        revision=revision,
    )


def _map_columns(
    sheet: Sheet, profile: ImportProfile, options: ImportOptions, group_names: RuleNames
) -> tuple[ImportProfile, list[Column], list[Problem]]:
    """Return (`profile` with any newly ignored columns, the columns, a problem for each undecided one)."""
    columns, questions = map_columns(sheet, profile, set(group_names.keys_by_alias))
    ignored_topics = {
        question.topic.normalise(): ""
        for question in questions
        if options.ignore_other_columns and question.topic.normalise() not in profile.answers
        if detect_field(question.topic.subject) in (None, "method")
    }
    problems = [
        Problem(sheet.headings.number, ChoiceError(question))
        for question in questions
        if question.topic.normalise() not in ignored_topics
    ]
    profile = replace(profile, answers={**profile.answers, **ignored_topics})
    return profile, columns, problems


def _require_headings(
    sheet: Sheet, columns: list[Column], answers: Answers, old_profile: ImportProfile
) -> None:
    """Raise `InputError` if one of `answers` is for a heading that neither list has had."""
    heading_keys = {*(to_name_key(column.heading) for column in columns), *old_profile.required_columns}
    for topic in answers:
        if topic.option in ("column", "blank") and to_name_key(topic.subject) not in heading_keys:
            headings = ", ".join(filter(None, (column.heading for column in columns)))
            raise InputError(f"{sheet.source} has no column {topic.subject!r}: it has {headings}")


def _extend_profile(profile: ImportProfile, columns: list[Column], evident_answers: Answers) -> ImportProfile:
    """Return `profile` with what this import took from the file, so that the next one reads it alike."""
    plan_columns = {
        Topic("column", column.heading).normalise(): "groups"
        for column in columns
        if column.field == "groups" and not detect_field(column.heading)
    }
    return replace(
        profile,
        answers={**plan_columns, **evident_answers, **profile.answers},
        required_columns={
            to_name_key(column.heading): column.field
            for column in columns
            if column.field and column.field in REQUIRED_FIELDS
        },
    )
