"""The time zone of a site with several doors, which is the station's `door.time_zone`."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from edge.domain.settings.door import DoorSettings
from edge.errors import SiteDataError
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import FOLLOWER_RULE
from edge.store.roster.rules import TIME_ZONE


class UnknownTimeZoneError(SiteDataError):
    """The station's time zone is not in this host's time zone database."""


def apply_station_time_zone(door: DoorSettings, roster: RosterReader) -> DoorSettings:
    """Return `door` with the station's time zone if `roster` is a follower's and has the `TIME_ZONE` rule.

    Otherwise return `door` unchanged. Raise `UnknownTimeZoneError` if that time zone cannot be loaded.
    """
    if not (roster.find_rule(*FOLLOWER_RULE) and (rule := roster.find_rule(*TIME_ZONE))):
        return door
    zone_name = str(rule.get("zone"))
    try:
        ZoneInfo(zone_name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UnknownTimeZoneError(
            f"the station's time zone {zone_name!r} is unknown on this door", "upgrade the package tzdata"
        ) from None
    return door.model_copy(update={"time_zone": zone_name})
