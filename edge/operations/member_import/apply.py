"""Applying an import plan to the roster. The file is parsed and validated before the write lock is taken."""

from collections import Counter

from edge.domain.cards import is_same_card
from edge.domain.people import UNLISTED
from edge.errors import ConflictError
from edge.operations.member_import.comparison import RosterDiff
from edge.operations.member_import.plan import ImportPlan
from edge.operations.member_import.profile import read_profile, write_profile
from edge.operations.member_import.steps import ImportStep
from edge.operations.revoke_first import apply_revocations_first
from edge.site import Site
from edge.store.roster.rules import to_document
from edge.store.roster.transaction import RosterTransaction

PEOPLE_IMPORTED = "people_imported"


class MassChangeError(ConflictError):
    """The import would change the access of so many members that the list is probably wrong."""


def check_mass_change(plan: ImportPlan, allow_mass_change: bool) -> None:
    if plan.mass_change and not allow_mass_change:
        raise MassChangeError(
            f"nothing was imported, because {plan.mass_change}",
            "check the list against the membership system. Only a change that is intended needs "
            "--allow-mass-change",
        )


def apply_plan(site: Site, actor: str, plan: ImportPlan, *, allow_mass_change: bool = False) -> None:
    """Apply the steps of `plan`, and save its profile, in one transaction.

    If the roster cannot be written immediately, the changes that may revoke access are applied first, in a
    separate transaction. Raise `ConflictError` if the plan is out of date, and `MassChangeError` if it has a
    `mass_change` and `allow_mass_change` is false.
    """
    check_mass_change(plan, allow_mass_change)
    is_profile_changed = plan.new_profile != plan.old_profile
    if not (plan.steps or is_profile_changed):
        return
    remaining_steps: list[ImportStep] = []

    def compute_current_steps() -> list[ImportStep]:
        return RosterDiff(site, plan.member_list, plan.options.sync, plan.options.match_names).steps

    def save_profile(change: RosterTransaction) -> None:
        if is_profile_changed:
            write_profile(change, plan.new_profile)

    def require_unchanged(expected_steps: list[ImportStep]) -> None:
        is_unchanged = site.roster.get_revision() == plan.revision and not site.roster.get_pending_ids()
        if not (is_unchanged and expected_steps is plan.steps) and compute_current_steps() != expected_steps:
            raise ConflictError("people or groups changed meanwhile: import the list again")
        if read_profile(site) != plan.old_profile:
            raise ConflictError("the import profile changed meanwhile: import the list again")

    def log_import(change: RosterTransaction) -> None:
        if step_counts := Counter(step.action for step in plan.steps):
            change.log_event(PEOPLE_IMPORTED, sync=plan.options.sync, steps=step_counts)

    def apply_all(change: RosterTransaction) -> None:
        require_unchanged(plan.steps)
        log_import(change)
        apply_steps(change, plan.steps)
        save_profile(change)

    def apply_revocations(change: RosterTransaction) -> bool:
        require_unchanged(plan.steps)
        log_import(change)
        for step in filter(_may_revoke_access, plan.steps):
            _apply_step_revocations(change, step)
        remaining_steps.extend(compute_current_steps())
        if not remaining_steps:
            save_profile(change)
        return bool(remaining_steps)

    def apply_remainder(change: RosterTransaction) -> None:
        require_unchanged(remaining_steps)
        apply_steps(change, remaining_steps)
        save_profile(change)

    revoked_message = "the list's suspensions, dates, groups and removed cards are in force"
    has_revocations = any(map(_may_revoke_access, plan.steps))
    apply_revocations_first(
        site,
        actor,
        apply_all,
        apply_revocations if has_revocations else None,
        apply_remainder,
        revoked_message,
    )


def _may_revoke_access(step: ImportStep) -> bool:
    return bool(step.person_id and (step.suspended or step.old_access or step.old_cards))


def _apply_step_revocations(change: RosterTransaction, step: ImportStep) -> None:
    """Apply the parts of `step` that may revoke access, in the transaction `change`.

    Skip a card that `step` removes and adds again.
    """
    person_id = str(step.person_id)
    for card in step.old_cards:
        if not any(is_same_card(card.number, new_card) for new_card in step.new_cards):
            change.remove_card(card.id, UNLISTED)
    if step.old_access:
        change.set_access(person_id, to_document(step.access))
    if step.suspended:
        change.set_suspended(person_id, True, UNLISTED)


def apply_steps(change: RosterTransaction, steps: list[ImportStep]) -> None:
    for step in steps:  # Remove cards first, because a card may move from one person to another.
        for card in step.old_cards:
            change.remove_card(card.id, UNLISTED)
        for code_id in step.old_code_ids:
            change.remove_code(code_id)
    for step in steps:
        _apply_step(change, step)


def _apply_step(change: RosterTransaction, step: ImportStep) -> None:
    person_id = step.person_id or change.add_person(
        step.name, member_id=step.member_id, access=to_document(step.access), imported=True
    )
    if step.old_name:
        change.rename_person(person_id, step.name)
    if step.sets_member_id:
        change.set_member_id(person_id, step.member_id)
    if step.marks_imported:
        change.mark_imported(person_id, step.card_ids_to_mark)
    if step.old_access:
        change.set_access(person_id, to_document(step.access))
    if step.suspended is not None:
        change.set_suspended(person_id, step.suspended, UNLISTED if step.suspended else None)
    for card in step.new_cards:
        change.add_card(person_id, card, imported=True)
