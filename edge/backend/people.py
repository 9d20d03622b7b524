"""Routes that list, export and add people."""

import json
from datetime import date, datetime
from http import HTTPStatus
from typing import Annotated, Any, Literal, TextIO

from fastapi import Query
from pydantic import BaseModel, Field

from edge.backend.credentials import assign_pin
from edge.backend.downloads import Download
from edge.backend.models import Notice, PageResponse, RequestModel
from edge.backend.permissions import AnyRole, ManagerOnly, ReceptionOrManager
from edge.backend.request_context import RequestContext
from edge.backend.resources import RULES
from edge.backend.routing import create_router, skip_version_check
from edge.domain.people import ID_LENGTH, Person
from edge.domain.policy import Access
from edge.domain.settings.door import Method
from edge.errors import InputError
from edge.operations import access, credentials, directory, identification, people, reception, rules, versions
from edge.operations.directory import PersonFilter
from edge.operations.rule_names import get_rule_names
from edge.site import Site
from edge.transport.console.protocol import Consequence

router = create_router(RULES)
PAGE_SIZE = 50
MAX_TICKS = 1000  # A tick takes 38 bytes of a form, which is limited to 64 kB.
_EXPORT_BATCH_SIZE = 1000
_STATUS_FILTERS: dict[str, dict[str, Any]] = {
    "": {},
    "expiring": {"expiring": "30d"},
    **{flag: {flag: True} for flag in ("expired", "no_hand", "no_veins", "no_door", "suspended", "visitors")},
}


class PeopleFilter(RequestModel):
    search_text: str = Field("", alias="q", max_length=200)
    group: str = ""
    status: Literal["", "expiring", "expired", "no_hand", "no_veins", "no_door", "suspended", "visitors"] = (
        Field("", alias="show")
    )


class PeopleQuery(PeopleFilter):
    page: int = Field(1, ge=1)


class NewPersonRequest(RequestModel):
    name: str
    member_id: str = Field("", alias="member")
    groups: list[str] = Field(default_factory=list)
    starts: str = ""
    expires: str = ""
    credential: Literal["hand", "card", "pin", "none"] = "none"
    is_visitor: bool = Field(False, alias="visitor")


class NewPersonResponse(Notice):
    id: str


class PersonSummary(BaseModel):
    id: str
    name: str
    member_id: str | None
    status: str  # From `directory.get_access_state`.
    is_suspended: bool
    is_imported: bool
    is_visitor: bool
    groups: list[str]  # Keys.
    group_names: list[str]
    has_all_doors: bool
    method: Method | None  # None if the door's default method applies.
    starts: str | None  # `starts` and `expires` are ISO 8601 dates or times.
    expires: str | None
    hand_count: int
    card_count: int
    has_pin: bool
    last_used_at: str | None


class PeopleResponse(PageResponse):
    people: list[PersonSummary]
    tags: dict[str, str]  # By id, from `identification.build_person_tag`.
    versions: dict[str, str]  # By id.
    max_ticks: int
    total_count: int
    is_fuzzy_match: bool  # Nobody matched exactly, so `people` holds similar names.
    page: int
    has_more: bool
    grantable_groups: list[str]
    is_follower: bool


class AccessOptions(PageResponse):
    """The groups and authentication methods that the operator can choose from when granting access."""

    grantable_groups: list[str]
    has_groups: bool
    door_method: Method
    supported_factors: list[str]


@router.get("/people")
def list_people(context: AnyRole, query: Annotated[PeopleQuery, Query()]) -> PeopleResponse:
    site = context.site
    person_ids, is_fuzzy_match = search_people(context, query)
    page_ids = person_ids[(query.page - 1) * PAGE_SIZE : query.page * PAGE_SIZE]
    page_versions = versions.get_person_versions(site, page_ids)  # First, so that a later change is stale.
    page_people = directory.get_people_in_order(site, page_ids)
    return PeopleResponse(
        people=build_summaries(site, page_people),
        tags={person.id: identification.build_person_tag(site, person) for person in page_people},
        versions=page_versions,
        max_ticks=MAX_TICKS,
        total_count=len(person_ids),
        is_fuzzy_match=is_fuzzy_match,
        page=query.page,
        has_more=len(person_ids) > query.page * PAGE_SIZE,
        grantable_groups=_list_grantable_groups(context),
        is_follower=rules.is_follower(site),
    )


def search_people(context: RequestContext, criteria: PeopleFilter) -> tuple[list[str], bool]:
    """Return the ids of the people who match `criteria`, ordered by name, and whether the match is fuzzy."""
    groups = [criteria.group] if criteria.group else ()
    person_filter = PersonFilter(groups, **_STATUS_FILTERS[criteria.status])
    return context.state.person_index.find_ids(context.site, criteria.search_text.strip(), person_filter)


def build_summaries(site: Site, listed_people: list[Person]) -> list[PersonSummary]:
    now, zone, names = site.clock.now(), site.zone, get_rule_names(site, "group")

    def format_time(value: date | datetime | None) -> str | None:
        local_value = value.astimezone(zone) if isinstance(value, datetime) else value
        return local_value.isoformat() if local_value else None

    def build_summary(person: Person) -> PersonSummary:
        access_rights = access.get_access(person)
        return PersonSummary(
            id=person.id,
            name=person.name,
            member_id=person.member,
            status=directory.get_access_state(person, now, zone),
            is_suspended=person.suspended,
            is_imported=person.imported,
            is_visitor=access_rights.visitor,
            groups=list(access_rights.groups),
            group_names=sorted(map(names.get_name, access_rights.groups)),
            has_all_doors=access_rights.everywhere,
            method=access_rights.method,
            starts=format_time(access_rights.starts),
            expires=format_time(access_rights.expires),
            hand_count=len(person.hands),
            card_count=len(person.cards),
            has_pin=bool(person.codes),
            last_used_at=format_time(datetime.fromisoformat(person.last_used)) if person.last_used else None,
        )

    return list(map(build_summary, listed_people))


def _list_grantable_groups(context: RequestContext) -> list[str]:
    site = context.site
    return list(rules.get_rules(site).groups) if context.is_manager else reception.list_grantable_groups(site)


@router.get("/access-options")
def get_access_options(context: ReceptionOrManager) -> AccessOptions:
    return AccessOptions(
        grantable_groups=_list_grantable_groups(context),
        has_groups=bool(rules.get_rules(context.site).groups),
        door_method=context.site.config.door.method,
        supported_factors=sorted(credentials.get_supported_factors(context.site)),
    )


@router.post("/people", status_code=HTTPStatus.CREATED)
def add_person(context: ReceptionOrManager, body: NewPersonRequest) -> NewPersonResponse:
    """Add a person with the name, member id and access rights in `body`.

    If `body.credential` is "card" or "pin" and the door requires a hand, set the person's method to "code".
    The person's id is derived from the submission, so a repeat adds nobody, even after a restart.
    """
    site = context.site
    person_id = context.request_key[:ID_LENGTH] if context.submission.submission_id else None
    if person_id and (added_people := directory.get_people(site, [person_id])):
        pin_advice = " If you did not see their PIN, give them a new one." * (body.credential == "pin")
        notice = context.set_notice(f"{added_people[0].name} was already added.{pin_advice}")
        return NewPersonResponse(id=person_id, message=notice.message)
    member_id, access_fields = body.member_id.strip() or None, _build_access_fields(site, body)
    requested_access = access.build_initial_access(site, body.name, access_fields)
    if body.is_visitor and not requested_access.has_door:
        raise InputError("choose a group, or no door will open for them")
    _, expires_at = requested_access.get_validity_period(site.zone)
    if expires_at and expires_at <= site.clock.now():
        raise InputError("that end is already past")
    if not context.is_manager:
        reception.check_member_id(None, member_id)
    if body.credential == "card":
        credentials.require_card_reader(site)
    with context.require_unless_manager(lambda: reception.require_grantable(site, [requested_access])):
        if namesake_warning := identification.describe_namesakes(site, body.name):
            context.require_confirmation([Consequence(text=namesake_warning, severity="warn")])
        person = people.add_person(
            site, context.actor, body.name, member_id, person_id=person_id, **access_fields
        )
    notice = context.set_notice(f"{person.name} is added.")
    if body.credential == "pin":
        assign_pin(context, person.id)
    return NewPersonResponse(id=person.id, message=notice.message)


def _build_access_fields(site: Site, body: NewPersonRequest) -> dict[str, Any]:
    needs_code_method = body.credential in ("card", "pin") and access.is_hand_required(site, Access())
    dates = access.parse_access_dates(site, body.starts.strip() or None, body.expires.strip() or None)
    return dates | {
        "groups": body.groups,
        "method": "code" if needs_code_method else None,
        "visitor": body.is_visitor,
    }


@router.post("/people-exports")
@skip_version_check
def export_people(context: ManagerOnly, body: PeopleFilter) -> Download:
    """Log the export, and stream the matches of `body`. Each line is a JSON array of `PersonSummary`."""
    site, (person_ids, _) = context.site, search_people(context, body)
    people.record_list_export(site, context.actor, len(person_ids))

    def write_people(file: TextIO) -> None:
        for offset in range(0, len(person_ids), _EXPORT_BATCH_SIZE):
            batch = directory.get_people_in_order(site, person_ids[offset : offset + _EXPORT_BATCH_SIZE])
            file.write(json.dumps(build_summaries(site, batch), default=vars) + "\n")

    return Download(write_people, "application/x-ndjson")
