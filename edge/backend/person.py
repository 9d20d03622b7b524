"""Routes that read, change, export and erase one person."""

import json
from datetime import date, datetime, tzinfo
from typing import Annotated, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from edge.backend.credentials import find_pin_id
from edge.backend.downloads import Download
from edge.backend.models import Event, Notice, RequestModel
from edge.backend.people import AccessOptions, PersonSummary, build_summaries, get_access_options
from edge.backend.permissions import AnyRole, ManagerOnly, ReceptionOrManager
from edge.backend.request_context import RequestContext
from edge.backend.resources import PERSON
from edge.backend.routing import create_router, skip_version_check
from edge.domain.names import clean_name, to_name_key
from edge.domain.policy import format_limit
from edge.domain.settings.door import Method
from edge.errors import InputError, SiteDataError
from edge.operations import (
    access,
    bulk_changes,
    directory,
    explanation,
    identification,
    people,
    reception,
    rules,
)
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.transport.console.protocol import Consequence

router = create_router(PERSON)
_RECENT_EVENT_COUNT = 10


class ExplanationQuery(RequestModel):
    """The time and the door for which to evaluate the access policy. The defaults are now and this door."""

    time_text: str = Field("", alias="at")
    door: str = ""


class AccessRequest(RequestModel):
    groups: list[str] = Field(default_factory=list)
    everywhere: bool = False
    starts: str = ""
    expires: str = ""
    method: Method | Literal[""] = ""
    visitor: bool | None = None  # None leaves a visitor a visitor, and a member a member.


class PersonRenewalRequest(RequestModel):
    duration: str = Field(alias="length")  # For example, "+1y".


class RenameRequest(RequestModel):
    name: str
    # None leaves the member id unchanged, and "" removes it.
    member_id: str | None = Field(None, alias="member")


class ErasureQuery(RequestModel):
    name: str  # The person's name, as confirmation.


class HandSummary(BaseModel):
    id: str
    label: str
    is_duress: bool
    has_veins: bool
    consent: str | None
    consented_at: str | None
    consent_taken_by: str | None


class CardSummary(BaseModel):
    id: str
    title: str
    added_at: str | None


class AccessExplanation(BaseModel):
    door: str
    time: str
    is_past: bool
    is_allowed: bool
    is_stopped: bool
    message: str
    accepted_factors: list[str]
    denials: dict[str, str]  # By combination of factors: why it is denied, if `message` does not say.
    notes: list[str]


class PersonResponse(AccessOptions):
    person: PersonSummary
    tag: str  # From `identification.build_person_tag`.
    hands: list[HandSummary]
    cards: list[CardSummary]
    new_pin: str | None
    pin_id: str | None  # Of the ordinary PIN.
    is_hand_required: bool
    unique_identifier: str  # A name, member id or id that matches only this person.
    # A description of an access right that the person has and the operator may not grant.
    restricted_right: str | None
    is_follower: bool
    explanation: AccessExplanation | None
    explanation_error: str | None
    last_denial: Event | None
    events: list[Event]


@router.get("/people/{id}")
def get_person(context: AnyRole, id: str, query: Annotated[ExplanationQuery, Query()]) -> PersonResponse:
    """Return the details of the person `id`, with the access decision for the time and door in `query`.

    A foreground request also removes any new PIN, and this person's finished job, from the session.
    """
    site, person = context.site, context.get_person(id)
    log, access_rights = SiteEventSearch(site).log, access.get_access(person)
    pin_id, new_pin_id, new_pin = find_pin_id(person), None, None
    if context.is_foreground:
        new_pin_id, new_pin = context.session.task_state.pop("pin", (None, None))
        if (job := context.session.job) and job.fields["person_id"] == id and job.is_done:
            context.session.stop_job()  # Otherwise the enrolment page would display this job's result.
    access_explanation, explanation_error = None, None
    try:
        access_explanation = _explain_access(context, id, query)
    except (InputError, SiteDataError) as error:
        explanation_error = str(error)
    denials = context.build_events(log.get_latest(1, EventFilter(["denied"], id)))
    return PersonResponse(
        **dict(get_access_options(context)),
        person=build_summaries(site, [person])[0],
        hands=[
            HandSummary(
                id=hand.id,
                label=hand.label,
                is_duress=hand.duress,
                has_veins=hand.has_veins,
                consent=hand.consent,
                consented_at=context.format_local_time(hand.consented) if hand.consented else None,
                consent_taken_by=hand.consent_taken_by,
            )
            for hand in person.hands
        ],
        cards=[
            CardSummary(
                id=card_id,
                title=label.title,
                added_at=context.format_local_time(label.added_at) if label.added_at else None,
            )
            for card_id, label in identification.build_card_labels(site, person).items()
        ],
        tag=identification.build_person_tag(site, person),
        new_pin=new_pin if pin_id and new_pin_id == pin_id else None,
        pin_id=pin_id,
        is_hand_required=access.is_hand_required(site, access_rights),
        unique_identifier=directory.get_unique_identifier(site, person),
        restricted_right=None
        if context.is_manager
        else reception.find_restricted_right(site, [access_rights]),
        is_follower=rules.is_follower(site),
        explanation=access_explanation,
        explanation_error=explanation_error,
        last_denial=denials[0] if denials else None,
        events=context.build_events(log.get_latest(_RECENT_EVENT_COUNT, EventFilter(person=id))),
    )


def _explain_access(context: RequestContext, person_id: str, query: ExplanationQuery) -> AccessExplanation:
    time_text = query.time_text.replace("T", " ") or None
    result = explanation.explain_access(context.site, person_id, time_text, query.door or None)
    return AccessExplanation(
        door=result.door,
        time=context.format_local_time(result.instant),
        is_past=result.past_events is not None,
        is_allowed=result.decision.is_allowed,
        is_stopped=result.is_stopped,
        message=result.decision.why,
        accepted_factors=result.relevant_factors,
        denials={factors: denial.why for factors, denial in result.other_denials.items()},
        notes=result.unknowns + result.notes,
    )


def _expand_unchanged_limit(text: str, stored_limit: date | datetime | None, zone: tzinfo) -> str:
    """Return the form field `text`, or `stored_limit` in full if the field still displays that limit.

    The form has no UTC offset, so it cannot express a time in the hour that repeats.
    """
    if stored_limit and text.strip() == format_limit(stored_limit, zone):
        return stored_limit.isoformat()
    return text.strip() or "none"


@router.put("/people/{id}/access")
def set_access(context: ReceptionOrManager, id: str, body: AccessRequest) -> Notice:
    """Replace the access rights of the person `id` with those in `body`.

    The restrictions on the reception role are checked inside the transaction.
    """
    site = context.site
    stored_rights = access.get_access(context.get_person(id))
    dates = access.parse_access_dates(
        site,
        _expand_unchanged_limit(body.starts, stored_rights.starts, site.zone),
        _expand_unchanged_limit(body.expires, stored_rights.expires, site.zone),
    )
    access_fields = dates | {
        "groups": body.groups,
        "everywhere": body.everywhere,
        "method": body.method or None,
        **({} if body.visitor is None else {"visitor": body.visitor}),
    }

    def check_permission() -> None:
        current_rights = access.get_access(person := context.get_person(id))
        new_rights = access.merge_access_fields(site, current_rights, person.name, access_fields)
        reception.check_access_change(site, current_rights, new_rights)

    with context.require_unless_manager(check_permission):
        access.update_access(site, context.actor, [id], **access_fields)
    return context.set_notice("Their access is saved.")


@router.post("/people/{id}/renewal")
def renew_person(context: ReceptionOrManager, id: str, body: PersonRenewalRequest) -> Notice:
    person = directory.get_attributes(context.get_person(id), context.site.zone)
    if person.access.visitor:
        raise InputError("a visitor's pass cannot be renewed: change its dates, or make them a member")
    if not person.end:
        raise InputError("their access has no end, so there is nothing to renew")
    with context.require_grant_permission(id):
        if bulk_changes.find_short_access_ids(context.site, {id: person}):
            warning = "They may be a visitor: they have no member id, and access for about a week or less."
            context.require_confirmation([Consequence(text=warning, severity="warn")])
        access.renew_access(context.site, context.actor, [id], body.duration)
    return context.set_notice("Their access is renewed.")


@router.put("/people/{id}/access/hand-exemption")
def set_hand_exemption(context: ReceptionOrManager, id: str) -> Notice:
    """Set the method of the person `id` to "code" if that person would otherwise need a hand."""
    with context.require_grant_permission(id):
        if access.is_hand_required(context.site, access.get_access(context.get_person(id))):
            access.update_access(context.site, context.actor, [id], method="code")
    return context.set_notice("Their access is saved.")


@router.patch("/people/{id}")
def rename_person(context: ReceptionOrManager, id: str, body: RenameRequest) -> Notice:
    person, name = context.get_person(id), clean_name(body.name)
    member_id = person.member if body.member_id is None else body.member_id.strip() or None
    if not context.is_manager:
        reception.check_member_id(person.member, member_id)
    with context.require_unless_manager(lambda: reception.check_rename(context.site, context.get_person(id))):
        if member_id != person.member:
            people.set_member_id(context.site, context.actor, id, member_id)
        if name != person.name:
            people.rename_person(context.site, context.actor, id, name)
    return context.set_notice("Saved.")


@router.put("/people/{id}/suspension")
@skip_version_check
def suspend_person(context: ReceptionOrManager, id: str) -> Notice:
    person = context.get_person(id)
    people.set_suspended(context.site, context.actor, [person.id], True)
    return context.set_notice(f"{person.name} is suspended.")


@router.delete("/people/{id}/suspension")
def resume_person(context: ManagerOnly, id: str) -> Notice:
    person = context.get_person(id)
    people.set_suspended(context.site, context.actor, [person.id], False)
    return context.set_notice(f"{person.name} is no longer suspended.")


@router.post("/people/{id}/exports")
@skip_version_check
def export_person(context: ManagerOnly, id: str) -> Download:
    """Log the export, and stream the data of the person `id` as JSON, without templates."""
    person = context.get_person(id)
    document = people.export_person(context.site, context.actor, person.id, include_templates=False)
    return Download(
        lambda file: json.dump(document, file, ensure_ascii=False, indent=2, default=str), "application/json"
    )


@router.delete("/people/{id}")
def erase_person(context: ManagerOnly, id: str, query: Annotated[ErasureQuery, Query()]) -> Notice:
    if to_name_key(query.name) != to_name_key(context.get_person(id).name):
        raise InputError("that is not their name, so nobody was erased")
    people.erase_people(context.site, context.actor, [id])
    return context.set_notice("They are erased. The log keeps their events, without a name.")
