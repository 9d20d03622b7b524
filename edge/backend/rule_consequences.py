"""The sentences that a manager confirms before a change to the rules."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from edge.backend.request_context import RequestContext
from edge.domain.access_comparison import AccessChange
from edge.domain.open_hours import OpenHours
from edge.domain.policy import Access
from edge.domain.rule_comparison import LockEffect, SiteRules, compare_rules
from edge.domain.rule_edit import RuleEdit
from edge.domain.text import format_doors, format_person_count, format_sample
from edge.operations import identification, rules
from edge.transport.console.protocol import Consequence

MAX_LISTED_NAMES = 3
_MAX_ACCESS_SENTENCES = 4  # For gains, and again for losses.
_LOCK_SENTENCES = {
    LockEffect.UNLOCKS_NOW: "{doors} will be unlocked now, and anyone can walk in.",
    LockEffect.MAY_UNLOCK_NOW: "{doors} may unlock now, or with the next entry. Then anyone can walk in.",
    LockEffect.LOCKS_NOW: "{doors} will lock now, if unlocked for opening hours.",
    LockEffect.MAY_LOCK_NOW: "{doors} may lock now, until someone comes in.",
    LockEffect.UNLOCKS: "{doors} will stand unlocked {times}, once someone has come in.",
    LockEffect.UNLOCKS_UNATTENDED: "{doors} will stand unlocked {times}, even if nobody has come in.",
    LockEffect.REQUIRES_ENTRY: "{doors} will stay locked {times} until someone has come in.",
    LockEffect.LOCKS: "{doors} will no longer stand unlocked {times}.",
}
_UNLOCK_EFFECTS = (
    *(LockEffect.UNLOCKS_NOW, LockEffect.MAY_UNLOCK_NOW),
    *(LockEffect.UNLOCKS, LockEffect.UNLOCKS_UNATTENDED),
)


def confirm_edit(context: RequestContext, edit: RuleEdit) -> None:
    _confirm_change(context, rules.get_site_rules(context.site), rules.get_site_rules(context.site, edit))


def confirm_open_hours(context: RequestContext, hours: OpenHours | None) -> None:
    old, door = rules.get_site_rules(context.site), context.site.config.door.name
    _confirm_change(
        context, old, old._replace(doors={**old.doors, door: old.doors[door]._replace(hours=hours)})
    )


def _confirm_change(context: RequestContext, old: SiteRules, new: SiteRules) -> None:
    """Return only if replacing `old` with `new` has no consequences, or the operator has confirmed them."""
    site = context.site
    member_ids = {}
    if old.rules != new.rules:
        member_ids = context.state.person_index.partition_by_membership(site, is_current_only=True)
    comparison = compare_rules(old, new, member_ids, site.clock.now().astimezone(site.zone))
    consequences = [
        Consequence(
            text=_LOCK_SENTENCES[change.effect].format(
                doors="D" + format_doors(doors)[1:], times=change.times
            ),
            severity="bad" if change.effect in _UNLOCK_EFFECTS else "warn",
        )
        for change, doors in comparison.lock_changes.items()
    ]
    if _may_change_open_hours(old, new) and (doors := rules.list_unreported_doors(site)):
        text = f"The opening hours of {format_doors(doors)} have never been reported, and may change too."
        consequences.append(Consequence(text=text, severity="warn"))
    for is_gain in (False, True):
        changes = {key: value for key, value in comparison.access_changes.items() if key.is_gain == is_gain}
        consequences += _describe_access_changes(context, changes, member_ids, "gain" if is_gain else "lose")
    for key in comparison.delegated_groups:
        text = (
            f"Reception will be able to give the group {new.rules.group_names.get_name(key)} to anyone, to "
            "renew its members, and to give them hands, cards and PINs."
        )
        consequences.append(Consequence(text=text, severity="warn"))
    if default_access := comparison.new_default_access:
        text = (
            "With no groups left, a new person will get every door at any time."
            if default_access.everywhere
            else "From now on a new person has no door until they are put in a group."
        )
        consequences.append(Consequence(text=text, severity="warn"))
    context.require_confirmation(consequences)


def _may_change_open_hours(old: SiteRules, new: SiteRules) -> bool:
    return old.rules.holidays != new.rules.holidays or not (
        old.rules.schedules.items() <= new.rules.schedules.items()
    )


def _describe_access_changes(
    context: RequestContext,
    changes: Mapping[AccessChange, Sequence[Access]],
    member_ids: Mapping[Access, Sequence[str]],
    verb: str,
) -> Iterator[Consequence]:
    """Yield a sentence for each of the `changes` that affect the most people, and one for all others."""

    def count_members(memberships: Sequence[Access]) -> int:
        return sum(len(member_ids[access]) for access in memberships)

    rows = [
        (memberships, f"access to {format_doors(change.doors)} {change.times}")
        for change, memberships in sorted(
            changes.items(), key=lambda item: (-count_members(item[1]), item[0])
        )
    ]
    if other_rows := rows[_MAX_ACCESS_SENTENCES:]:
        other_memberships = list(dict.fromkeys(chain.from_iterable(row[0] for row in other_rows)))
        rows[_MAX_ACCESS_SENTENCES:] = [(other_memberships, "access at other doors or times")]
    for memberships, access_text in rows:
        count = count_members(memberships)
        ids = islice(chain.from_iterable(member_ids[access] for access in memberships), MAX_LISTED_NAMES)
        names = list(identification.build_labels(context.site, list(ids)).values())
        people_text = f"{format_person_count(count)} will {verb} {access_text}."
        yield Consequence(text=f"{people_text} Who: {format_sample(names, count)}.", severity="warn")
