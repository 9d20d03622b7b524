"""Queries that list, search for and resolve people."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from edge.domain import search
from edge.domain.datetime_parser import DateTimeParser
from edge.domain.names import to_name_key
from edge.domain.people import Person
from edge.domain.policy import Access
from edge.errors import NotFoundError, SiteDataError
from edge.operations.access import get_access
from edge.operations.rule_names import resolve_rule_name
from edge.site import Site
from edge.store.roster.rules import GROUP


@dataclass(frozen=True)
class PersonFilter:
    """Filter criteria for people. A person must meet every criterion, and the defaults match everyone."""

    groups: Sequence[str] = ()  # Matches a member of any of these groups.
    expiring: str | None = None  # Unparsed period, such as "this month", or "30d" for the next 30 days.
    expired: bool = False
    no_hand: bool = False
    no_door: bool = False
    suspended: bool = False
    no_veins: bool = False  # Matches a person who has at least one hand that was enrolled without veins.
    visitors: bool = False


@dataclass(frozen=True)
class SearchResult:
    people: list[Person]
    is_fuzzy: bool  # There was no exact match, so `people` holds the fuzzy matches.


class PersonAttributes(NamedTuple):
    """The attributes of a person that a `PersonFilter` and a bulk change depend on."""

    access: Access
    end: datetime | None  # Of the validity period.
    has_hand: bool
    has_hand_without_veins: bool
    suspended: bool
    imported: bool
    has_member_id: bool


def get_attributes(person: Person, zone: tzinfo) -> PersonAttributes:
    access = get_access(person)
    return PersonAttributes(
        *(access, access.get_validity_period(zone)[1], bool(person.hands), bool(person.hands_without_veins)),
        *(person.suspended, person.imported, bool(person.member)),
    )


def list_people(site: Site, person_filter: PersonFilter) -> list[Person]:
    """Return the people who match `person_filter`, sorted by name."""
    with site.roster.effective_snapshot():
        people = site.roster.list_people()
    if person_filter == PersonFilter():
        return people
    predicate, zone = build_predicate(site, person_filter), site.zone
    return [person for person in people if predicate(get_attributes(person, zone))]


def build_predicate(site: Site, person_filter: PersonFilter) -> Callable[[PersonAttributes], bool]:
    groups = {resolve_rule_name(site, GROUP, name) for name in person_filter.groups}
    zone = site.zone
    now = site.clock.now()
    period = (
        None
        if person_filter.expiring is None
        else DateTimeParser(now, zone, "forward").parse_until(person_filter.expiring)
    )
    # Times in one zone compare several times faster, and the ends are in UTC.
    bounds = period and (period.start.astimezone(UTC), period.end.astimezone(UTC))

    def matches_filter(attributes: PersonAttributes) -> bool:
        access, end = attributes.access, attributes.end
        return not (
            (groups and groups.isdisjoint(access.groups))
            or (bounds and not (end and bounds[0] < end <= bounds[1]))
            or (person_filter.expired and not (end and end <= now))
            or (person_filter.no_hand and attributes.has_hand)
            or (person_filter.no_veins and not attributes.has_hand_without_veins)
            or (person_filter.no_door and access.has_door)
            or (person_filter.suspended and not attributes.suspended)
            or (person_filter.visitors and not access.visitor)
        )

    return matches_filter


def get_people(site: Site, ids: list[str]) -> list[Person]:
    """Return the people with the given `ids`, sorted by name, with pending changes applied."""
    with site.roster.effective_snapshot_of(ids):
        return site.roster.get_people(ids)


def get_people_in_order(site: Site, ids: list[str]) -> list[Person]:
    """Return the result of `get_people` in the order of `ids`."""
    people = {person.id: person for person in get_people(site, ids)}
    return [people[id] for id in ids if id in people]


def search_people(site: Site, query: str) -> SearchResult:
    """Search names and member ids for each word of `query` as a substring, ignoring accents.

    If nobody matches, return the fuzzy matches.
    """
    labels = site.roster.get_labels()
    exact_ids = search.find_matches(query, labels)
    ids = exact_ids or search.find_fuzzy_matches(query, labels)
    return SearchResult(get_people_in_order(site, ids), not exact_ids)


def resolve_person(site: Site, query: str) -> Person:
    """Return the person whose name, member id or id is `query`.

    Raise `AmbiguousPersonError` if several people match, and `NotFoundError` if none does. A fuzzy match is
    only suggested in the error message.
    """
    if not site.roster.find_people_by_name(query) and (suggestions := search_people(site, query).people[:3]):
        raise NotFoundError(
            f"nobody is called {query}: did you mean {' or '.join(person.label for person in suggestions)}?"
        )
    person_id = site.roster.get_person_by_name(query).id
    with site.roster.effective_snapshot(person_id):
        return site.roster.get_person(person_id)


def get_member_ids(site: Site, person_ids: Collection[str]) -> dict[str, str | None]:
    """Return the member ids of `person_ids`, or {} if the roster is corrupt: the log must stay readable."""
    with suppress(SiteDataError):
        return site.roster.get_member_ids(person_ids)
    return {}


def get_unique_identifier(site: Site, person: Person) -> str:
    """Return the name of `person` if it is unique, or else the member id if unique, or else the person id."""
    candidates = filter(None, (person.name, person.member))
    return next(
        (candidate for candidate in candidates if len(site.roster.find_people_by_name(candidate)) == 1),
        person.id,
    )


def find_people_by_name(site: Site, name: str) -> list[Person]:
    """Return the people whose normalised name equals `name`, excluding matches on an id or member id."""
    return [
        person
        for person in site.roster.find_people_by_name(name)
        if to_name_key(person.name) == to_name_key(name)
    ]


def get_access_state(person: Person, now: datetime, zone: tzinfo) -> str:
    """Return the first reason why `person` is denied at every door, such as "expired", or else "active"."""
    access = get_access(person)
    start, end = access.get_validity_period(zone)
    states = {
        "suspended": person.suspended,
        "expired": end and end <= now,
        "no_door": not access.has_door,
        "not_started": start and start > now,
        "no_credential": not person.factors,
    }
    return next((state for state, is_true in states.items() if is_true), "active")


def summarise_person(person: Person) -> dict[str, object]:
    """Return the JSON-serialisable row for `person` in a list of people."""
    access = person.access
    return {
        "name": person.name,
        "id": person.id,
        "member": person.member,
        "groups": access.get("groups", []),
        "everywhere": get_access(person).everywhere,
        "starts": access.get("starts"),
        "expires": access.get("expires"),
        "visitor": bool(access.get("visitor")),
        "hands": len(person.hands),
        "hands_without_veins": len(person.hands_without_veins),
        "code": bool(person.codes),
        "cards": len(person.cards),
        "suspended": person.suspended,
        "consented": person.consented,
        "last_used": person.last_used,
    }
