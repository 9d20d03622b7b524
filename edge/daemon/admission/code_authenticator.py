"""Authentication of PINs and cards, on a separate thread that a camera fault cannot block."""

import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from edge.daemon.admission.access_controller import AccessController, AuthenticationAttempt
from edge.daemon.admission.code_checker import CheckedCode, CodeChecker, CodeInput
from edge.daemon.runtime.worker import Worker
from edge.domain.guess_limiter import build_pin_throttle
from edge.domain.policy import HAND_REQUIRED
from edge.domain.settings.model import Config
from edge.domain.throttle import RecentValues, Throttle
from edge.errors import ConflictError
from edge.site import Site
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS
from hw.feedback import Feedback
from hw.keypad import KeypadInput
from hw.signals import Signal

_MAX_PENDING_INPUTS = 16
_REFRESH_INTERVAL_SECONDS = 2.0
_UNKNOWN_CODE = "unknown_code"


@dataclass(frozen=True)
class PendingFirstFactor:
    """A PIN or a card that is waiting for a second factor."""

    attempt: AuthenticationAttempt
    code: CheckedCode
    # True if the code was entered during a wait, so the code may be invalid. Until the code's owner presents
    # a second factor, the LED and buzzer must not reveal whether the code was valid.
    is_throttled: bool
    is_logged: bool  # Whether a denial has already been logged for the code.


class CodeAuthenticator:
    """Turns keypad and card reader input into access requests or pending first factors."""

    def __init__(
        self, config: Config, access_controller: AccessController, feedback: Feedback, checker: CodeChecker
    ) -> None:
        self._config, self._access_controller, self._feedback = config, access_controller, feedback
        self._checker = checker
        self._pair_throttles: dict[str, Throttle] = defaultdict(lambda: build_pin_throttle(config.door))
        self._failed_pairs = RecentValues()
        self._pending_inputs: deque[CodeInput] = deque(maxlen=_MAX_PENDING_INPUTS)
        self._wake_event = threading.Event()
        self._lock = threading.Lock()
        self.first_factor: PendingFirstFactor | None = None
        self._card_queue: queue.SimpleQueue[str] | None = None
        self._is_capture_raw = False

    @contextmanager
    def capture_card(self, *, is_raw: bool = False) -> Iterator["queue.SimpleQueue[str]"]:
        """Yield a queue that receives the decimal value of the next card that nobody holds.

        With `is_raw`, it receives the text of the next read of any card, which then opens nothing. Raises
        ConflictError if another caller is already waiting for a card.
        """
        with self._lock:
            if self._card_queue:
                raise ConflictError("someone else is waiting for a card at this reader: try again soon")
            self._is_capture_raw = is_raw
            self._card_queue = card_queue = queue.SimpleQueue[str]()
        try:
            yield card_queue
        finally:
            if self._card_queue is card_queue:
                self._card_queue = None

    def is_pair_throttled(self, person_id: str | None, now: float) -> bool:
        """Return whether the card and PIN of `person_id` are denied as a pair if either has to wait."""
        throttle = self._pair_throttles.get(person_id or "")
        return bool(throttle and throttle.get_remaining_seconds(now))

    def enqueue_keypad_input(self, keypad_input: KeypadInput) -> None:
        # Card numbers are printed on the cards and are sequential, so a typed number is never a card.
        may_be_card = keypad_input.is_from_reader and self._config.box.does_keypad_read_cards
        self._enqueue_input(CodeInput(keypad_input.code, time.monotonic(), True, may_be_card))

    def enqueue_reader_input(self, keypad_input: KeypadInput) -> None:
        self._enqueue_input(
            CodeInput(keypad_input.code, time.monotonic(), False, keypad_input.is_from_reader)
        )

    def _enqueue_input(self, code_input: CodeInput) -> None:
        self._pending_inputs.append(code_input)
        self.wake_thread()

    def wake_thread(self) -> None:
        self._wake_event.set()

    def pop_first_factor(self, now: float, *, only_expired: bool = False) -> PendingFirstFactor | None:
        """Remove and return the pending first factor if it has not expired at `now`, else return None.

        If `only_expired` is true, invert the condition: remove and return only an expired first factor.
        """
        with self._lock:
            first_factor = self.first_factor
            if not first_factor:
                return None
            is_expired = now - first_factor.attempt.started_at > self._config.door.code_seconds
            if is_expired != only_expired:
                return None
            self.first_factor = None
        return first_factor

    def run(self, site: Site, worker: Worker) -> None:
        guess_monitor, next_refresh_time = self._checker.guess_monitor, 0.0
        while worker.should_continue():
            if time.monotonic() >= next_refresh_time:
                with suppress(*CORRUPT_RULE_ERRORS):  # The checks of the roster report corrupt data.
                    self._checker.refresh_faults(site)
                next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS
            guess_monitor.report_faults()
            guess_monitor.save_state_if_due(site)
            self._wake_event.wait(0.25)
            self._wake_event.clear()
            self._deny_first_factor(site, self.pop_first_factor(time.monotonic(), only_expired=True))
            while self._pending_inputs:
                code_input = self._pending_inputs.popleft()
                try:
                    self._handle_input(site, code_input)
                except Exception:
                    self._access_controller.deny_access(site, code_input.build_anonymous_attempt(), "error")
                    raise
        guess_monitor.save_state(site)

    def _deny_first_factor(self, site: Site, first_factor: PendingFirstFactor | None) -> None:
        if first_factor and not first_factor.is_logged:
            reason = HAND_REQUIRED if first_factor.attempt.person_id else _UNKNOWN_CODE
            self._access_controller.deny_access(site, first_factor.attempt, reason)

    def _handle_input(self, site: Site, code_input: CodeInput) -> None:
        if self._is_capture_raw and code_input.may_be_card and self._send_to_capture(code_input.text):
            return
        code = self._checker.identify_code(site, code_input)
        is_unassigned = not code.owner or code.owner.is_removed
        if is_unassigned and code.card_value and self._send_to_capture(f"{code.card_value:010}"):
            return
        # Neither of these denials discards the pending first factor, because a reader may repeat its read.
        if code.owner and code.owner.is_removed:
            self._access_controller.deny_access(site, code.attempt, "credential_removed")
        elif self._checker.is_known_failure(code):
            self._access_controller.deny_access(site, code.attempt, _UNKNOWN_CODE)
        else:
            self._handle_code(site, code, self._checker.apply_limits(site, code))

    def _send_to_capture(self, text: str) -> bool:
        """Give `text` to the caller of `capture_card`. Return False if there is none."""
        if card_queue := self._card_queue:
            self._card_queue = None
            card_queue.put(text)
            self._feedback.play_signal(Signal.ACCEPTED)
        return bool(card_queue)

    def _handle_code(self, site: Site, code: CheckedCode, limit_reason: str | None) -> None:
        """Handle `code`. If `limit_reason` is set, respond in the same way whether or not it is valid."""
        attempt, first_factor = code.attempt, self.pop_first_factor(code.attempt.started_at)
        if first_factor and self._is_card_pin_pair(first_factor, code, bool(limit_reason)):
            self._access_controller.request_access(site, attempt.merge_with(first_factor.attempt))
            return
        is_same_owner = code.owner and first_factor and first_factor.attempt.person_id == attempt.person_id
        if first_factor and is_same_owner and not (limit_reason or first_factor.is_throttled):
            attempt = attempt.merge_with(first_factor.attempt)
        else:
            self._deny_first_factor(site, first_factor)
        if limit_reason:
            self._defer_code(site, code, limit_reason)
        elif not code.owner:
            self._access_controller.deny_access(site, attempt, _UNKNOWN_CODE)
        elif (
            code.owner.person.factors - attempt.presented_factors
            and self._access_controller.evaluate_policy(site, attempt)[1].needs_second_factor
        ):
            self.first_factor = PendingFirstFactor(attempt, code, is_throttled=False, is_logged=False)
            self._feedback.play_signal(Signal.ACCEPTED)
        else:
            self._access_controller.request_access(site, attempt)

    def _defer_code(self, site: Site, code: CheckedCode, limit_reason: str) -> None:
        """Make `code`, valid or not, the pending first factor, and deny it for `limit_reason`.

        A short PIN is not denied at a door where every PIN needs a second factor anyway.
        """
        is_throttled = limit_reason == "throttled"
        is_denied = is_throttled or self._checker.guess_monitor.strength.opens_alone
        self.first_factor = PendingFirstFactor(code.attempt, code, is_throttled=True, is_logged=is_denied)
        if not is_denied:
            self._feedback.play_signal(Signal.ACCEPTED)
            return
        signal = Signal.ACCEPTED if self._config.door.method == "code+hand" else Signal.DENIED
        # The log names the holder of a short PIN, who needs a new one.
        attempt = code.code_input.build_anonymous_attempt() if is_throttled else code.attempt
        self._access_controller.deny_access(site, attempt, limit_reason, signal)

    def _is_card_pin_pair(
        self, first_factor: PendingFirstFactor, code: CheckedCode, is_limited: bool
    ) -> bool:
        """Return whether `first_factor` and `code` are one person's card and PIN, in either order.

        If either was entered during a wait, it is a guess at the other's owner. A mismatch then counts as a
        failure for both owners, and the result is False while an owner is throttled.
        """
        if not (first_factor.code.card_value or code.card_value):
            return False
        first_attempt, attempt = first_factor.attempt, code.attempt
        is_pair = (
            first_attempt.person_id == attempt.person_id is not None
            and first_attempt.presented_factors != attempt.presented_factors
        )
        if not (is_limited or first_factor.is_throttled) or first_factor.code.digest == code.digest:
            return is_pair
        throttles = [
            self._pair_throttles[person_id]
            for person_id in {first_attempt.person_id, attempt.person_id}
            if person_id and not self._pair_throttles[person_id].get_remaining_seconds(attempt.started_at)
        ]
        if not is_pair and self._failed_pairs.add_value(frozenset({first_factor.code.digest, code.digest})):
            for throttle in throttles:
                throttle.record_failure(attempt.started_at)
        return is_pair and bool(throttles)
