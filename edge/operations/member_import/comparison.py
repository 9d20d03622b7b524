"""Comparison of a member list with the roster, which produces the import steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from edge.domain.people import Person
from edge.domain.policy import Access
from edge.domain.search import tokenize_text
from edge.domain.validity_period import check_date_order
from edge.errors import InputError
from edge.formats.import_profile import ChoiceError, ImportProfile
from edge.formats.member_cells import Status, build_blank_question
from edge.formats.member_columns import STATUS_FIELDS, Column
from edge.formats.member_list import Member, Problem
from edge.operations.access import get_access
from edge.operations.erased_members import ErasedMembers
from edge.operations.member_import.cards import CardPlanner
from edge.operations.member_import.effect import EffectEvaluator, MassChange, Rights, is_mass_change
from edge.operations.member_import.matching import MemberMatcher
from edge.operations.member_import.memberships import Membership, get_period, merge_memberships, resolve_row
from edge.operations.member_import.steps import ImportStep
from edge.site import Site
from edge.store.roster.rules import read_rules

_ERASED_NOTE = (
    "this member was erased, and is not added again: take them off the list. "
    "If they have joined again, add them by hand with the same member id or name"
)


@dataclass(frozen=True)
class MemberList:
    """The `members` of a list, read at `now` with `profile`. It lacks the profile's `missing_columns`."""

    members: list[Member]
    profile: ImportProfile
    missing_columns: list[Column]
    now: datetime


def build_missing_column_error(column: Column) -> InputError:
    return InputError(
        f"the list has no column {column.heading!r}, which the last import relied on: "
        f"export the list with it, or map the column that replaces it to {column.field}"
    )


class RosterDiff:
    """The difference between a member list and the roster. Construct a `RosterDiff` in a roster snapshot.

    `steps` make the roster match the valid members, and leave the members with `problems` unchanged.
    `open_choices` are the blanks that kept a limit only because their meaning has not been chosen.
    `unlisted_count` is the number of imported people who keep their access only because `sync` is false.
    """

    def __init__(self, site: Site, member_list: MemberList, sync: bool, match_names: bool) -> None:
        self._list, door, rules = member_list, site.read_door_settings(), read_rules(site.roster)
        self._zone, self._default_access = door.zone, Access(everywhere=not rules.groups)
        self._people = {person.id: person for person in site.roster.list_people()}
        self._evaluator = EffectEvaluator(rules, door, member_list.now)
        self._cards = CardPlanner(site.roster, self._people.values(), self._evaluator)
        self._listed_ids: set[str] = set()  # Includes the people whose rows are invalid.
        self._lines_by_open_blank: dict[Column, list[int]] = defaultdict(list)
        # A row that belongs to nobody, or one beyond a cut in the file, may be the row that bars a member.
        self._may_lack_rows = any(
            member.problems and (member.rows[-1].may_be_truncated or not (member.id or member.name))
            for member in member_list.members
        )
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        matcher = MemberMatcher(list(self._people.values()), member_list.members, match_names)
        steps = self._build_steps(matcher, ErasedMembers(site.roster))
        unlisted_steps = [
            ImportStep(
                None,
                person.id,
                person.name,
                person.member,
                get_access(person),
                suspended=not person.suspended or None,
            )
            for person in self._people.values()
            if person.imported and person.id not in self._listed_ids
        ]
        self.unlisted_count = 0 if sync else sum(bool(step.suspended) for step in unlisted_steps)
        steps += unlisted_steps * sync
        self.open_choices: list[Problem] = []
        steps = self._drop_steps(steps, self._check_open_blanks())
        rejections = [
            Problem(step.line_number or 0, error) for step, error in self._cards.resolve_conflicts(steps)
        ]
        steps = self._drop_steps(steps, rejections)
        self.notes += [
            f"line {step.line_number}: {step.name} {note}" for step in steps for note in step.notes
        ]
        self.steps = [step for step in steps if step.action]
        self.unchanged_count = sum(1 for step in steps if step.line_number and not step.action)

    def _build_steps(self, matcher: MemberMatcher, erased_members: ErasedMembers) -> list[ImportStep]:
        steps = []
        for member in self._list.members:
            try:
                person = matcher.find_person(member)
            except InputError as error:
                self._listed_ids.update(person.id for person in matcher.find_people_by_name(member))
                self.problems += [*member.problems, Problem(member.line_number, error)]
                continue
            if person:
                self._listed_ids.add(person.id)
            elif erased_members.is_erased(member.name, member.id):
                self.notes.append(f"line {member.line_number}: {_ERASED_NOTE}")
                continue
            self.problems += member.problems
            try:
                if not member.problems:
                    steps.append(self._build_step(member, person, matcher))
            except InputError as error:
                self.problems.append(Problem(member.line_number, error))
        return steps

    def _drop_steps(self, steps: list[ImportStep], problems: list[Problem]) -> list[ImportStep]:
        """Record `problems`, and return `steps` without the steps of their lines."""
        self.problems += problems
        line_numbers = {problem.line_number for problem in problems}
        return [step for step in steps if step.line_number not in line_numbers]

    def _build_step(self, member: Member, person: Person | None, matcher: MemberMatcher) -> ImportStep:
        old_access = get_access(person) if person else self._default_access
        membership = self._resolve_member(member, person, old_access)
        access, is_active = membership.access, membership.status == Status.ACTIVE
        step = ImportStep(member.line_number, person.id if person else None, member.name, member.id, access)
        if person:
            step.member_id = person.member or member.id
            step.sets_member_id = bool(member.id and not person.member)
            step.old_name = None if person.name == member.name else person.name
            step.old_access = None if access == old_access else old_access
            step.marks_imported = not person.imported
        elif any(not (namesake.member and member.id) for namesake in matcher.find_people_by_name(member)):
            step.notes.append(
                "is added beside someone of that name. If they are one person, use --match-names"
            )
        if step.old_access or not person:
            check_date_order(access, member.name, self._zone)
        if not (person and person.suspended):
            step.suspended = None if is_active else True
        elif is_active and person.unlisted:
            step.suspended = False
        elif is_active:
            step.notes.append("was suspended by hand, and stays so until `handgate people resume`")
        if membership.cards is not None:
            self._cards.plan_cards(step, membership.cards, person)
        self._reject_uncertain_gain(member, person, step)
        return step

    def _resolve_member(self, member: Member, person: Person | None, old_access: Access) -> Membership:
        """Return the membership of `member`, and record each unchosen blank that keeps a limit."""
        old_status = (Status.INACTIVE if person.unlisted else Status.ACTIVE) if person else None

        def merge_rows(lifted_columns: Sequence[Column]) -> Membership:
            memberships = []
            for row in member.rows:
                kept_columns = [column for column in row.kept_columns if column not in lifted_columns]
                kept_columns += self._list.missing_columns
                memberships.append(resolve_row(row, kept_columns, old_access, old_status, self._zone))
            return merge_memberships(memberships, self._list.now, self._zone)

        membership = merge_rows(())
        limiting_columns = [
            column
            for column in (self._list_open_blanks(member) if person else ())
            if (old_status if column.field in STATUS_FIELDS else getattr(old_access, str(column.field)))
        ]
        if limiting_columns:
            lifted = merge_rows(limiting_columns)
            before, after = (
                Rights(item.access, item.status != Status.ACTIVE) for item in (membership, lifted)
            )
            for column in (
                limiting_columns if self._evaluator.compare_rights(before, after).gains_access else ()
            ):
                self._lines_by_open_blank[column].append(member.line_number)
        return membership

    def _list_open_blanks(self, member: Member) -> list[Column]:
        """Return the columns in which `member` has a blank whose meaning has not been chosen."""
        columns = dict.fromkeys(column for row in member.rows for column in row.kept_columns)
        return [column for column in columns if not self._list.profile.get_answer("blank", column.heading)]

    def _reject_uncertain_gain(self, member: Member, person: Person | None, step: ImportStep) -> None:
        """Raise `InputError` if `step` gives access that may be due to an incomplete list or a reused id."""
        for column in self._list.missing_columns:
            if not person or (column.field in ("id", "facility") and step.new_cards):
                raise build_missing_column_error(column)
        if member.rows[-1].may_be_truncated and (
            step.new_cards or step.old_name or self._has_access_gain(person, step)
        ):
            raise InputError(
                "the file may be cut short, because this member's last row has no line break after it: "
                "export the list again, or add the line break if the row is whole"
            )
        if self._may_lack_rows and step.suspended is False:
            raise InputError("nobody is resumed while the list is cut short or has a row with no name or id")
        if person and _may_be_reused_id(person, step) and self._has_access_gain(person, step):
            raise InputError(
                f"the id {step.member_id} belongs to {person.name}, whose hand or PIN would gain access: use "
                "`handgate people rename` if this is the same person, or else `handgate people set-id`"
            )
        if person and step.access.visitor and self._extends_pass(person, step):
            raise InputError(
                f"{person.name} has a visitor's pass, which no import extends: make them a member first"
            )
        if person and member.rows[1:]:
            self._reject_revived_row(member, person, step)

    def _reject_revived_row(self, member: Member, person: Person, step: ImportStep) -> None:
        """Raise `InputError` if `step` could be due to an old row that has lost its end date or status."""
        effect = self._evaluator.compare_rights(*_get_rights(person, step))
        for column in self._list.missing_columns if effect.gains_access or step.new_cards else ():
            raise build_missing_column_error(column)
        has_end = person.access.get("expires") or any(
            value for row in member.rows for field, value in row.limits if field == "expires"
        )
        for column in self._list_open_blanks(member):
            may_revive_card = step.new_cards and has_end and column.field == "expires"
            if may_revive_card or (effect.lifts_limit and column.field not in STATUS_FIELDS):
                raise ChoiceError(build_blank_question(column, "leaves open which of a member's rows count"))

    def _has_access_gain(self, person: Person | None, step: ImportStep) -> bool:
        return not person or self._evaluator.compare_rights(*_get_rights(person, step)).gains_access

    def _extends_pass(self, person: Person, step: ImportStep) -> bool:
        """Return whether `step` gives more access now, or once `person` is resumed or is given a group."""
        old_access, new_access = step.old_access or step.access, step.access
        return (
            self._has_access_gain(person, step)
            or self._evaluator.compare_rights(
                Rights(old_access, False), Rights(new_access, False)
            ).gains_access
            or get_period(new_access, self._zone)[1] > get_period(old_access, self._zone)[1]
        )

    def _check_open_blanks(self) -> list[Problem]:
        """Fill `open_choices`. Return problems instead for a column whose blanks would lift limits en masse.

        Such a column has probably lost its values, so new members must not be added without a limit either.
        """
        problems = []
        for column, line_numbers in self._lines_by_open_blank.items():
            if is_mass_change(len(line_numbers), len(self._listed_ids)):
                error = ChoiceError(build_blank_question(column, "would lift the limit of many members"))
                problems += [
                    Problem(member.line_number, error)
                    for member in self._list.members
                    if column in self._list_open_blanks(member)
                ]
            else:
                error = ChoiceError(
                    build_blank_question(column, "lifts no limit until its meaning is chosen")
                )
                self.open_choices += [Problem(line_number, error) for line_number in line_numbers]
        return problems

    def find_mass_change(self) -> MassChange | None:
        """Return the counts if `steps` take access from, or lift a limit of, over a tenth of the members."""
        lost_count = lifted_count = changed_count = 0
        for step in self.steps:
            if person := self._people.get(step.person_id or ""):
                before, after = _get_rights(person, step)
                effect = self._evaluator.compare_rights(before, after)
                loses_cards = step.old_cards and all(card in step.old_cards for card in person.cards)
                is_loss = effect.loses_access or bool(loses_cards and self._evaluator.has_access(before))
                lost_count += is_loss
                lifted_count += effect.lifts_limit
                changed_count += is_loss or effect.lifts_limit
        members = [
            person for person in self._people.values() if person.imported or person.id in self._listed_ids
        ]
        if is_mass_change(changed_count, len(members)):
            return MassChange(lost_count, lifted_count, len(members))
        # Former members must not dilute a loss. Counting stops as soon as the loss is within the fraction.
        current_count = 0
        for person in members:
            if not is_mass_change(lost_count, current_count):
                return None
            current_count += self._evaluator.has_access(Rights(get_access(person), person.suspended))
        return (
            MassChange(lost_count, lifted_count, len(members))
            if is_mass_change(lost_count, current_count)
            else None
        )


def _may_be_reused_id(person: Person, step: ImportStep) -> bool:
    """Return whether `step` replaces every word of the name of `person`, who has a hand or a PIN."""
    has_credential = person.hands or person.codes
    return bool(step.old_name and has_credential) and {*tokenize_text(person.name)}.isdisjoint(
        tokenize_text(step.name)
    )


def _get_rights(person: Person, step: ImportStep) -> tuple[Rights, Rights]:
    """Return the rights of `person` (before, after) `step`."""
    is_suspended = person.suspended if step.suspended is None else step.suspended
    return Rights(step.old_access or step.access, person.suspended), Rights(step.access, is_suspended)
