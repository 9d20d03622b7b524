"""The `people import` command."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.cards import CardFormatOption
from edge.cli.common import YesOption, get_actor, open_site, require_confirmation
from edge.cli.import_profile import (
    BlankOption,
    CardBaseOption,
    ColumnOption,
    DatesOption,
    EncodingOption,
    GroupOption,
    PlaceholderOption,
    StatusOption,
    parse_answer_options,
    prompt_answer,
)
from edge.cli.output import JsonOption, print_json, print_notice, print_result

if TYPE_CHECKING:
    from edge.operations.member_import import ImportOptions, ImportPlan
    from edge.site import Site

_MAX_DISPLAYED_LINES = 15  # The limit for each action, and for notes. A dry run prints every line.


def import_people(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A workbook (.xlsx, .xls or .ods) or a CSV file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show every change, and save nothing.")] = False,
    sync: Annotated[
        bool, typer.Option("--sync", help="Also suspend imported people who are no longer listed.")
    ] = False,
    yes: YesOption = False,
    column: ColumnOption = None,
    ignore_other_columns: Annotated[
        bool, typer.Option("--ignore-other-columns", help="Ignore each column whose heading is not known.")
    ] = False,
    status: StatusOption = None,
    group: GroupOption = None,
    blank: BlankOption = None,
    placeholder: PlaceholderOption = None,
    dates: DatesOption = None,
    card_base: CardBaseOption = None,
    card_format: CardFormatOption = None,
    encoding: EncodingOption = None,
    match_names: Annotated[
        bool,
        typer.Option("--match-names", help="Match rows by name to people who were added manually."),
    ] = False,
    skip_invalid: Annotated[
        bool, typer.Option("--skip-invalid", help="Leave anyone with an invalid row unchanged, and go on.")
    ] = False,
    allow_mass_change: Annotated[
        bool,
        typer.Option(
            "--allow-mass-change", help="Let over a tenth of the members lose access or have a limit lifted."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add and update people from a member list. The site saves each answer about how to read the list.

    Example: handgate people import members.xlsx --sync
    """
    from edge.operations.member_import import ImportOptions, apply_plan
    from edge.operations.member_import.apply import check_mass_change
    from edge.operations.run_marker import track_run

    answers = parse_answer_options(
        {"column": column, "status": status, "group": group, "blank": blank, "placeholder": placeholder},
        {"dates": dates, "card-base": card_base, "card-format": card_format, "encoding": encoding},
    )
    options = ImportOptions(sync, answers, match_names, ignore_other_columns, skip_invalid)
    with (
        open_site(context) as site,
        _disable_gc(),
        track_run(site.paths.sync_marker, (typer.Abort,))
        if sync and not dry_run
        else nullcontext() as sync_outcome,
    ):
        plan = _build_import_plan(site, file, options, ask_open_choices=not yes)
        _print_plan(site, plan, as_json, None if dry_run else _MAX_DISPLAYED_LINES)
        if dry_run:
            if plan.mass_change and not allow_mass_change:
                print_notice(f"The import would stop, because {plan.mass_change}.")
            print_notice("Nothing was changed.")
            return
        check_mass_change(plan, allow_mass_change)
        if plan.steps and sys.stdin.isatty():
            require_confirmation("Make these changes?", yes)
        apply_plan(site, get_actor(), plan, allow_mass_change=allow_mass_change)
        if sync_outcome:
            sync_outcome.is_incomplete = bool(plan.skipped_findings)
        if plan.steps:
            print_notice("Imported.")


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable garbage collection, which wastes time here: most objects live until the import ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _build_import_plan(
    site: "Site", path: Path, options: "ImportOptions", ask_open_choices: bool
) -> "ImportPlan":
    """Build the plan for the file at `path`. At a terminal, ask each question that `options` leave open.

    The questions that do not stop the import are asked only if `ask_open_choices` is true.
    """
    from edge.formats.import_profile import ChoiceError, Topic
    from edge.formats.spreadsheets import read_file
    from edge.operations.member_import import MemberListError, build_plan

    content, is_interactive = read_file(path), sys.stdin.isatty()
    asked_topics = set[Topic]()
    while True:
        try:
            plan = build_plan(site, str(path), content, options)
            findings = (
                [*plan.skipped_findings, *plan.open_choices] if is_interactive and ask_open_choices else []
            )
            if not (questions := [finding.question for finding in findings if finding.question]):
                return plan
        except ChoiceError as error:
            if not is_interactive:
                raise
            questions = [error.question]
        except MemberListError as error:
            questions = [finding.question for finding in error.findings if finding.question]
            if not is_interactive or asked_topics.issuperset(question.topic for question in questions):
                for finding in error.findings if error.findings[1:] else ():
                    print_notice(finding)
                raise
        answers = {question.topic: prompt_answer(site, question) for question in questions}
        ask_open_choices &= not asked_topics.issuperset(
            answers
        )  # An answer that does not help is not repeated.
        asked_topics.update(answers)
        options = replace(options, answers={**options.answers, **answers})
        gc.collect()


def _print_plan(site: "Site", plan: "ImportPlan", as_json: bool, max_lines: int | None) -> None:
    from edge.operations.rule_names import get_rule_names

    used_columns = (f"{column.heading} as {column.field}" for column in plan.columns if column.field)
    print_notice(f"Columns used: {', '.join(used_columns)}")
    if unused_headings := [column.heading for column in plan.columns if column.heading and not column.field]:
        print_notice(f"Columns not used: {', '.join(unused_headings)}")
    zone, counts, group_names = site.zone, Counter[str | None](), get_rule_names(site, "group")
    for step in plan.steps:
        counts[step.action] += 1
        if as_json:
            step_fields = {
                "action": step.action,
                "line": step.line_number,
                "member": step.member_id,
                "name": step.name,
            }
            print_json(step_fields | {"changes": step.describe_changes(zone, group_names)})
        elif max_lines is None or counts[step.action] <= max_lines:
            label = f"{step.name} ({step.member_id})" if step.member_id else step.name
            changes_text = "; ".join(step.describe_changes(zone, group_names))
            print_result(f"{step.action:<8} {label}: {changes_text or 'listed again'}")
    for text in plan.notes[:max_lines]:
        print_notice(f"{text}.")
    if max_lines and max(len(plan.notes), *counts.values(), 0) > max_lines:
        print_notice(f"Only the first {max_lines} of each kind are shown: --dry-run shows all.")
    for finding in plan.skipped_findings:
        print_notice(f"Skipped {finding}")
    for finding in plan.open_choices:
        print_notice(f"Not chosen yet, {finding}")
    if plan.unlisted_count:
        print_notice(f"{plan.unlisted_count:,} imported people are not in this list: --sync suspends them.")
    if no_door_count := sum(step.action == "add" and not step.access.has_door for step in plan.steps):
        print_notice(f"{no_door_count:,} of the new people are in no group, so no door opens for them.")
    if site.config.door.method == "hand" and any(
        step.new_cards and not step.access.method for step in plan.steps
    ):
        print_notice('A card alone does not open this door. To allow that, set door.method to "any".')
    totals = ", ".join(f"{counts[action]:,} to {action}" for action in ("add", "change", "suspend", "resume"))
    (print_notice if as_json else print_result)(f"{totals}, {plan.unchanged_count:,} unchanged.")
