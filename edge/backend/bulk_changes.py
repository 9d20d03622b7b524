"""Routes that renew many people, or move them between groups, after a preview."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from pydantic import Field

from edge.backend.models import Notice
from edge.backend.people import MAX_TICKS, PeopleFilter, search_people
from edge.backend.permissions import ReceptionOrManager
from edge.backend.request_context import FormConflictError, RequestContext
from edge.backend.resources import PERSON, RULES
from edge.backend.routing import create_router
from edge.domain.text import format_person_count
from edge.errors import InputError
from edge.operations import bulk_changes, bulk_preview, versions
from edge.operations.bulk_changes import BulkPlan, Selection
from edge.operations.bulk_preview import PreviewSection
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.identification import MAX_LISTED_PEOPLE, format_names
from edge.site import Site
from edge.transport.console.protocol import Consequence, ErrorCode, ErrorResponse

router = create_router(RULES)
_PREVIEW_KEY = "bulk_preview"  # In the session: the request key and the checksums of the latest preview.


class SelectionRequest(PeopleFilter):
    """Selects the people in `ticks` or, with `all_found`, every filter match."""

    # "ID.VERSION" for each person, separated by spaces. The version is that of the row when it was ticked.
    ticks: list[str] = Field(default_factory=list, alias="ids")
    all_found: bool = False


class RenewalRequest(SelectionRequest):
    duration: str = Field(alias="length")  # For example, "+1y".
    include_short: bool = False


class MoveRequest(SelectionRequest):
    from_group: str = ""
    to_group: str = ""


@router.post("/renewals")
def renew_people(context: ReceptionOrManager, body: RenewalRequest) -> Notice:
    with _select_people(context, body) as (selection, fingerprint):
        plan = bulk_changes.plan_renewal(
            context.site,
            selection,
            body.duration,
            include_short=body.include_short,
            is_reception=not context.is_manager,
        )
        return _confirm_and_apply(context, plan, bulk_preview.describe_renewal, fingerprint, "Renewed")


@router.post("/group-moves")
def move_people(context: ReceptionOrManager, body: MoveRequest) -> Notice:
    with _select_people(context, body) as (selection, fingerprint):
        plan = bulk_changes.plan_move(
            context.site,
            selection,
            body.from_group or None,
            body.to_group or None,
            is_reception=not context.is_manager,
        )
        return _confirm_and_apply(
            context, plan, bulk_preview.describe_move, fingerprint, "Changed the groups of"
        )


@contextmanager
def _select_people(context: RequestContext, body: SelectionRequest) -> Iterator[tuple[Selection, object]]:
    """Yield the selected people and a fingerprint. Raise `FormConflictError` if any of them has changed."""
    site = context.site
    expected_versions: Mapping[str, object]
    get_versions: Callable[[Site, list[str]], Mapping[str, object]]
    if body.all_found:
        expected_versions, get_versions = (
            _get_previewed_checksums(context, body),
            versions.get_person_checksums,
        )
    else:
        expected_versions, get_versions = _parse_ticks(body.ticks), versions.get_person_versions
    # A preview writes nothing, so checksums that it has just read need no check.
    is_fresh_preview = body.all_found and not context.submission.confirmation
    guard = versions.require_people_unchanged(site, expected_versions, get_versions)
    try:
        with nullcontext() if is_fresh_preview else guard:
            yield context.state.person_index.get_attributes(site, list(expected_versions)), expected_versions
    except versions.PeopleChangedError as error:
        raise FormConflictError(_build_stale_response(context, body, error.person_ids)) from None


def _parse_ticks(texts: Iterable[str]) -> dict[str, str]:
    ticks = {
        id: version for text in texts for id, _, version in (tick.partition(".") for tick in text.split())
    }
    if not ticks:
        raise InputError("nobody is ticked: tick some people, or choose all found")
    if len(ticks) > MAX_TICKS:
        raise InputError(f"at most {MAX_TICKS:,} people can be ticked: filter the list, and choose all found")
    return ticks


def _get_previewed_checksums(context: RequestContext, criteria: PeopleFilter) -> dict[str, int]:
    """Return the checksums of the people whose preview is being confirmed, or else of the current matches."""
    checksums: dict[str, int]
    request_key, checksums = context.session.task_state.get(_PREVIEW_KEY, (None, {}))
    if not (context.submission.confirmation and request_key == context.request_key):
        person_ids, is_fuzzy_match = search_people(context, criteria)
        if is_fuzzy_match or not person_ids:
            raise InputError("nobody matches that search any more")
        unordered_checksums = versions.get_person_checksums(context.site, person_ids)
        checksums = {id: unordered_checksums.get(id, 0) for id in person_ids}
        context.session.task_state[_PREVIEW_KEY] = context.request_key, checksums
    return checksums


def _build_stale_response(
    context: RequestContext, body: SelectionRequest, person_ids: list[str]
) -> ErrorResponse:
    latest_events = [
        event
        for person_id in person_ids[:MAX_LISTED_PEOPLE]
        for event in SiteEventSearch(context.site).log.get_latest(
            1, EventFilter(PERSON.event_types, person_id)
        )
    ]
    since_text = "the preview" if body.all_found else "you ticked them"
    names = format_names(context.site, person_ids)
    return ErrorResponse(
        code=ErrorCode.STALE,
        message=f"nothing was saved, because these have changed since {since_text}: {names}",
        version=RULES.get_version(context, ""),
        changes=[dict(event) for event in context.build_events(latest_events)],
        changed_ids=[] if body.all_found else person_ids,
    )


def _confirm_and_apply(
    context: RequestContext,
    plan: BulkPlan,
    describe_plan: Callable[[Site, BulkPlan], list[PreviewSection]],
    fingerprint: object,
    verb: str,
) -> Notice:
    if not plan.new_access:
        sections = bulk_preview.describe_skipped(context.site, plan)
        raise InputError(
            " ".join(["nobody would change.", *(f"{item.heading} {item.lines[0]}." for item in sections)])
        )
    consequences = [
        Consequence(text="\n".join([section.heading, *section.lines]), severity=section.severity)
        for section in describe_plan(context.site, plan)
    ]
    context.require_confirmation(consequences, fingerprint)
    bulk_changes.apply_plan(context.site, context.actor, plan)
    context.session.task_state.pop(_PREVIEW_KEY, None)
    skipped_count = len(plan.selection) - len(plan.new_access)
    skipped_text = f" Skipped {skipped_count:,}." if skipped_count else ""
    return context.set_notice(f"{verb} {format_person_count(len(plan.new_access))}.{skipped_text}")
