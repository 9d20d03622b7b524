"""Labels that distinguish people with the same name, and cards with the same last digits."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from typing import NamedTuple

from edge.domain import events, fields
from edge.domain.cards import format_card_number
from edge.domain.people import Person, get_legacy_credential_id
from edge.domain.policy import format_limit
from edge.domain.text import escape_control_characters, format_sample
from edge.domain.versions import ZERO_VERSION
from edge.errors import SiteDataError
from edge.operations.directory import find_people_by_name, get_people
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.store.roster import record_store

MAX_LISTED_PEOPLE = 5
_MIN_PREFIX_LENGTH = 6
_VISIBLE_CARD_DIGITS = 2  # The full card number is secret, because a copy of the card would open the door.


class CardLabel(NamedTuple):
    title: str  # Unique among one person's cards.
    added_at: datetime | None


def format_date(limit: date | datetime, zone: tzinfo) -> str:
    """Format `limit` like "3 Jan 2030", with the time of day in `zone` if it has one."""
    if isinstance(limit, datetime):
        local_time = limit.astimezone(zone)
        return f"{format_date(local_time.date(), zone)}, {local_time:%H:%M}"
    return f"{limit.day} {limit:%b %Y}"


def _format_reference(id: str, other_ids: Iterable[str]) -> str:
    """Format a prefix of `id` that none of `other_ids` has."""
    length = _MIN_PREFIX_LENGTH
    for other_id in other_ids:
        while other_id != id and other_id[:length] == id[:length]:
            length += 1
    return f"ref. {id[:length]}"


def get_added_times(site: Site, person_ids: list[str]) -> dict[str, datetime]:
    """Return when each of `person_ids` was added, if this door's log has that event with a trusted time."""
    with suppress(SiteDataError):  # A revocation, and its preview, must work without the log.
        first_events = site.audit.get_first_events(person_ids, events.ADDED)
        return {str(event.person): event.instant for event in first_events if event.clock_trusted}
    return {}


def build_person_tag(site: Site, person: Person) -> str:
    """Return a text that only `person` has: the member id, or else a prefix of the person id.

    For a namesake, the prefix follows the day on which the person was added.
    """
    if person.member:
        return person.member
    reference = _format_reference(person.id, site.roster.list_adjacent_ids(person.id))
    if site.roster.has_namesake(person) and (added_at := get_added_times(site, [person.id]).get(person.id)):
        zone = site.zone
        return f"added {format_date(added_at.astimezone(zone).date(), zone)}, {reference}"
    return reference


def build_labels(site: Site, person_ids: list[str]) -> dict[str, str]:
    """Return the name and tag of the first `MAX_LISTED_PEOPLE` of `person_ids`. Erased people are omitted."""
    return {
        person.id: escape_control_characters(f"{person.name} ({build_person_tag(site, person)})")
        for person in get_people(site, person_ids[:MAX_LISTED_PEOPLE])
    }


def format_names(site: Site, person_ids: list[str]) -> str:
    """Return the labels of the first `person_ids`, and the number of the others."""
    labels = build_labels(site, person_ids)
    names = [labels.get(id, "someone who is erased") for id in person_ids[:MAX_LISTED_PEOPLE]]
    return format_sample(names, len(person_ids))


def describe_namesakes(site: Site, name: str) -> str | None:
    """Return a warning to display before adding a person called `name`, or None if nobody has that name."""
    if person_ids := [person.id for person in find_people_by_name(site, name)]:
        return f"Someone else has this name too: {format_names(site, person_ids)}. This adds another person."
    return None


def build_card_labels(site: Site, person: Person) -> dict[str, CardLabel]:
    """Return the label of each card of `person`, by card id."""
    endings = {card.id: format_card_number(card.number)[-_VISIBLE_CARD_DIGITS:] for card in person.cards}
    ending_counts, added_times = Counter(endings.values()), get_card_added_times(site, person)
    labels = {}
    for card_id, ending in endings.items():
        suffix = f" ({_format_reference(card_id, endings)})" if ending_counts[ending] > 1 else ""
        labels[card_id] = CardLabel(f"Card ending in {ending}{suffix}", added_times.get(card_id))
    return labels


def format_card_dates(site: Site, person: Person, is_iso: bool = False) -> dict[str, str]:
    """Return the local time at which each card of `person` was added, by card id, where that is known."""
    zone = site.zone
    return {
        card_id: time.astimezone(zone).isoformat(timespec="seconds") if is_iso else format_limit(time, zone)
        for card_id, time in get_card_added_times(site, person).items()
    }


def get_card_added_times(site: Site, person: Person) -> dict[str, datetime]:
    """Return when each card of `person` was added, by card id, where that is known.

    A follower's, pruned or corrupt log lacks the event. The version counter of the card's field then supplies
    the time, unless the card is from an earlier format or a wrong clock has set the counter ahead.
    """
    if not person.cards:
        return {}
    record, now, added_times = record_store.load_record(site.roster.db, person.id), site.clock.now(), {}
    for card in person.cards:
        change = record.get(f"{fields.CARD}/{card.id}")
        if change and change.version > ZERO_VERSION and change.version.counter / 1e6 <= now.timestamp():
            added_times[card.id] = datetime.fromtimestamp(change.version.counter / 1e6, UTC)
    with suppress(SiteDataError):
        for event in site.audit.iter_events(EventFilter([events.CREDENTIAL_ADDED_TYPES["card"]], person.id)):
            if event.clock_trusted:
                card_id = event.details.get("card") or get_legacy_credential_id(person.id, "card")
                added_times[card_id] = event.instant
    return added_times
