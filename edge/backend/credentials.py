"""Routes that add and remove hands, cards and PINs.

Reception cannot type a PIN or a card number: the error for a duplicate would reveal another person's
credential.
"""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from edge.backend.jobs import Job
from edge.backend.models import JobStatus, Notice, PageResponse, RequestModel
from edge.backend.permissions import ManagerOnly, ReceptionOrManager
from edge.backend.request_context import RequestContext
from edge.backend.resources import PERSON
from edge.backend.routing import create_router, skip_version_check
from edge.domain.names import clean_consent
from edge.domain.people import Person
from edge.errors import InputError, NotFoundError
from edge.operations import access, credentials, explanation
from hw.osdp.cards import CARD_FORMATS

router = create_router(PERSON)
_VISIBLE_CARD_DIGITS = 4


class EnrolmentRequest(RequestModel):
    consent: str
    has_agreed: bool = Field(False, alias="agreed")
    replace: bool = False


class CardFormatRequest(RequestModel):
    format: str | None = None


class CardRequest(CardFormatRequest):
    number: str


class CredentialQuery(RequestModel):
    kind: Literal["hand", "card", "pin"]
    credential_id: str = Field("", alias="which")  # Ignored for a PIN.


class PersonReference(BaseModel):
    id: str
    name: str


class EnrolmentStatus(JobStatus):
    prompt: str | None = None
    advice: str | None = None
    # Points in an image that is 400 pixels wide and `outline_height` high.
    outline: list[tuple[int, int]] = Field(default_factory=list)
    outline_height: int | None = None
    accepted_count: int = 0  # The number of hand placements accepted so far.
    required_count: int | None = None
    enrolled_side: str | None = None  # Set once the hand is stored.


class EnrolmentResponse(PageResponse):
    person: PersonReference
    hand_count: int
    job: EnrolmentStatus | None
    consent: str | None  # The consent text that the operator entered when starting `job`.
    warnings: list[str]  # Why the enrolled hand would not open the door just now.


class CardReadStatus(JobStatus):
    is_listening: bool = False
    last_digits: str | None = None


class CardReadResponse(PageResponse):
    person: PersonReference
    job: CardReadStatus | None
    card_formats: list[str]


def _get_grantee(context: RequestContext, person_id: str) -> Person:
    """Return the person, or raise `NotPermittedError` if the operator may not give them a credential."""
    with context.require_grant_permission(person_id):
        return context.get_person(person_id)


def _find_job(context: RequestContext, person_id: str, task: str) -> Job | None:
    job = context.session.job
    return job if job and (job.task, job.fields["person_id"]) == (task, person_id) else None


def _poll_card_read(context: RequestContext, person_id: str) -> dict[str, Any]:
    """Return the state of the session's card read for `person_id`, or {} if there is none."""
    return job.poll_state() if (job := _find_job(context, person_id, "card")) else {}


def find_pin_id(person: Person) -> str | None:
    """Return the id of the ordinary PIN of `person`. Each new PIN has a new id."""
    return next((code.id for code in person.codes if not code.duress), None)


def list_card_formats(context: RequestContext) -> list[str]:
    """Return the card formats to choose from, or [] if no OSDP panel is configured.

    The format matters only to a panel, which rejects cards in any format but the configured one.
    """
    return list(CARD_FORMATS) if context.site.config.osdp.port else []


@router.post("/people/{id}/enrolment", status_code=HTTPStatus.ACCEPTED)
def start_enrolment(context: ReceptionOrManager, id: str, body: EnrolmentRequest) -> None:
    if not body.has_agreed:
        raise InputError("a hand is enrolled only with their consent: offer a card or a PIN instead")
    person, consent = _get_grantee(context, id), clean_consent(body.consent)
    context.session.stop_job()
    context.session.job = Job(
        context.site.path,
        "enrol",
        requires_polling=True,
        actor=context.actor,
        person_id=person.id,
        consent=consent,
        replace=body.replace,
        is_restricted=not context.is_manager,
    )


@router.get("/people/{id}/enrolment")
def get_enrolment(context: ReceptionOrManager, id: str) -> EnrolmentResponse:
    """Return the progress of the session's enrolment of the person `id`.

    The enrolment job is stopped unless this route is called regularly.
    """
    person, job = _get_grantee(context, id), _find_job(context, id, "enrol")
    state = job.poll_state() if job else {}
    status = EnrolmentStatus.model_validate(state) if state else None
    if unconfirmed_doors := state.get("unconfirmed_doors"):  # The job has replaced a hand.
        context.session.unconfirmed_doors = set(unconfirmed_doors)
    return EnrolmentResponse(
        person=PersonReference(id=id, name=person.name),
        hand_count=len(person.hands),
        job=status,
        consent=job.fields["consent"] if job else None,
        warnings=_list_denial_reasons(context, person) if status and status.enrolled_side else [],
    )


def _list_denial_reasons(context: RequestContext, person: Person) -> list[str]:
    """Return why the door would deny `person` just now, or [] if it would admit them."""
    decision = explanation.explain_access(context.site, person.id, None, None).decision
    return [] if decision.is_allowed else [decision.why]


@router.post("/people/{id}/card-read", status_code=HTTPStatus.ACCEPTED)
@skip_version_check
def start_card_read(context: ReceptionOrManager, id: str) -> None:
    person = _get_grantee(context, id)
    credentials.require_card_reader(context.site)
    context.session.stop_job()
    context.session.job = Job(context.site.path, "card", requires_polling=True, person_id=person.id)


@router.get("/people/{id}/card-read")
def get_card_read(context: ReceptionOrManager, id: str) -> CardReadResponse:
    """Return the state of the session's card read for the person `id`, with only the card's last digits."""
    person, state = _get_grantee(context, id), _poll_card_read(context, id)
    last_digits = state.get("card_number", "")[-_VISIBLE_CARD_DIGITS:] or None
    return CardReadResponse(
        person=PersonReference(id=id, name=person.name),
        job=CardReadStatus(**state, last_digits=last_digits) if state else None,
        card_formats=list_card_formats(context),
    )


@router.post("/people/{id}/card-read/confirmation", status_code=HTTPStatus.CREATED)
def confirm_card_read(context: ReceptionOrManager, id: str, body: CardFormatRequest) -> Notice:
    """Assign the card that was read to the person `id`, in the format `body.format`.

    Confirmation is a separate step because anyone at the door can present a card during the read.
    """
    person, state = _get_grantee(context, id), _poll_card_read(context, id)
    if "card_number" not in state:
        raise InputError("no card has been read yet")
    return add_card(context, person.id, CardRequest(number=f"#{state['card_number']}", format=body.format))


@router.delete("/people/{id}/job")
@skip_version_check
def stop_job(context: ReceptionOrManager, id: str) -> None:
    """Stop and discard the session's enrolment or card read, if it is for the person `id`."""
    if (job := context.session.job) and job.fields["person_id"] == id:
        context.session.stop_job()


@router.post("/people/{id}/cards", status_code=HTTPStatus.CREATED)
def add_card(context: ManagerOnly, id: str, body: CardRequest) -> Notice:
    person = context.get_person(id)
    # Reception operators reach this call through `confirm_card_read`.
    with context.require_grant_permission(id):
        warning = credentials.add_card(context.site, context.actor, id, body.number, body.format)
    context.session.stop_job()
    needs_hand = access.is_hand_required(context.site, access.get_access(person))
    notice = f"The card is added{', but this door still asks for their hand' * needs_hand}."
    return context.set_notice(f"{notice} {warning}" if warning else notice)


@router.post("/people/{id}/pin")
def assign_pin(context: ReceptionOrManager, id: str) -> None:
    """Assign a random PIN. Only the session's next `GET /people/{id}` returns the PIN."""
    with context.require_grant_permission(id):
        pin = credentials.assign_random_code(context.site, context.actor, context.get_person(id).id)
    context.session.task_state["pin"] = find_pin_id(context.get_person(id)), pin


@router.delete("/people/{id}/credentials")
@skip_version_check
def remove_credential(
    context: ReceptionOrManager, id: str, query: Annotated[CredentialQuery, Query()]
) -> Notice:
    person = context.get_person(id)
    if query.kind == "hand":
        credentials.remove_hand(context.site, context.actor, id, query.credential_id)
    elif query.kind == "card":
        if query.credential_id not in [card.id for card in person.cards]:
            raise NotFoundError("they have no such card")
        credentials.remove_cards(context.site, context.actor, id, [query.credential_id])
    else:
        credentials.remove_code(context.site, context.actor, id)
    return context.set_notice(f"The {'PIN' if query.kind == 'pin' else query.kind} is removed.")
