"""Routes that upload, preview and apply a member list. The upload is held in memory, in the session."""

from collections import Counter
from contextlib import nullcontext
from typing import Annotated, Literal

from fastapi import Depends, Query, Request
from pydantic import Field, Json

from edge.backend.credentials import list_card_formats
from edge.backend.import_draft import ImportDraft, PendingImport
from edge.backend.models import Notice, PageResponse, RequestModel
from edge.backend.permissions import ManagerOnly
from edge.backend.request_context import RequestContext
from edge.backend.routing import create_router
from edge.domain.datetime_parser import DateOrder
from edge.errors import ConflictError, InputError
from edge.formats.import_profile import Field as MemberField
from edge.formats.import_profile import Option, Topic, clean_answers
from edge.operations.member_import import ImportOptions, apply_plan
from edge.operations.member_import.profile import read_profile, update_profile
from edge.operations.run_marker import track_run
from edge.transport.console.protocol import MAX_UPLOAD_BYTES

# A form is based on the draft whose id it has. `apply_plan` checks the draft against the roster.
router = create_router(None)


class ImportQuery(RequestModel):
    page: int = Field(1, ge=1)


class UploadQuery(RequestModel):
    source: str  # The file's name.


class DraftRequest(RequestModel):
    draft_id: str = Field(alias="plan")  # Of the draft that the page showed.


class ImportOptionsRequest(DraftRequest):
    # The member field for each column: "" ignores the column, and "?" leaves it undecided.
    fields: list[MemberField | Literal["", "?"]] = Field(default_factory=list)
    # Each item is one of `ImportChoice.values`, or "" for a question that is still open.
    answers: list[Literal[""] | Json[tuple[Option, str, str]]] = Field(default_factory=list)
    sync: bool = False
    match_names: bool = False
    skip_invalid: bool = False
    date_order: DateOrder | Literal[""] = Field("", alias="dates")
    card_base: Literal["", "10", "16"] = ""
    encoding: str = ""
    format: str | None = None


class ImportConfirmation(DraftRequest):
    allow_mass_change: bool = Field(False, alias="whole")


class ImportResponse(PageResponse):
    draft: ImportDraft | None
    was_closed_by_erasure: bool
    has_profile: bool
    card_formats: list[str]


@router.get("/import")
def get_import(context: ManagerOnly, query: Annotated[ImportQuery, Query()]) -> ImportResponse:
    pending_import, profile = _find_pending_import(context), read_profile(context.site)
    return ImportResponse(
        draft=pending_import.build_draft(context.site, query.page) if pending_import else None,
        was_closed_by_erasure="import" in context.session.task_state and not pending_import,
        has_profile=bool(profile.answers or profile.required_columns),
        card_formats=list_card_formats(context),
    )


async def _read_upload(_: ManagerOnly, request: Request) -> bytes:
    """Return the body of `request`. FastAPI would read a `Body` parameter before the role check."""
    return await request.body()


@router.put("/import", max_body_size=MAX_UPLOAD_BYTES)
def upload_member_list(
    context: ManagerOnly,
    query: Annotated[UploadQuery, Query()],
    content: Annotated[bytes, Depends(_read_upload)],
) -> None:
    """Create an import draft from the uploaded `content`, replacing the session's previous draft."""
    if not content:
        raise InputError("choose a file that is not empty")
    profile = read_profile(context.site)
    options = ImportOptions(sync=profile.sync, match_names=profile.match_names)
    context.session.task_state["import"] = PendingImport(
        context.site, f"“{query.source[-200:]}”", content, options
    )


@router.put("/import/options")
def set_import_options(context: ManagerOnly, body: ImportOptionsRequest) -> None:
    pending_import = _get_pending_import(context, body.draft_id)
    answers, saved_answers = dict(pending_import.options.answers), read_profile(context.site).answers
    form_answers = {Topic(item[0], item[1]): item[2] for item in body.answers if item}
    file_answers: dict[Option, str | None] = {
        "dates": body.date_order,
        "card-base": body.card_base,
        "card-format": body.format,
        "encoding": body.encoding.strip(),
    }
    form_answers |= {Topic(option): answer for option, answer in file_answers.items() if answer}
    for column, field in zip(pending_import.list_columns(), body.fields, strict=False):
        if field != "?" and (column.is_undecided or field != (column.field or "")):
            form_answers[Topic("column", column.heading)] = field
    for topic, answer in clean_answers(form_answers).items():
        if topic in answers or saved_answers.get(topic) != answer:
            answers[topic] = answer
    if answers.get(Topic("encoding")) != pending_import.options.answers.get(Topic("encoding")):
        # A heading with other characters may decode differently in the new encoding.
        answers = {topic: answer for topic, answer in answers.items() if topic.subject.isascii()}
    options = ImportOptions(body.sync, answers, body.match_names, skip_invalid=body.skip_invalid)
    context.session.task_state["import"] = PendingImport(
        context.site, pending_import.source, pending_import.content, options
    )


@router.post("/import/confirmation")
def apply_import(context: ManagerOnly, body: ImportConfirmation) -> Notice:
    if not (plan := _get_pending_import(context, body.draft_id).plan):
        raise ConflictError("this list cannot be imported as it is")
    marker = context.site.paths.sync_marker
    with track_run(marker, (ConflictError,)) if plan.options.sync else nullcontext() as outcome:
        apply_plan(context.site, context.actor, plan, allow_mass_change=body.allow_mass_change)
        if outcome:
            outcome.is_incomplete = bool(plan.skipped_findings)
    discard_import(context)
    template = "Imported: {add:,} added, {change:,} changed, {suspend:,} suspended, {resume:,} resumed."
    return context.set_notice(template.format_map(Counter(str(step.action) for step in plan.steps)))


@router.delete("/import")
def discard_import(context: ManagerOnly) -> None:
    context.session.task_state.pop("import", None)


@router.delete("/import/profile")
def reset_import_profile(context: ManagerOnly) -> Notice:
    update_profile(context.site, context.actor, {}, (), reset=True)
    discard_import(context)
    return context.set_notice("The saved choices are forgotten.")


def _find_pending_import(context: RequestContext) -> PendingImport | None:
    """Return the session's draft. Replace it with None if anyone has been erased since: it may name them."""
    pending_import: PendingImport | None = context.session.task_state.get("import")
    if pending_import and pending_import.is_older_than_erasure(context.site):
        pending_import = context.session.task_state["import"] = None
    return pending_import


def _get_pending_import(context: RequestContext, draft_id: str) -> PendingImport:
    if not (pending_import := _find_pending_import(context)):
        raise InputError("upload the list first")
    if pending_import.id != draft_id:
        raise ConflictError("this is not the latest preview, so nothing was changed")
    return pending_import
