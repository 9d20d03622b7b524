"""The commands `people renew` and `people move`, which change many people in one transaction."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import YesOption, get_actor, open_site, require_confirmation
from edge.cli.output import JsonOption, print_notice
from edge.cli.person_selection import (
    ExpiringOption,
    GroupFilterOption,
    NamesArgument,
    print_people,
    resolve_people,
)

if TYPE_CHECKING:
    from edge.operations.bulk_changes import Selection
    from edge.operations.bulk_preview import PreviewSection
    from edge.site import Site


@contextmanager
def _select_people(site: "Site", person_ids: list[str]) -> Iterator["Selection"]:
    """Yield the attributes of `person_ids`. The block's transaction fails if any of them changes first."""
    from edge.operations import directory, versions

    checksums, zone = versions.get_person_checksums(site, person_ids), site.zone
    with versions.require_people_unchanged(site, checksums, versions.get_person_checksums):
        yield {
            person.id: directory.get_attributes(person, zone)
            for person in directory.get_people(site, person_ids)
        }


def _print_preview(sections: "Iterable[PreviewSection]") -> None:
    for section in sections:
        print_notice(section.heading)
        for line in section.lines:
            print_notice(f"  {line}")


def renew_people(
    context: typer.Context,
    length: Annotated[str, typer.Argument(help="The duration to add, such as +1y, +3mo or +2h.")],
    names: NamesArgument = None,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
    include_short: Annotated[
        bool,
        typer.Option(
            "--include-short", help="Also those who may be visitors: no member id, and about a week or less."
        ),
    ] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Extend people's access from its current expiry, or from today if it has expired. Visitors are skipped.

    Example: handgate people renew +1y --expiring "this month"
    """
    from edge.errors import InputError
    from edge.operations import bulk_changes, bulk_preview, directory

    if names and names[-1].startswith("+") and not length.startswith("+"):  # The duration may be given last.
        length, names = names[-1], [length, *names[:-1]]
    with open_site(context) as site:
        person_ids = [person.id for person in resolve_people(site, names, groups, expiring)]
        with _select_people(site, person_ids) as selection:
            if all(person.access.visitor for person in selection.values()):
                raise InputError(
                    "a visitor's pass cannot be renewed: `handgate access NAME --expires` changes its end"
                )
            plan = bulk_changes.plan_renewal(
                site, selection, length, include_short=include_short or bool(names)
            )
            _print_preview(bulk_preview.describe_renewal(site, plan))
            if bulk_changes.SkipReason.SHORT_ACCESS in plan.skipped_ids:
                print_notice("To renew those who may be visitors, name them or add --include-short.")
            require_confirmation(
                "Renew them?", bool(yes or names or not plan.new_access or not sys.stdin.isatty())
            )
            bulk_changes.apply_plan(site, get_actor(), plan)
        print_people(site, directory.get_people_in_order(site, person_ids), as_json)


def move_people(
    context: typer.Context,
    names: NamesArgument = None,
    from_group: Annotated[str | None, typer.Option("--from", help="The group that they leave.")] = None,
    to_group: Annotated[str | None, typer.Option("--to", help="The group that they join.")] = None,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Take people out of a group, add them to one, or both, after a preview. Their other groups remain.

    Example: handgate people move --group trial --from trial --to members
    """
    from edge.operations import bulk_changes, bulk_preview, directory, versions

    if not (from_group or to_group):
        raise typer.BadParameter("give --from, --to or both")
    with open_site(context) as site:
        person_ids = [person.id for person in resolve_people(site, names, groups, expiring)]
        with _select_people(site, person_ids) as selection, versions.require_rules_unchanged(site):
            plan = bulk_changes.plan_move(site, selection, from_group, to_group)
            _print_preview(bulk_preview.describe_move(site, plan))
            require_confirmation("Change their groups?", yes or not plan.new_access)
            bulk_changes.apply_plan(site, get_actor(), plan)
        print_people(site, directory.get_people_in_order(site, person_ids), as_json)
