"""The versioned resources. A page shows one, and the page's forms are rejected once it has changed."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from edge.backend.models import Event
from edge.backend.request_context import RequestContext
from edge.clock import format_timestamp
from edge.domain.events import CHANGE_TYPES, RULE_REMOVED, RULE_SET
from edge.errors import SiteDataError
from edge.operations import versions
from edge.operations.event_search import EventFilter, SiteEventSearch

_MAX_LISTED_CHANGES = 5


class Resource(NamedTuple):
    """`read_version` takes the context and the `id` in the path. `event_types` log the resource's changes."""

    read_version: Callable[[RequestContext, str], str]
    event_types: tuple[str, ...]

    def get_version(self, context: RequestContext, person_id: str) -> str:
        """Return the version, or "" if the roster is corrupt: the dashboard must still work then."""
        with suppress(SiteDataError):
            return self.read_version(context, person_id)
        return ""

    def list_changes(self, context: RequestContext, person_id: str) -> list[Event]:
        """Return the latest changes since the request's form was loaded, newest first."""
        if not context.submission.loaded_at:
            return []
        since = format_timestamp(context.submission.loaded_at)
        event_filter = EventFilter(self.event_types, person_id or None, since)
        return context.build_events(
            SiteEventSearch(context.site).log.get_latest(_MAX_LISTED_CHANGES, event_filter)
        )


def _read_person_version(context: RequestContext, person_id: str) -> str:
    return versions.get_person_versions(context.site, [context.get_person(person_id).id])[person_id]


PERSON = Resource(_read_person_version, CHANGE_TYPES)
RULES = Resource(lambda context, _: versions.get_rules_version(context.site), (RULE_SET, RULE_REMOVED))
DOOR_MODE = Resource(
    lambda context, _: versions.get_door_mode_version(context.site),
    ("lockdown", "lockdown_ended", RULE_SET, RULE_REMOVED),
)
