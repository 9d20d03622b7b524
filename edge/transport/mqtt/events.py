"""Publishes the audit log in order. The log serves as the queue, so an outage loses no event."""

import json
import time

from edge.domain.events import RESTORED, StoredEvent
from edge.store.log.reader import ALL_EVENTS, EventFilter
from edge.store.log.voided_grants import EffectiveEventReader, UnloggedVoidsCallback
from edge.store.log.writer import AuditLog
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.mqtt.discovery import ACCESS_TYPES

CURSOR_KEY = "mqtt_published"
MAX_ACCESS_AGE_SECONDS = 5  # An automation must not act on an older decision.
_PAGE_SIZE = 200
_DELIVERY_GRACE_SECONDS = 1.0
_PRIVATE_FIELDS = ("actor", "detail", "hash")  # `actor` is an account name; `detail` may contain free text.


def init_cursor(log: AuditLog) -> None:
    """Create the publishing cursor in `log`, if it does not exist.

    The cursor is the sequence number of the last published event. A new cursor points just before the latest
    `started` or `restored` event, so that older events are not published.
    """
    if log.db.get_meta(CURSOR_KEY) is None:
        start_events = log.get_latest(1, EventFilter(types=["started", RESTORED]))
        log.db.set_meta(CURSOR_KEY, start_events[0].seq - 1 if start_events else log.get_last_seq())


class EventPublisher:
    """A publisher of the audit events after the stored cursor.

    Every event is published to the `events` topic. Recent access decisions are also published to the `access`
    topic.
    """

    def __init__(
        self, log: AuditLog, connection: MqttConnection, topic_root: str, voided_grants: UnloggedVoidsCallback
    ) -> None:
        self._log, self._connection, self._topic_root = log, connection, topic_root
        self._event_reader = EffectiveEventReader(log, voided_grants)
        self._sent_seq = self._committed_seq = self._pending_seq = int(log.db.get_meta(CURSOR_KEY))
        self._backlog_end_seq = log.get_last_seq()
        self._commit_due_at = 0.0

    def publish_page(self) -> bool:
        """Publish up to `_PAGE_SIZE` events, and return whether more may remain."""
        rows = list(map(StoredEvent._make, self._log.fetch_page(self._sent_seq, _PAGE_SIZE)))
        for event in self._event_reader.to_effective_events(rows, ALL_EVENTS):
            self._publish_event(event)
            self._sent_seq = event.seq
        self._connection.wait_for_acks()
        self._advance_cursor()
        return len(rows) == _PAGE_SIZE

    def _publish_event(self, event: StoredEvent) -> None:
        fields = {key: value for key, value in event._asdict().items() if key not in _PRIVATE_FIELDS}
        fields["clock_trusted"] = bool(event.clock_trusted)
        if event.type in ACCESS_TYPES:  # The `reason` of a denial does not indicate duress.
            fields["duress"] = "duress" in event.details
        self._connection.publish(f"{self._topic_root}/events", json.dumps(fields))
        if event.type in ACCESS_TYPES and event.seq > self._backlog_end_seq and self._is_recent(event):
            # Check that the broker responds, because a stalled broker would deliver the message late.
            self._connection.wait_for_acks()
            if self._is_recent(event):
                message = json.dumps({"event_type": event.type} | fields)
                self._connection.publish(
                    f"{self._topic_root}/access", message, expiry_seconds=MAX_ACCESS_AGE_SECONDS
                )

    def _is_recent(self, event: StoredEvent) -> bool:
        return (
            abs((self._log.signing_context.clock.now() - event.instant).total_seconds())
            < MAX_ACCESS_AGE_SECONDS
        )

    def _advance_cursor(self) -> None:
        """Store the cursor for the events that were acknowledged at least `_DELIVERY_GRACE_SECONDS` ago.

        A broker may crash between acknowledging an event and delivering the event. The cursor is therefore
        stored only after the broker acknowledges a later message, which shows that the broker is still
        running.
        """
        if time.monotonic() < self._commit_due_at:
            return
        if self._pending_seq > self._committed_seq:
            self._connection.publish(f"{self._topic_root}/availability", "online", retain=True)
            self._connection.wait_for_acks()
            self._log.db.set_meta(CURSOR_KEY, self._pending_seq)
            self._committed_seq = self._pending_seq
        self._pending_seq, self._commit_due_at = self._sent_seq, time.monotonic() + _DELIVERY_GRACE_SECONDS
