"""Adding, changing and erasing people."""

import re
from base64 import b64encode
from typing import Any

from edge.domain.people import Person
from edge.errors import ConflictError, InputError, SiteDataError
from edge.formats.events import to_event_record
from edge.operations.access import build_initial_access
from edge.operations.erased_members import compute_erasure_hashes
from edge.operations.rule_names import apply_group_names
from edge.operations.site_events import create_event_reader, describe_missing_events
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.store.roster.roster import PostCommitError
from edge.store.roster.rules import to_document
from edge.store.roster.transaction import RosterTransaction


def get_person(site: Site, person_id: str) -> Person:
    with site.roster.effective_snapshot(person_id):
        return site.roster.get_person(person_id)


def add_person(
    site: Site,
    actor: str,
    name: str,
    member_id: str | None = None,
    *,
    person_id: str | None = None,
    **access_fields: Any,
) -> Person:
    """Add and return the person `name`, with the optional external id `member_id` and no credentials.

    `access_fields` are fields of `Access`. Raise `ConflictError` if `person_id`, which is random by default,
    has ever been used.
    """
    with site.roster.change(actor, person_ids=[]) as change:
        if person_id and change.records.get_record(person_id):
            raise ConflictError(
                "this form has already added someone, who may since have been erased: open a new form"
            )
        person_id = insert_person(site, change, name, member_id, access_fields, person_id)
    return site.roster.get_person(person_id)


def insert_person(
    site: Site,
    change: RosterTransaction,
    name: str,
    member_id: str | None,
    access_fields: dict[str, Any],
    person_id: str | None = None,
) -> str:
    access = to_document(build_initial_access(site, name, access_fields))
    return change.add_person(name, member_id=member_id, access=access, person_id=person_id)


def serialise_person(person: Person) -> dict[str, object]:
    hands = [
        {key: value for key, value in hand._asdict().items() if key != "person"}
        | {"has_veins": hand.has_veins}
        for hand in person.hands
    ]
    cards = {
        key: [card._asdict() for card in getattr(person, key)]
        for key in ("cards", "lost_cards", "unlisted_cards")
    }
    credential_fields = {
        "card": person.card,
        "has_code": person.has_code,
        "has_duress_code": person.has_duress_code,
    }
    codes = [code._asdict() for code in person.codes]
    return vars(person) | credential_fields | cards | {"hands": hands, "codes": codes}


def rename_person(site: Site, actor: str, person_id: str, name: str) -> None:
    with site.roster.change(actor, person_ids=[person_id]) as change:
        change.rename_person(person_id, name)


def set_member_id(site: Site, actor: str, person_id: str, member_id: str | None) -> None:
    with site.roster.change(actor, person_ids=[person_id]) as change:
        change.set_member_id(person_id, member_id)


def set_suspended(site: Site, actor: str, person_ids: list[str], suspended: bool) -> None:
    with site.roster.change(actor, person_ids=person_ids, nonblocking=True) as change:
        for person_id in person_ids:
            change.set_suspended(person_id, suspended)


def record_list_export(site: Site, actor: str, person_count: int) -> None:
    """Log an export of the list of people. The filter is omitted, because a search text may be a name."""
    site.audit.append("people_exported", actor=actor, detail={"count": person_count})


def erase_people(site: Site, actor: str, person_ids: list[str]) -> None:
    try:
        with site.roster.change(actor, person_ids=person_ids, nonblocking=True) as change:
            identity_hashes = compute_erasure_hashes(site.roster, person_ids)
            for person_id in person_ids:
                change.erase_person(person_id, identity_hashes.get(person_id))
    except PostCommitError as error:
        raise SiteDataError(
            f"the change is made, and they are already refused, but {error.cause}. "
            "The door or the next command will finish it, so there is no need to erase them again"
        ) from error


def erase_lost_person(site: Site, actor: str, person_id: str) -> None:
    """Record the erasure of `person_id`, who is absent from the roster because a restore lost the record."""
    if not re.fullmatch("[0-9a-f]{20}", person_id):
        raise InputError(f"{person_id} is not an id: the `person` column of the auditor's file has them")
    if person := site.roster.find_person(person_id):
        raise InputError(f"that is {person.name}, who is enrolled here: leave out --lost")
    erase_people(site, actor, [person_id])


def export_person(site: Site, actor: str, person_id: str, include_templates: bool) -> dict[str, object]:
    """Return all stored data about `person_id`, including the person's audit events.

    If `include_templates` is true, add the hand templates in Base64. The export is logged first, so the
    result includes the `person_exported` event.
    """
    (person,) = apply_group_names(site, [site.roster.get_person(person_id)])
    document = serialise_person(person)
    if include_templates:
        hands = site.roster.get_person_hands(person_id)
        document["templates"] = {hand.id: b64encode(hand.template).decode() for hand in hands}
    site.audit.append(
        "person_exported", person=person_id, actor=actor, detail={"templates": include_templates}
    )
    events = create_event_reader(site).iter_events(EventFilter(person=person_id))
    return document | {
        "missing": describe_missing_events(site),
        "events": [to_event_record(event, {person_id: person.name}) for event in events],
    }
