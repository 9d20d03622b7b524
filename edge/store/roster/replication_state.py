"""The replication state that the roster of a station or a follower stores."""

from datetime import datetime

from edge.domain.fields import DOOR_RULE_KIND
from edge.domain.people import Document
from edge.errors import NotPermittedError, SiteDataError
from edge.store.roster.reader import RosterReader
from edge.store.roster.report_times import flatten_time_shards, read_time_shards

STATION_RULE, FOLLOWER_RULE = ("mode", "station"), ("mode", "follows")  # (kind, name) of each rule.
GENERATION_RULE = ("mode", "generation")  # See `edge.domain.fields.GENERATION_FIELD`.
# On a follower: the stream and length up to which the roster has every page, and the membership message.
COPY_META_KEY, MEMBERSHIP_META_KEY = "copied_stream", "membership"
FIRST_COPY_META_KEY = "first_copy"  # The stream and length of a first copy that is not yet complete.
# On a station: the prefix of the key of each follower's last report. See `report_times` for its times.
REPORT_META_PREFIX = "door_report/"
# What reading a corrupt door rule raises while a lock prevents its repair.
CORRUPT_RULE_ERRORS = (SiteDataError, KeyError, ValueError)


def is_follower(roster: RosterReader) -> bool:
    return bool(roster.find_rule(*FOLLOWER_RULE))


def build_follower_error() -> NotPermittedError:
    return NotPermittedError("this door takes its people and rules from the enrolment station: do this there")


def require_not_follower(roster: RosterReader) -> None:
    if is_follower(roster):
        raise build_follower_error()


def get_follower_names(roster: RosterReader) -> dict[str, str]:
    """Return the names of the station's followers by public key, excluding removed followers."""
    return {
        key: door["name"] for key, door in roster.get_rules(DOOR_RULE_KIND).items() if not door.get("removed")
    }


def read_reports(roster: RosterReader) -> dict[str, Document]:
    """Return each follower's last report, with its times, by public key. It is {} if there has been none."""
    with roster.open_snapshot():
        times = flatten_time_shards(read_time_shards(roster.db))
        return {
            key: (roster.db.get_meta(REPORT_META_PREFIX + key) or {}) | times.get(key, {})
            for key in get_follower_names(roster)
        }


def get_usage_complete_until(roster: RosterReader, now: datetime) -> datetime | None:
    """Return the time, at most `now`, up to which the roster has every door's last-use times.

    Return None on a follower, or if any follower has not reported its last-use times.
    """
    timestamps = [report.get("uses_until") for report in read_reports(roster).values()]
    if is_follower(roster) or not all(timestamps):
        return None
    return min([now, *map(datetime.fromisoformat, map(str, timestamps))])
