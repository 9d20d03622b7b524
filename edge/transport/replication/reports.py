"""A follower's status reports. Each reply has the station's current position.

Each message must echo the peer's latest nonce. That prevents replays, and detects a broker that withholds
messages without relying on a wall clock.
"""

import secrets
import time
from collections.abc import Callable
from functools import partial
from itertools import islice

from edge.domain.alarms import LOCAL_DOOR
from edge.domain.people import Document
from edge.site import Site
from edge.store.roster.rules import is_in_local_lockdown, read_open_hours, read_site_lockdown
from edge.transport.replication.alarm_exchange import REPORT_REQUEST, AlarmExchange
from edge.transport.replication.event_forwarding import (
    EventForwarder,
)
from edge.transport.replication.replica_status import REPORT_INTERVAL_SECONDS
from edge.transport.replication.wire import seal_document, unseal_document

_RETRY_SECONDS = 1.0
_MIN_REPORT_INTERVAL_SECONDS = 0.5  # Limits the rate of status and event reports from a busy door.
_MAX_REPORT_USES = 2000
generate_nonce = partial(secrets.token_hex, 16)

ConditionGetter = Callable[[], Document]  # Returns the running door's state, faults and alarms.


class Reporter:
    """Builds a door's reports, retries them with backoff, and validates the replies."""

    def __init__(self, site: Site, pair_key: bytes, get_condition: ConditionGetter) -> None:
        self._roster, self._pair_key, self._get_condition = site.roster, pair_key, get_condition
        self._door_settings, self._forwarder = site.config.door, EventForwarder(site)
        self._alarms = AlarmExchange(site, LOCAL_DOOR)
        self._door_status: Document = {}
        self._change_check_due_at = 0.0
        self._pending_report: Document | None = None
        self._station_nonce = ""
        self._state: Document = {}
        self._reported_uses: dict[str, str] = {}
        self._due_at, self._uses_due_at, self._retry_seconds = 0.0, 0.0, _RETRY_SECONDS

    def build_report(self, state: Document) -> bytes | None:
        """Return the next encrypted report, which includes `state`, or None if no report is due."""
        now = time.monotonic()
        is_due = now >= self._due_at or (not self._pending_report and state != self._state)
        if not is_due and (self._pending_report or now < self._change_check_due_at):
            return None
        door_status, event_fields = self._read_door_status(), self._forwarder.build_batch()
        self._change_check_due_at = now + _MIN_REPORT_INTERVAL_SECONDS
        if not (is_due or "events" in event_fields or door_status != self._door_status):
            return None
        message_fields = {"nonce": generate_nonce(), "echo": self._station_nonce} | self._read_uses()
        self._state, self._door_status = state, door_status
        self._pending_report = state | door_status | event_fields | message_fields
        self._due_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(self._retry_seconds * 2, REPORT_INTERVAL_SECONDS)
        return seal_document(self._pair_key, "report", self._pending_report)

    def _read_uses(self) -> Document:
        """Return the report fields with the unreported last-use times, or {} if they were read recently.

        Reading them scans the roster, so a report that only confirms a change omits them.
        """
        if time.monotonic() < self._uses_due_at:
            return {}
        rows = self._roster.get_last_used_times().items()
        uses = dict(
            islice((row for row in rows if self._reported_uses.get(row[0]) != row[1]), _MAX_REPORT_USES)
        )
        return {"uses": uses, "more_uses": len(uses) == _MAX_REPORT_USES}

    def request_report(self) -> None:
        """Send a report soon, because only a reply can confirm that the station's position has changed."""
        self._due_at = min(self._due_at, time.monotonic() + _RETRY_SECONDS)

    def _read_door_status(self) -> Document:
        open_hours = read_open_hours(self._roster)
        return {
            "condition": self._get_condition(),
            "site_lockdown": read_site_lockdown(self._roster),
            "own_lockdown": is_in_local_lockdown(self._roster),
            "open_hours": open_hours and open_hours.schedule,
            "unattended": bool(open_hours and open_hours.unattended),
            "method": self._door_settings.method,
            "alarms": self._alarms.export_alarms(),
        }

    def reduce_retry_delay(self) -> None:
        """Retry an unacknowledged report soon, because the station may be back online."""
        if self._pending_report:
            self.request_report()

    def handle_reply(self, payload: bytes) -> Document | None:
        """Decrypt and return the station's reply in `payload`.

        Return None if the reply fails authentication, or does not echo the nonce of the pending report.
        """
        if payload == REPORT_REQUEST:
            self.request_report()
            return None
        reply, report = unseal_document(self._pair_key, "reply", payload), self._pending_report
        if not reply or not report or reply["echo"] != report["nonce"]:
            return None
        self._alarms.merge_alarms(reply.get("alarms", []))
        reply["report"], self._forwarder.cursor = report, reply.get("mark")
        self._station_nonce, self._pending_report, self._retry_seconds = reply["nonce"], None, _RETRY_SECONDS
        now = time.monotonic()
        if not reply["stored"]:
            # A station that rejects the nonce has restarted and may have been restored, so resend all uses.
            self._reported_uses, self._uses_due_at = {}, 0.0
            self._due_at = now + _RETRY_SECONDS if reply["is_fresh"] else 0.0
            return reply
        if "uses" in report:
            self._reported_uses |= report["uses"]
            self._uses_due_at = 0.0 if report["more_uses"] else now + REPORT_INTERVAL_SECONDS
        self._due_at = self._uses_due_at
        if self._alarms.has_merge_failed:
            self.request_report()
        return reply
