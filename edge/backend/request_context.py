"""The state of the back-end process, and the context that an endpoint receives."""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cached_property
from typing import Any

from edge.backend.jobs import Job
from edge.backend.models import Event, Notice
from edge.backend.sessions import Session, SessionStore
from edge.backend.submissions import SubmissionCache
from edge.domain.events import StoredEvent
from edge.domain.fields import NAME_RULE_KINDS
from edge.domain.operators import Role
from edge.domain.people import Person
from edge.domain.rule_names import apply_rule_names
from edge.errors import ConflictError, DaemonError, NotFoundError
from edge.operations import access, directory, reception
from edge.operations.activity import ActivityAggregator
from edge.operations.event_search import SiteEventSearch
from edge.operations.health import SiteHealth, get_site_health
from edge.operations.log_index import LogIndex
from edge.operations.person_index import PersonIndex
from edge.operations.rule_names import get_rule_names
from edge.site import Site
from edge.transport.console.protocol import (
    UNAVAILABLE_MESSAGE,
    Consequence,
    ErrorCode,
    ErrorResponse,
    Submission,
)
from edge.transport.control import client

_STATUS_CACHE_SECONDS = 0.2  # Bounds the rate of status requests to the daemon, however many pages are open.


class PersonNotFoundError(NotFoundError):
    """The person id in the request's path does not exist."""


class UnavailableError(DaemonError):
    """The daemon does not respond, or the site cannot be opened."""

    def __init__(self) -> None:
        super().__init__(UNAVAILABLE_MESSAGE)


class FormConflictError(ConflictError):
    """The form is stale or needs a confirmation. `response` has what the operator must see first."""

    def __init__(self, response: ErrorResponse) -> None:
        super().__init__(response.message)
        self.response = response


class BackendState:
    """The sessions, caches and pool of `Site` objects that all requests share."""

    def __init__(self, site: Site) -> None:
        self._settings_site = site
        self.sessions = SessionStore()
        self.submissions = SubmissionCache()
        self.activity = ActivityAggregator()
        self.log_index = LogIndex()
        self.person_index = PersonIndex()
        # Pooled sites are never closed: closing a `Site` truncates the audit log's WAL, which can delay the
        # door.
        self.idle_sites: list[Site] = []
        self.role_checks: dict[str, Callable[[Role, Site], bool]] = {}  # By method and path.
        self._allowed_routes: dict[Role, list[str]] = {}
        self.check_jobs: dict[str, Job] = {}  # The latest "doctor" and "verify" jobs.
        self.status_cache: tuple[float, dict[str, Any]] = (0.0, {})  # Monotonic time, and daemon status.

    def open_site(self) -> Site:
        """Open another `Site` for the pool. Every pooled `Site` shares the settings loaded at startup."""
        settings = self._settings_site.settings
        site = Site(self._settings_site.path)
        site.settings = settings
        return site

    def list_allowed_routes(self, role: Role, site: Site) -> list[str]:
        """Return the routes that `role` may call. The result is cached, since the settings never change."""
        if role not in self._allowed_routes:
            self._allowed_routes[role] = [
                route for route, check in self.role_checks.items() if check(role, site)
            ]
        return self._allowed_routes[role]


class RequestContext:
    """The context of an authenticated request. `includes` lists the values of the `INCLUDE_HEADER` header."""

    def __init__(
        self, state: BackendState, site: Site, session: Session, includes: Collection[str] = ()
    ) -> None:
        self.state, self.site, self.session, self.includes = state, site, session, includes
        self.actor = session.operator.actor
        self.is_manager = session.operator.role == "manager"
        # A live page polls in the background. Only another request may consume what is displayed once.
        self.is_foreground = "notice" in includes
        self.submission = Submission()
        self.request_key = ""  # A hash of the operator, the route and the request's fields. Set for a write.

    def require_confirmation(self, consequences: Sequence[Consequence], fingerprint: object = "") -> None:
        """Return if there are no `consequences`, or if the operator has confirmed them for this request.

        Otherwise raise `FormConflictError`, which displays them. A confirmation is void once the request's
        fields, the `consequences` or the JSON value `fingerprint` differ.
        """
        source = json.dumps([self.request_key, [item.text for item in consequences], fingerprint])
        token = hashlib.sha256(source.encode()).hexdigest()
        if consequences and self.submission.confirmation != token:
            raise FormConflictError(
                ErrorResponse(
                    code=ErrorCode.UNCONFIRMED,
                    message="nothing has changed yet: first check what this will do",
                    consequences=list(consequences),
                    confirmation=token,
                )
            )

    def get_person(self, person_id: str) -> Person:
        if people := directory.get_people(self.site, [person_id]):
            return people[0]
        raise PersonNotFoundError("there is no such person: they may have been erased")

    def get_daemon_status(self) -> dict[str, Any]:
        """Return the daemon's status, cached for `_STATUS_CACHE_SECONDS`, or raise `UnavailableError`."""
        fetched_at, status = self.state.status_cache
        if time.monotonic() - fetched_at > _STATUS_CACHE_SECONDS:
            try:
                status = client.get_status(self.site)
            except client.NoDaemonError:
                raise UnavailableError from None
            self.state.status_cache = time.monotonic(), status
        return status

    @cached_property
    def health(self) -> SiteHealth:
        """The site's health, read once so that a page and its layout agree."""
        return get_site_health(self.site, self.get_daemon_status())

    def require_unless_manager(self, precondition: Callable[[], object]) -> AbstractContextManager[None]:
        """Return a context manager that calls `precondition` on entry and in each transaction of the block.

        If the operator is a manager, `precondition` is never called.
        """
        return nullcontext() if self.is_manager else access.require_precondition(self.site, precondition)

    def require_grant_permission(self, *person_ids: str) -> AbstractContextManager[None]:
        """Return a context manager for a block that extends access for `person_ids` or adds a credential.

        The context manager raises `NotPermittedError` if the operator is not a manager and any of the people
        has an access right that reception may not grant.
        """
        return self.require_unless_manager(lambda: reception.check_recipients(self.site, list(person_ids)))

    def set_notice(self, message: str) -> Notice:
        """Store `message` for the session's next page to display, and return it as a response."""
        self.session.notice = message
        return Notice(message=message)

    def format_local_time(self, timestamp: str | datetime) -> str:
        """Return `timestamp` as ISO 8601 text in the site's time zone."""
        instant = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
        return instant.astimezone(self.site.zone).isoformat()

    def format_validity_period(self, access_rights: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of `access_rights` with `starts` and `expires` in the site's time zone.

        A date without a time is unchanged.
        """
        return dict(access_rights) | {
            key: self.format_local_time(timestamp)
            for key in ("starts", "expires")
            if "T" in (timestamp := access_rights.get(key) or "")
        }

    def build_events(self, stored_events: list[StoredEvent]) -> list[Event]:
        """Convert `stored_events` to response models, reversing the order to newest first.

        A corrupt row can hold any SQLite type in any column, and must not make the whole response fail.
        """
        person_ids = {event.person for event in stored_events if isinstance(event.person, str)}
        zone = self.site.zone
        rule_names = {kind: get_rule_names(self.site, kind) for kind in NAME_RULE_KINDS if stored_events}
        names = SiteEventSearch(self.site).log.get_names(person_ids) if person_ids else {}
        member_ids = directory.get_member_ids(self.site, names) if names else {}
        return [
            Event(
                hash=str(event.hash),
                time=event.instant.astimezone(zone).isoformat(),
                is_clock_trusted=bool(event.clock_trusted),
                door=str(event.door),
                type=str(event.type),
                reason=_to_optional_text(event.reason),
                person_id=_to_optional_text(event.person),
                person_name=_to_optional_text(names.get(event.person or "")),
                member_id=_to_optional_text(member_ids.get(event.person or "")),
                actor=_to_optional_text(event.actor),
                details=apply_rule_names(event.reason, self._format_details(event), rule_names),
            )
            for event in reversed(stored_events)
        ]

    def _format_details(self, event: StoredEvent) -> dict[str, Any]:
        details = {str(key): value for key, value in event.details.items()}
        if "access" in details:
            try:
                details["access"] = self.format_validity_period(details["access"])
            except (AttributeError, TypeError, ValueError):  # The event is corrupt.
                del details["access"]
        return details


def _to_optional_text(value: object) -> str | None:
    return None if value is None else str(value)
