"""OSDP reader mode: a grant is sent as a card read, and the access panel controls the lock."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from edge.daemon.admission.door import DoorController
from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import HealthMonitor
from edge.daemon.runtime.worker import Worker
from edge.domain.door_conditions import PANEL_OFFLINE
from edge.domain.events import NewEvent
from edge.site import Site
from edge.store.secrets import read_osdp_key, write_osdp_key
from hw.feedback import Feedback
from hw.osdp.cards import Card
from hw.signals import Signal

if TYPE_CHECKING:
    from hw.osdp.reader import OsdpReader

READ_TIMEOUT_SECONDS = 1.5  # A card read is dropped if the panel has not polled within this time.
_POLL_INTERVAL_SECONDS = 0.02
_MAX_REPLY_DELAY_SECONDS = 0.1  # A panel's reply timeout is 0.2 s.
_RECHECK_INTERVAL_SECONDS = 0.05
_STALL_MARGIN_SECONDS = 1.0
_KEY_CHECK_INTERVAL_SECONDS = 1.0
_OFFLINE_GRACE_SECONDS = 10.0
_NO_SECURE_CHANNEL_MESSAGE = (
    "no secure channel with the panel: check the wiring, osdp.address, osdp.baud and the key"
)


@dataclass
class _PendingCardRead:
    """A card read that is queued for the panel.

    `grant_seq` is the sequence number of the grant event. The read is dropped at the monotonic time
    `deadline`. `done_event` is set once the read has been sent or dropped.
    """

    person_id: str
    card: Card
    grant_seq: int
    deadline: float
    was_sent: bool = False
    done_event: threading.Event = field(default_factory=threading.Event)


class PanelConnection:
    """The OSDP connection to the access panel.

    Only the thread that calls `run` uses the serial port. The other public methods must not be called
    concurrently.

    A grant must be committed before its card read is sent, and should be committed only if the read can be
    sent. `AccessController` therefore waits for a poll first, and the reply to that poll is delayed while the
    grant is committed.
    """

    def __init__(
        self, door: DoorController, feedback: Feedback, event_queue: EventQueue, health: HealthMonitor
    ) -> None:
        self._door, self._feedback, self._event_queue, self._health = door, feedback, event_queue, health
        self._pending_reads: deque[_PendingCardRead] = deque()
        self._is_read_submitted = False  # Whether `_pending_reads[0]` has been passed to libosdp.
        self._poll_event: threading.Event | None = None  # Set by the next poll.
        self._read_queued_event = threading.Event()
        self._key = b""
        # The LED and buzzer outputs that the panel requests, or None while the panel is offline.
        self.active_outputs: str | None = None

    def wait_for_poll(self, person_id: str) -> bool:
        """Block until the panel polls.

        Log `read_dropped` for `person_id` and return False if the panel does not poll within
        `READ_TIMEOUT_SECONDS`. Return False immediately if the panel is offline.
        """
        if self.active_outputs is None:
            return False
        self._read_queued_event.clear()
        self._poll_event = poll_event = threading.Event()
        if not poll_event.wait(READ_TIMEOUT_SECONDS):
            self._poll_event = None
            self._event_queue.record_event("read_dropped", person=person_id, reason=PANEL_OFFLINE)
            return False
        return True

    def send_card_read(
        self, person_id: str, card_number: str, grant_seq: int, get_denial_reason: Callable[[], str | None]
    ) -> str | None:
        """Send `card_number` of `person_id` for the committed grant `grant_seq`.

        Return None if sent, else a denial reason. `get_denial_reason` is polled while the read is pending,
        and cancels the read by returning a reason.
        """
        card = Card.from_text(card_number)
        deadline = time.monotonic() + READ_TIMEOUT_SECONDS
        card_read = _PendingCardRead(person_id, card, grant_seq, deadline)
        self._pending_reads.append(card_read)
        self._read_queued_event.set()
        denial_reason = None
        while (
            not card_read.done_event.wait(_RECHECK_INTERVAL_SECONDS)
            and time.monotonic() < deadline + _STALL_MARGIN_SECONDS
        ):
            if denial_reason := denial_reason or get_denial_reason():
                card_read.deadline = -math.inf
        return None if card_read.was_sent else denial_reason or PANEL_OFFLINE

    def run(self, site: Site, worker: Worker) -> None:
        from hw.osdp.reader import OsdpReader

        bus_settings, self._key = site.config.osdp, read_osdp_key(site.keys)
        store_key = partial(self._store_key, site)
        try:
            with closing(
                OsdpReader(
                    str(bus_settings.port), bus_settings.baud, bus_settings.address, self._key, store_key
                )
            ) as reader:
                self._run_poll_loop(reader, worker, lambda: read_osdp_key(site.keys) != self._key)
        finally:
            self._set_active_outputs(None)
            while self._pending_reads:
                self._complete_read(was_sent=False)

    def _run_poll_loop(
        self, reader: "OsdpReader", worker: Worker, has_key_changed: Callable[[], bool]
    ) -> None:
        last_secure_time = last_key_check_time = time.monotonic()
        last_read: _PendingCardRead | None = None
        while worker.should_continue(_POLL_INTERVAL_SECONDS):
            now = time.monotonic()
            self._submit_next_read(reader, now)
            reader.process_commands(partial(self._wait_before_reply, reader))
            if last_read and reader.is_reply_lost:
                self._log_read(last_read, was_sent=False)
                self._feedback.play_signal(Signal.DENIED)
                return
            if self._is_read_submitted and reader.was_read_sent is not None:
                last_read = self._pending_reads[0]
                self._complete_read(reader.was_read_sent)
            reader.report_tamper(self._door.is_tampered)
            self._set_active_outputs(
                reader.indicators.get_active_outputs(time.monotonic()) if reader.is_secure else None
            )
            last_secure_time = now if reader.is_secure else last_secure_time
            self._health.set_fault(
                "panel",
                _NO_SECURE_CHANNEL_MESSAGE if now - last_secure_time > _OFFLINE_GRACE_SECONDS else None,
            )
            if now - last_key_check_time > _KEY_CHECK_INTERVAL_SECONDS:
                last_key_check_time = now
                if has_key_changed():
                    return

    def _wait_before_reply(self, reader: "OsdpReader") -> None:
        """Wake a thread that is blocked in `wait_for_poll`, and delay the reply of `reader` for that thread.

        The delay ends when the thread queues a card read, or after `_MAX_REPLY_DELAY_SECONDS`.
        """
        if (poll_event := self._poll_event) and not poll_event.is_set() and reader.is_secure:
            poll_event.set()
            self._read_queued_event.wait(_MAX_REPLY_DELAY_SECONDS)
            self._submit_next_read(reader, time.monotonic())

    def _submit_next_read(self, reader: "OsdpReader", now: float) -> None:
        while self._pending_reads and (now > self._pending_reads[0].deadline or not reader.is_secure):
            reader.cancel_read()
            self._complete_read(was_sent=False)
        if self._pending_reads and not self._is_read_submitted:
            reader.submit_read(self._pending_reads[0].card, self._pending_reads[0].deadline)
            self._is_read_submitted = True

    def _complete_read(self, was_sent: bool) -> None:
        self._is_read_submitted, card_read = False, self._pending_reads.popleft()
        self._log_read(card_read, was_sent)
        card_read.was_sent = was_sent
        card_read.done_event.set()

    def _log_read(self, card_read: _PendingCardRead, was_sent: bool) -> None:
        event_type, reason = ("read_sent", None) if was_sent else ("read_dropped", PANEL_OFFLINE)
        self._event_queue.add(
            NewEvent(event_type, card_read.person_id, reason, detail={"grant": card_read.grant_seq})
        )

    def _set_active_outputs(self, active_outputs: str | None) -> None:
        if active_outputs != self.active_outputs:
            self.active_outputs = active_outputs
            self._door.wake_thread()  # The door's thread updates the status LED.

    def _store_key(self, site: Site, key: bytes) -> None:
        write_osdp_key(site.keys, key)
        self._key = key
        self._event_queue.record_event("osdp_key_set", actor="panel")
