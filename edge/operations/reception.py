"""Permission checks for the reception role.

Reception may revoke any right, but may grant only the rights that a manager has delegated to reception.
Adding a credential or renewing access lets the requester use the person's rights, so both operations are
checked in the same way as adding a group. The `check_*` functions raise `NotPermittedError`.
"""

from collections.abc import Iterable

from edge.domain.people import Person
from edge.domain.policy import Access
from edge.errors import NotPermittedError
from edge.operations.access import get_access
from edge.operations.directory import get_people
from edge.operations.rule_names import get_rule_names
from edge.operations.rules import get_rules
from edge.site import Site
from edge.store.roster.rules import GROUP

MAX_HOLD_MINUTES = 60


def list_grantable_groups(site: Site) -> list[str]:
    """Return the keys of the groups that reception may grant."""
    return [name for name, group in get_rules(site).groups.items() if group.reception]


def find_restricted_right(site: Site, access_rights: Iterable[Access]) -> str | None:
    """Return a description of the first right in `access_rights` that only a manager may grant, or None."""
    grantable_groups = set(list_grantable_groups(site))
    everywhere_is_default = site.roster.is_default_access_unrestricted()
    for access in access_rights:
        if access.everywhere and not everywhere_is_default:
            return "access to every door"
        if restricted_groups := sorted(set(access.groups) - grantable_groups):
            return f"the group {get_rule_names(site, GROUP).get_name(restricted_groups[0])}"
    return None


def require_grantable(site: Site, access_rights: Iterable[Access]) -> None:
    if right := find_restricted_right(site, access_rights):
        raise NotPermittedError(f"only a manager can give, extend or change {right}")


def check_recipients(site: Site, person_ids: list[str]) -> None:
    require_grantable(site, map(get_access, get_people(site, person_ids)))


def check_access_change(site: Site, before: Access, after: Access) -> None:
    require_grantable(site, [before, after])
    if before.method == "code+hand" != after.method:
        raise NotPermittedError("only a manager can stop asking them for two things")


def check_member_id(before: str | None, after: str | None) -> None:
    """Raise `NotPermittedError` if the member id `after` differs from `before`.

    The next import would give the rights listed for a member id to whichever person has that id.
    """
    if after != before:
        raise NotPermittedError("only a manager can give a member id")


def check_rename(site: Site, person: Person) -> None:
    """Raise `NotPermittedError` if reception may not rename `person`.

    Only a manager may rename a person who has a manager-only right, or an imported person without a member
    id. Imports identify such a person by name.
    """
    require_grantable(site, [get_access(person)])
    if person.imported and not person.member:
        raise NotPermittedError("only a manager can rename someone whom the member list knows by their name")


def check_hold(minutes: int | None) -> None:
    if not minutes or minutes > MAX_HOLD_MINUTES:
        raise NotPermittedError(f"only a manager can hold the door open for over {MAX_HOLD_MINUTES} minutes")
