"""Conversion between the keys of rules and the names that operators use. See `edge.domain.rule_names`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from edge.domain.names import clean_name, to_name_key
from edge.domain.people import Person
from edge.domain.rule_names import RuleNames
from edge.domain.search import find_fuzzy_matches
from edge.errors import ConflictError, NotFoundError, SiteDataError
from edge.site import Site
from edge.store.roster.rules import GROUP, read_rule_names


def get_rule_names(site: Site, kind: str) -> RuleNames:
    """Return the names to display for the rules of `kind`. If the roster is corrupt, those are the keys."""
    with suppress(SiteDataError, ValueError, KeyError):
        return read_rule_names(site.roster, kind)
    return RuleNames()


def apply_group_names(site: Site, people: Iterable[Person]) -> list[Person]:
    """Return `people` for display, with the current names of their groups in place of the keys."""
    names = get_rule_names(site, GROUP)
    return [
        replace(person, access=person.access | {"groups": sorted(map(names.get_name, keys))})
        if any(map(names.later_names.get, keys := person.access.get("groups", ())))
        else person
        for person in people
    ]


def resolve_rule_name(site: Site, kind: str, name: str) -> str:
    """Return the key of the rule of `kind` that has or once had `name`, or raise `NotFoundError`."""
    names = read_rule_names(site.roster, kind)
    if key := names.find_key(name):
        return key
    raise build_unknown_name_error(kind, name, names.get_current_names().values())


def resolve_edited_name(site: Site, kind: str, name: str) -> str:
    """Return the key under which to write the rule `name`, which need not exist.

    Raise `ConflictError` for a former name, with which the operator could mean either a new rule or the old.
    """
    names = read_rule_names(site.roster, kind)
    if not (key := names.find_key(name)):
        return clean_name(name)
    if to_name_key(current_name := names.get_name(key)) != to_name_key(name):
        raise ConflictError(
            f"{name} is a former name of the {kind} {current_name}, and lists and scripts may still use "
            "it: choose another name"
        )
    return key


def require_unused_name(site: Site, kind: str, name: str) -> None:
    names = read_rule_names(site.roster, kind)
    if (key := resolve_edited_name(site, kind, name)) in names.later_names:
        raise ConflictError(
            f"there is already a {kind} called {names.get_name(key)}: change that, or use another name"
        )


def build_unknown_name_error(kind: str, name: str, existing_names: Iterable[str]) -> NotFoundError:
    names = {existing_name: existing_name for existing_name in existing_names}
    if suggestions := find_fuzzy_matches(name, names, 1):
        return NotFoundError(f"there is no {kind} called {name}: did you mean {suggestions[0]}?")
    name_list = ", ".join(sorted(names)[:20]) or "none"
    return NotFoundError(f"there is no {kind} called {name} (this site has {name_list})")
