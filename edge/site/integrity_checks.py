"""Checks for non-fatal data corruption, with the messages that `status` and `doctor` display."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from edge.domain.events import BACKUP_STARTED, CHANGE_TYPES, RESTORED, StoredEvent
from edge.domain.hash_chain import TamperingError
from edge.domain.people import Hand
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.errors import SettingsError, SiteDataError
from edge.site.check_results import LogVerification, verify_and_store
from edge.site.site import Site
from edge.store.keys import KeyFileError
from edge.store.log.corruption import record_corrupt_events
from edge.store.log.reader import EventFilter
from edge.store.log.verify import CorruptEventsError
from edge.store.roster.repair import OUTBOX_TABLE, ROW_LOST, ROW_REPAIRED
from edge.store.roster.replication_state import FOLLOWER_RULE, get_follower_names
from edge.store.roster.rules import parse_access

FILES, TEMPLATES, ROWS, EVENTS, DOCTOR = CHECK_NAMES = "files", "templates", "rows", "events", "checks"
_MAX_LISTED_NAMES = 10


class IntegrityProblem(NamedTuple):
    """A detected data corruption (`cause`), and advice for the operator (`remedy`).

    `cause` is logged and published, so it refers to people only by id. `person_ids` lists those ids.
    """

    cause: str
    remedy: str
    person_ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.cause}: {self.remedy}"


def insert_person_names(site: Site, cause: str, person_ids: Iterable[str]) -> str:
    """Return `cause` for local display, with the name of each of `person_ids` beside the id."""
    for person_id in person_ids:
        if person := site.roster.find_person(person_id):
            cause = cause.replace(_format_person_reference(person_id), f"{person.name} [{person_id}]")
    return cause


def describe_faults(
    site: Site, faults: Mapping[str, str], person_ids: Mapping[str, Iterable[str]]
) -> dict[str, str]:
    """Return `faults` with the names of `person_ids` inserted. Both are keyed by component."""
    return {
        component: insert_person_names(site, cause, person_ids.get(component, ()))
        for component, cause in faults.items()
    }


def check_templates(site: Site, hand_ids: Iterable[str]) -> IntegrityProblem | None:
    roster = site.roster
    if not (hands := list(filter(None, map(roster.find_hand, hand_ids)))):
        return None
    descriptions = [f"{_format_person_reference(hand.person)} ({hand.label or 'one'} hand)" for hand in hands]
    remedy = "enrol that hand again with `handgate enroll NAME --replace`, or restore an earlier backup"
    if roster.find_rule(*FOLLOWER_RULE):
        remedy = f"this door fetches the station's copy. If that is also corrupt, {remedy} there"
    elif get_follower_names(roster):
        remedy = f"this door fetches another door's copy. If they are all corrupt, {remedy}"
    return IntegrityProblem(
        f"the template is corrupt, so the door cannot recognise {_format_names(descriptions)}",
        remedy,
        _list_person_ids(hands),
    )


def check_rows(site: Site) -> IntegrityProblem | None:
    """Return a problem that describes corrupt roster rows, or None if there is nothing to report.

    Lost rows that are still missing take precedence. Otherwise, report the outbox losses or row repairs since
    the last backup or restore.
    """
    backup_events = site.audit.get_latest(1, EventFilter(types=[BACKUP_STARTED, RESTORED]))
    events = list(
        site.audit.iter_events(
            EventFilter(types=[ROW_REPAIRED, ROW_LOST]), backup_events[0].seq if backup_events else 0
        )
    )
    loss_events = site.audit.iter_events(EventFilter(types=[ROW_LOST]))
    if unresolved_losses := [event for event in loss_events if _is_still_lost(site, event)]:
        return IntegrityProblem(
            f"unrepairable corruption has revoked {_format_names(map(_describe_row, unresolved_losses))}",
            "check with `handgate people show` and re-add what is missing, or restore an earlier backup",
            _list_person_ids(unresolved_losses),
        )
    if any(event.reason == OUTBOX_TABLE for event in events):
        return IntegrityProblem(
            "the events of a change were corrupted before they were written to the log",
            "the change is in effect, but a restore could undo it. Run `handgate backup`, which clears this",
        )
    if repairs := [event for event in events if event.type == ROW_REPAIRED]:
        repaired_items = map(_describe_row, repairs)
        return IntegrityProblem(
            f"corruption was found, and repaired from mirror rows, in {_format_names(repaired_items)}",
            "no data is lost, but the SD card may be failing. Run `handgate backup`, which clears this",
            _list_person_ids(repairs),
        )
    return None


def _is_still_lost(site: Site, event: StoredEvent) -> bool:
    """Return whether the row lost in `event` is still missing and its person has not been changed since."""
    if not (event.person and (person := site.roster.find_person(event.person))):
        return False
    if any(site.audit.iter_events(EventFilter(types=CHANGE_TYPES, person=person.id), event.seq)):
        return False
    if event.reason == "people":
        return person.suspended and not parse_access(person.access).has_door
    return event.details.get("id") not in person.credential_ids


def check_log(site: Site, track_progress: ProgressCallback = ignore_progress) -> IntegrityProblem | None:
    """Verify the audit log, store the result, and return the problem found, or None if the log is intact.

    Newly corrupt events are recorded in the log as a side effect, so that pulling and pruning can continue.
    `track_progress` wraps the iteration over the log's pages.
    """
    try:
        verify_and_store(site, track_progress)
    except CorruptEventsError as error:
        return _build_log_problem(str(error), is_contained=True)
    except TamperingError as error:
        with suppress(SiteDataError):
            if record_corrupt_events(site.audit, track_progress):
                return check_log(site, track_progress)
        return _build_log_problem(str(error), is_contained=False)
    return None


def describe_log_problem(verification: LogVerification | None) -> IntegrityProblem | None:
    """Return the problem that the stored `verification` found, or None."""
    if verification and verification.failure:
        return _build_log_problem(verification.failure, verification.is_contained)
    return None


def _build_log_problem(failure: str, is_contained: bool) -> IntegrityProblem:
    remedy = "stop the door, move audit.db* out of the site and keep them, and run `handgate audit restart`"
    if is_contained:
        return IntegrityProblem(
            failure, f"pulling and pruning continue. To clear this before it is pruned, {remedy}"
        )
    return IntegrityProblem(f"the log is corrupt or altered ({failure})", remedy)


def check_files(site: Site) -> IntegrityProblem | None:
    """Reread the settings and transport secrets, and return the problem found, or None.

    This detects corruption that has occurred since the daemon loaded those files.
    """
    from edge.store.settings import load

    try:
        load(site.paths.config)
        for path in site.keys.list_other_secrets():
            site.keys.read_file(path)
    except (SettingsError, KeyFileError) as error:
        return IntegrityProblem(str(error), "until then, no backup can be made")
    return None


def _describe_row(event: StoredEvent) -> str:
    if event.person:
        row_kind = "record" if event.reason == "people" else event.reason
        return f"the {row_kind} of {_format_person_reference(event.person)}"
    return f"the {event.details.get('rule') or f'roster ({event.reason})'}"


def _format_person_reference(person_id: str) -> str:
    return f"person {person_id}"


def _list_person_ids(items: Iterable[Hand | StoredEvent]) -> tuple[str, ...]:
    """Return up to `_MAX_LISTED_NAMES` distinct person ids from `items`, in order."""
    return tuple(dict.fromkeys(item.person for item in items if item.person))[:_MAX_LISTED_NAMES]


def _format_names(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    omitted_count = len(unique_names) - _MAX_LISTED_NAMES
    omitted_text = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(unique_names[:_MAX_LISTED_NAMES]) + omitted_text
