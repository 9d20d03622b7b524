"""An in-memory queue of audit events, for callers that must not block on the disk."""

import math
import threading
import time
from collections import deque
from dataclasses import replace
from datetime import timedelta
from typing import Any

from edge.clock import format_timestamp
from edge.domain.events import NewEvent
from edge.site import Site

MAX_PENDING_EVENTS = 10_000
LOCK_TIMEOUT_SECONDS = 5.0  # The maximum wait for the audit log's write lock.


class EventQueue:
    def __init__(self) -> None:
        self._pending_events: deque[tuple[float, NewEvent]] = deque()
        self._dropped_count = 0
        self._wake_event = threading.Event()
        self._write_lock = threading.Lock()
        self._is_disk_probe_requested = False
        self.last_disk_probe_time = -math.inf  # Monotonic time at which the latest disk probe finished.

    def record_event(self, event_type: str, **fields: Any) -> None:
        self.add(NewEvent(event_type, **fields))

    def add(self, event: NewEvent) -> None:
        """Queue `event`. If `MAX_PENDING_EVENTS` are already queued, drop it and count the drop."""
        if len(self._pending_events) < MAX_PENDING_EVENTS:
            self._pending_events.append((time.monotonic(), event))
        else:
            self._dropped_count += 1
        self.wake_thread()

    def request_disk_probe(self) -> None:
        self._is_disk_probe_requested = True
        self.wake_thread()

    def wake_thread(self) -> None:
        self._wake_event.set()

    def wait(self, timeout_seconds: float) -> None:
        self._wake_event.wait(timeout_seconds)
        self._wake_event.clear()

    def flush(self, site: Site) -> None:
        """Run any requested disk probe, then commit the queued events to the audit log.

        Each event is timestamped with the time at which it was queued. If the commit fails, the events stay
        queued.
        """
        with self._write_lock:
            if self._is_disk_probe_requested:
                self._is_disk_probe_requested = False
                site.audit.probe_disk()
                self.last_disk_probe_time = time.monotonic()
            if not (pending_events := self._pending_events.copy()):
                return
            now, wall_time, is_clock_trusted = time.monotonic(), site.clock.now(), site.clock.is_trusted()
            events = [
                replace(
                    event,
                    time=format_timestamp(wall_time - timedelta(seconds=now - queued_at)),
                    clock_trusted=is_clock_trusted,
                )
                for queued_at, event in pending_events
            ]
            if dropped_count := self._dropped_count:
                events.append(NewEvent("fault", reason="events_dropped", detail={"count": dropped_count}))
            with site.audit.db.busy_timeout(LOCK_TIMEOUT_SECONDS):
                site.audit.append_all(events)
            self._dropped_count -= dropped_count
            for _ in pending_events:
                self._pending_events.popleft()
