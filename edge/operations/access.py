"""Reading, changing and checking a person's access rights: groups, validity period and method."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from edge.domain.datetime_parser import DateTimeParser
from edge.domain.door_conditions import DoorConditions
from edge.domain.durations import parse_duration
from edge.domain.people import Person
from edge.domain.policy import NO_DOOR, Access, PolicyDecision, get_effective_method, has_sufficient_factors
from edge.domain.validity_period import check_date_order, complete_pass, extend_access, parse_validity_dates
from edge.errors import InputError
from edge.operations.rule_names import resolve_rule_name
from edge.site import Site
from edge.store.roster.rules import GROUP, parse_access, to_document


def get_access(person: Person) -> Access:
    return parse_access(person.access)


def require_precondition(site: Site, check: Callable[[], object]) -> AbstractContextManager[None]:
    """Return a context manager that calls `check` on entry and inside each roster transaction of the block.

    `check` raises to reject the change.
    """
    return site.roster.precondition(check)


def parse_access_dates(
    site: Site, starts: str | None, expires: str | None
) -> dict[str, date | datetime | None]:
    """Parse the input texts `starts` and `expires` into `access_fields` for `update_access`."""
    return parse_validity_dates(DateTimeParser(site.clock.now(), site.zone, "forward"), starts, expires)


def merge_access_fields(
    site: Site, access: Access, person_name: str, access_fields: dict[str, Any]
) -> Access:
    """Return `access` with `access_fields` applied. Raise `InputError` if the result is inconsistent.

    `groups` and `everywhere` are mutually exclusive, so setting either field clears the other. If `groups` is
    empty and `everywhere` is not given, `everywhere` takes the site's default for a new person. `person_name`
    is used only in error messages.
    """
    if access_fields.get("everywhere") and access_fields.get("groups"):
        raise InputError("give groups or every door, not both")
    if "groups" in access_fields:
        groups = tuple(sorted({resolve_rule_name(site, GROUP, name) for name in access_fields["groups"]}))
        access_fields = (
            {"everywhere": site.roster.is_default_access_unrestricted()} | access_fields | {"groups": groups}
        )
    elif access_fields.get("everywhere"):
        access_fields = access_fields | {"groups": ()}
    access, zone = replace(access, **access_fields), site.zone
    if access.visitor:
        access = complete_pass(access, person_name, site.clock.now(), zone)
    check_date_order(access, person_name, zone)
    return access


def build_initial_access(site: Site, name: str, access_fields: dict[str, Any]) -> Access:
    return merge_access_fields(
        site, Access(everywhere=site.roster.is_default_access_unrestricted()), name, access_fields
    )


def update_access(site: Site, actor: str, person_ids: list[str], **access_fields: Any) -> None:
    """Set `access_fields` on the `Access` of each of `person_ids`. Other fields are unchanged."""
    with site.roster.change(actor, person_ids=person_ids, nonblocking=True) as change:
        for person in map(site.roster.get_person, person_ids):
            change.set_access(
                person.id,
                to_document(merge_access_fields(site, get_access(person), person.name, access_fields)),
                access_fields,
            )


def renew_access(site: Site, actor: str, person_ids: list[str], duration_text: str) -> None:
    """Extend each person's expiry by `duration_text`, such as "+1y". Skip visitors and unlimited access."""
    duration, now, zone = parse_duration(duration_text), site.clock.now(), site.zone
    transform_access(site, actor, person_ids, lambda access: extend_access(access, duration, now, zone))


def transform_access(
    site: Site, actor: str, person_ids: list[str], transform: Callable[[Access], Access]
) -> None:
    """In one transaction, replace the access of each of `person_ids` that `transform` changes."""
    with site.roster.change(actor, person_ids=person_ids, nonblocking=True) as change:
        for person in map(site.roster.get_person, dict.fromkeys(person_ids)):
            if (new_access := transform(old_access := get_access(person))) != old_access:
                change.set_access(person.id, to_document(new_access))


def is_hand_required(site: Site, access: Access) -> bool:
    """Return whether the effective method of `access` at the local door is `hand`.

    With that method, a PIN or a card alone is insufficient.
    """
    return get_effective_method(access, site.config.door) == "hand"


def find_missing_factor(
    site: Site, person: Person, conditions: DoorConditions | None = None
) -> PolicyDecision | None:
    """Return the denial if `person` cannot present the factors that a door requires, or else None.

    `conditions` describes the door, and defaults to the local door's settings.
    """
    conditions = conditions or DoorConditions.from_config(site.config)
    access, door = get_access(person), site.config.door.model_copy(update={"method": conditions.method})
    if has_sufficient_factors(person.factors.intersection(conditions.readable_factors), access, door):
        return None
    if has_sufficient_factors(person.factors, access, door):
        return PolicyDecision(
            "no_keypad", "they need a PIN or a card, and this door has no keypad: set box.keypad"
        )
    method = get_effective_method(access, door)
    if method != "code" and not person.hands:
        alternative_hint = "" if method == "any" else " (card and PIN together would do too)"
        return PolicyDecision(
            "no_hand_enrolled", f"they need a hand, and have none enrolled{alternative_hint}"
        )
    return PolicyDecision(
        "no_code_set", "they need a PIN or a card: use `handgate code set` or `handgate card add`"
    )


def list_access_warnings(site: Site, person: Person) -> list[str]:
    """Return a message for each reason why `person` would be denied, to show after an add or a change."""
    access, denial = get_access(person), find_missing_factor(site, person)
    warnings = [denial.why] if denial else []
    if not access.has_door:
        warnings.append(f"{NO_DOOR.why}: use `handgate access {person.member or person.id} --group GROUP`")
    expiry = access.get_validity_period(site.zone)[1] if access.expires else None
    if expiry and expiry <= site.clock.now():
        warnings.append("their access has ended")
    return warnings + ["they are suspended"] * person.suspended
