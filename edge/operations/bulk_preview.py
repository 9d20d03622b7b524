"""What a `BulkPlan` would do, in words for the console and the command line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from edge.domain.access_comparison import compare_access
from edge.domain.policy import Access
from edge.domain.text import format_doors, format_person_count
from edge.operations.bulk_changes import BulkPlan, SkipReason
from edge.operations.identification import build_labels, format_date, format_names
from edge.operations.rules import get_rules, get_site_rules
from edge.site import Site


class PreviewSection(NamedTuple):
    severity: Literal["plain", "warn"]
    heading: str
    lines: Sequence[str] = ()


def describe_renewal(site: Site, plan: BulkPlan) -> list[PreviewSection]:
    zone, now = site.zone, site.clock.now()

    def describe_ends(person_id: str) -> str:
        person, new_end = plan.selection[person_id], plan.new_access[person_id].expires
        assert person.access.expires and person.end and new_end
        if isinstance(new_end, datetime) and person.end <= now:
            # The time of day is the current one. Displaying it would void a confirmation within a minute.
            new_end = new_end.astimezone(zone).date()
        return f"{format_date(person.access.expires, zone)} → {format_date(new_end, zone)}"

    ended_people = {
        id: person for id in plan.new_access if (person := plan.selection[id]).end and person.end <= now
    }
    regaining_ids = [
        id for id, person in ended_people.items() if person.access.has_door and not person.suspended
    ]
    return [
        _list_examples(site, plan, "will be renewed", describe_ends),
        *_name_people(site, regaining_ids, "whose access has ended will regain it"),
        *_name_people(
            site, plan.short_access_ids, f"will be renewed although {SkipReason.SHORT_ACCESS.value}"
        ),
        *describe_skipped(site, plan),
        *_describe_imported(plan),
    ]


def describe_move(site: Site, plan: BulkPlan) -> list[PreviewSection]:
    names = get_rules(site).group_names

    def describe_groups(person_id: str) -> str:
        old_access, new_access = plan.selection[person_id].access, plan.new_access[person_id]
        return f"{old_access.format_doors(names)} → {new_access.format_doors(names)}"

    return [
        _list_examples(site, plan, "will change groups", describe_groups),
        *_describe_access_changes(site, plan),
        *describe_skipped(site, plan),
        *_describe_imported(plan),
    ]


def describe_skipped(site: Site, plan: BulkPlan) -> Iterator[PreviewSection]:
    for reason, person_ids in plan.skipped_ids.items():
        yield from _name_people(site, person_ids, f"will be skipped, because {reason.value}")


def _list_examples(
    site: Site, plan: BulkPlan, predicate: str, describe: Callable[[str], str]
) -> PreviewSection:
    if not plan.new_access:
        return PreviewSection("plain", f"Nobody {predicate}.")
    lines = [f"{label}: {describe(id)}" for id, label in build_labels(site, list(plan.new_access)).items()]
    if remaining_count := len(plan.new_access) - len(lines):
        lines.append(f"and {remaining_count:,} more")
    return PreviewSection("plain", f"{format_person_count(len(plan.new_access))} {predicate}:", lines)


def _name_people(site: Site, person_ids: list[str], predicate: str) -> Iterator[PreviewSection]:
    if person_ids:
        heading = f"{format_person_count(len(person_ids))} {predicate}:"
        yield PreviewSection("warn", heading, [format_names(site, person_ids)])


def _describe_imported(plan: BulkPlan) -> Iterator[PreviewSection]:
    if imported_count := sum(plan.selection[id].imported for id in plan.new_access):
        yield PreviewSection(
            "plain",
            f"{format_person_count(imported_count)} came from the member list. "
            "Change it too, or its next import may undo this.",
        )


def _describe_access_changes(site: Site, plan: BulkPlan) -> Iterator[PreviewSection]:
    """Yield who gains or loses which doors and times. Suspended people and ended access are left out."""
    now, ids_by_transition, get_membership = site.clock.now(), defaultdict(list), cache(Access)
    for person_id, new_access in plan.new_access.items():
        person = plan.selection[person_id]
        if not (person.suspended or (person.end and person.end <= now)):
            transition = get_membership(person.access.groups), get_membership(new_access.groups)
            ids_by_transition[transition].append(person_id)
    rules, doors = get_site_rules(site)
    changes = compare_access(rules, rules, ids_by_transition, list(doors), now.astimezone(site.zone))
    for change, transitions in sorted(changes.items()):
        person_ids = [id for transition in transitions for id in ids_by_transition[transition]]
        verb, doors_text = "gain" if change.is_gain else "lose", format_doors(change.doors)
        yield from _name_people(site, person_ids, f"will {verb} access to {doors_text} {change.times}")
    if plan.new_access and not changes:
        yield PreviewSection("plain", "Nobody gains or loses access now.")
