"""Access decisions: evaluate the policy, commit the event to the audit log, and only then unlock."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from edge.daemon.admission.door import DoorController
from edge.daemon.admission.modes import ModeController
from edge.daemon.admission.panel import PanelConnection
from edge.daemon.runtime.event_queue import LOCK_TIMEOUT_SECONDS, EventQueue
from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.domain.door_conditions import PANEL_OFFLINE, DoorConditions
from edge.domain.events import DENIED, GRANTED, NewEvent
from edge.domain.people import Factor, Person
from edge.domain.policy import PolicyDecision, format_factors
from edge.errors import InputError, SiteDataError
from edge.operations.decision import RECORD_CORRUPT, decide_access
from edge.site import Site
from hw.feedback import Feedback
from hw.signals import Signal

# Both timeouts start at `AuthenticationAttempt.started_at`. After the actuation timeout the person may have
# left.
# The decision timeout is shorter, so that a grant can be committed before the actuation timeout expires.
DECISION_TIMEOUT_SECONDS, ACTUATION_TIMEOUT_SECONDS = 5.0, 10.0
_DISK_PROBE_TTL_SECONDS = 0.5
# A grant is voided if it was committed but not executed. Log readers need the grant's sequence number only
# until the denial that voids the grant is committed.
_MAX_VOIDED_GRANTS = 1000


@dataclass(frozen=True)
class AuthenticationAttempt:
    """The factors presented at the door, and the person that the factors identify, if any.

    `spectrum` is the light under which a hand was matched, and `score` is the match score. `detail` contains
    extra fields for the audit event.
    """

    presented_factors: frozenset[Factor]
    started_at: float  # Monotonic time at which the capture began or the code arrived.
    person_id: str | None = None
    is_duress: bool = False
    card_number: str | None = None  # As `str(Card)`.
    spectrum: str | None = None
    score: float | None = None
    detail: dict[str, Any] = field(default_factory=dict)
    credential_ids: frozenset[str] = frozenset()  # The ids of the hand, PIN or card.

    def merge_with(self, earlier_attempt: "AuthenticationAttempt") -> "AuthenticationAttempt":
        """Return a copy that adds the factors and credentials of `earlier_attempt`.

        The copy's `person_id` comes from `earlier_attempt`.
        """
        return replace(
            self,
            presented_factors=self.presented_factors | earlier_attempt.presented_factors,
            is_duress=self.is_duress or earlier_attempt.is_duress,
            credential_ids=self.credential_ids | earlier_attempt.credential_ids,
            person_id=earlier_attempt.person_id,
            card_number=self.card_number or earlier_attempt.card_number,
        )

    def to_event(self, event_type: str, reason: str) -> NewEvent:
        elapsed_ms = round((time.monotonic() - self.started_at) * 1000, 1)
        duress_detail = {"duress": True} if self.is_duress else {}
        detail = {"method": format_factors(self.presented_factors), **self.detail} | duress_detail
        return NewEvent(
            event_type, self.person_id, reason, self.spectrum, self.score, elapsed_ms, detail=detail
        )


@dataclass(frozen=True)
class AccessResult:
    is_granted: bool
    reason: str
    seq: int | None  # The event's sequence number, or None if the event is queued and not yet committed.


class AccessController:
    """Grants or denies access.

    Each `request_access` or `deny_access` call produces one result and one LED and buzzer signal. If an OSDP
    `panel` is configured, a grant is sent to the panel as a card read. Otherwise a grant unlocks the door.
    """

    def __init__(
        self,
        door: DoorController,
        mode_controller: ModeController,
        panel: PanelConnection | None,
        feedback: Feedback,
        event_queue: EventQueue,
        health: HealthMonitor,
    ) -> None:
        self._door, self._mode_controller, self._panel = door, mode_controller, panel
        self._feedback, self._event_queue, self._health = feedback, event_queue, health
        self._grant_lock = threading.Lock()
        self._voided_grants: deque[int] = deque(maxlen=_MAX_VOIDED_GRANTS)

    def prepare_log_write(self) -> None:
        """Schedule a dummy commit to audit.db on the log thread, to test the disk during recognition."""
        self._event_queue.request_disk_probe()

    def get_conditions(self, site: Site) -> DoorConditions:
        """Return the conditions for `decide_access`.

        They omit the faults and throttles that stop an attempt before it reaches this class, and the log's
        fault, because only a commit can show that the log is still unwritable.
        """
        return replace(
            DoorConditions.from_config(site.config),
            blocking_fault=next(iter(self._health.get_fault_causes(FaultSeverity.BLOCKS_ENTRY)), None),
            is_upgrading=site.paths.upgrade_snapshot.exists(),
            is_clock_trusted=site.clock.is_trusted(),
            is_panel_online=not self._panel or self._panel.active_outputs is not None,
        )

    def evaluate_policy(
        self, site: Site, attempt: AuthenticationAttempt
    ) -> tuple[Person | None, PolicyDecision]:
        """Return the person and the decision for `attempt` at this instant, as `decide_access` does."""
        return decide_access(
            site,
            self.get_conditions(site),
            attempt.person_id or "",
            attempt.presented_factors,
            site.clock.now(),
            attempt.credential_ids,
        )

    def request_access(self, site: Site, attempt: AuthenticationAttempt) -> AccessResult:
        """Grant or deny `attempt` according to the policy, log the result and play the feedback signal."""
        person, decision = self.evaluate_policy(site, attempt)
        # The corrupt row may have identified the wrong person, so deny this attempt even after a repair.
        if decision.reason == RECORD_CORRUPT:
            site.roster.try_repair_rows()
        if person is None or not decision.is_allowed:
            signal = (
                Signal.ENTER_CODE
                if decision.needs_second_factor and "hand" in attempt.presented_factors
                else Signal.DENIED
            )
            return self.deny_access(site, attempt, decision.reason, signal)
        attempt = replace(attempt, card_number=attempt.card_number or person.card)
        with self._grant_lock:
            if self._panel and not self._panel.wait_for_poll(person.id):
                return self.deny_access(site, attempt, PANEL_OFFLINE)
            result = self._grant_access(
                site, person, replace(attempt, detail=attempt.detail | decision.grant_detail)
            )
        if not result.is_granted:
            self._feedback.play_signal(Signal.DENIED)
            return result
        if not self._panel:  # A panel signals the grant with its own LED and buzzer commands.
            self._feedback.play_signal(Signal.GRANTED)
        self._mode_controller.record_entry_time(site)
        try:
            site.roster.record_use(person.id)
        except SiteDataError as error:
            self._event_queue.record_event("fault", reason="last_use", detail={"cause": str(error)})
        return result

    def deny_access(
        self, site: Site, attempt: AuthenticationAttempt, reason: str, signal: Signal = Signal.DENIED
    ) -> AccessResult:
        """Log `attempt` as denied for `reason`, and play `signal`. If the commit fails, queue the event."""
        event = attempt.to_event(DENIED, reason)
        if (seq := self._commit_events(site, lambda: [event])) is None:
            self._event_queue.add(event)
        self._feedback.play_signal(signal)
        return AccessResult(False, reason, seq)

    def get_voided_grants(self) -> list[int]:
        """Return the sequence numbers of recent grants that were committed but not executed.

        Blocks while a grant is in progress.
        """
        with self._grant_lock:
            return list(self._voided_grants)

    def _grant_access(self, site: Site, person: Person, attempt: AuthenticationAttempt) -> AccessResult:
        """Commit and execute a grant of `attempt` to `person`.

        If the execution fails, queue a denial that voids the grant. The policy is re-evaluated after each
        blocking step: acquiring the log's write lock, and the commit.
        """
        reason = "duress" if attempt.is_duress else "match" if "hand" in attempt.presented_factors else "code"
        denial_reason: str | None = None

        def build_events() -> list[NewEvent]:
            nonlocal denial_reason
            denial_reason = self._get_denial_reason(site, attempt, DECISION_TIMEOUT_SECONDS)
            if denial_reason:
                return [attempt.to_event(DENIED, denial_reason)]
            return [attempt.to_event(GRANTED, reason)]

        needs_disk_probe = time.monotonic() - self._event_queue.last_disk_probe_time > _DISK_PROBE_TTL_SECONDS
        if (seq := self._commit_events(site, build_events, probe_disk=needs_disk_probe)) is None:
            denial_reason = denial_reason or "log_unwritable"
            self._event_queue.add(attempt.to_event(DENIED, denial_reason))
        elif not denial_reason and (denial_reason := self._execute_grant(site, person, attempt, seq)):
            self._voided_grants.append(seq)
            voided_attempt = replace(attempt, detail=attempt.detail | {"withdraws": seq})
            self._event_queue.add(voided_attempt.to_event(DENIED, denial_reason))
            seq = None
        return AccessResult(not denial_reason, denial_reason or reason, seq)

    def _get_denial_reason(
        self, site: Site, attempt: AuthenticationAttempt, timeout_seconds: float
    ) -> str | None:
        """Return the reason to deny `attempt`, or None if the grant can proceed.

        The attempt is denied if the policy denies it, or if it started more than `timeout_seconds` ago.
        """
        try:
            decision = self.evaluate_policy(site, attempt)[1]
        except (SiteDataError, InputError):
            return "error"
        if not decision.is_allowed:
            return decision.reason
        return "too_late" if time.monotonic() - attempt.started_at > timeout_seconds else None

    def _execute_grant(
        self, site: Site, person: Person, attempt: AuthenticationAttempt, seq: int
    ) -> str | None:
        """Release the door for `attempt`, or send the card read of `person` to the panel.

        `seq` is the grant's sequence number. Return None on success, or else the denial reason.
        """
        if denial_reason := self._get_denial_reason(site, attempt, ACTUATION_TIMEOUT_SECONDS):
            return denial_reason
        if self._panel:
            recheck_access = partial(self._get_denial_reason, site, attempt, ACTUATION_TIMEOUT_SECONDS)
            return self._panel.send_card_read(person.id, str(attempt.card_number), seq, recheck_access)
        if not self._door.release(attempt.started_at + ACTUATION_TIMEOUT_SECONDS):
            return "lockdown" if self._door.is_locked_down else "too_late"
        return None

    def _commit_events(
        self, site: Site, build_events: Callable[[], list[NewEvent]], probe_disk: bool = False
    ) -> int | None:
        """Commit `build_events()` and return the sequence number. On failure, set a fault and return None.

        If `probe_disk` is true, check for a stalled disk first.
        """
        try:
            if probe_disk:  # Detect a stalled disk first: a commit that has begun cannot be cancelled.
                site.audit.probe_disk()
            with site.audit.db.busy_timeout(LOCK_TIMEOUT_SECONDS):
                return site.audit.append_under_lock(build_events)
        except (SiteDataError, OSError) as error:
            self._health.set_fault("log", str(error))
            return None
