"""The alarms in a page's layout."""

from contextlib import suppress

from edge.backend.models import AlarmStatus
from edge.backend.request_context import RequestContext
from edge.errors import SiteDataError
from edge.operations.event_search import SiteEventSearch


def list_alarm_statuses(context: RequestContext) -> list[AlarmStatus] | None:
    """Return the site's alarms, or None if the log cannot be read."""
    if not context.health.has_read_alarms:
        return None
    alarms, names = context.health.alarms, {}
    if person_ids := {id for alarm in alarms for id in alarm.person_ids}:
        with suppress(SiteDataError):
            names = SiteEventSearch(context.site).log.get_names(person_ids)
    return [
        AlarmStatus(
            id=alarm.id,
            door=alarm.door,
            kind=alarm.kind,
            count=alarm.count,
            unacknowledged_count=alarm.unacknowledged_count,
            is_active=alarm.is_active,
            last_time=context.format_local_time(alarm.last_time),
            acknowledged_by=alarm.acknowledged_by,
            person_names=[str(names.get(id, "someone")) for id in alarm.person_ids],
        )
        for alarm in alarms
    ]
