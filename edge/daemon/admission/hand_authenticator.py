"""Authentication of hands, on the capture thread. Each presentation yields exactly one access result."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from edge.daemon.admission.access_controller import AccessController, AccessResult, AuthenticationAttempt
from edge.daemon.admission.code_authenticator import CodeAuthenticator, PendingFirstFactor
from edge.domain.guess_limiter import GuessLimiter, build_presentation_throttle
from edge.domain.settings.door import DoorSettings
from edge.domain.throttle import Throttle
from edge.site import Site
from hw.errors import CameraError
from hw.signals import Signal
from models.reasons import Reason

if TYPE_CHECKING:
    from models.decision import Decision

# A person id with no templates. Verification against this id is indistinguishable from any other non-match.
_DUMMY_PERSON_ID = "nobody"


@dataclass(frozen=True)
class RecognitionResult:
    """The recognition decision for one presentation, which may include several captures."""

    decision: "Decision"
    started_at: float  # Monotonic time at which the last capture began.
    capture_count: int
    # True if the hand did not match, and a capture was either compared or failed a liveness check.
    counts_as_failure: bool


RecogniseCallback = Callable[[str | None], RecognitionResult]
"""Matches the hand in the box against the person with the given id, or the whole gallery if it is None."""


class HandAuthenticator:
    def __init__(
        self,
        settings: DoorSettings,
        access_controller: AccessController,
        code_authenticator: CodeAuthenticator,
        limiter: GuessLimiter,
    ) -> None:
        self._access_controller, self._code_authenticator = access_controller, code_authenticator
        self._limiter, self.throttle = limiter, limiter.throttles["hand"]
        # While `throttle` is active, a hand is verified only against the owner of a pending PIN or card.
        # These throttles limit the failures for each owner.
        self._throttles_by_person: dict[str, Throttle] = defaultdict(
            lambda: build_presentation_throttle(settings)
        )
        self.last_result: AccessResult | None = None

    @property
    def is_hand_expected(self) -> bool:
        """Whether a PIN or card is pending as a first factor."""
        return self._code_authenticator.first_factor is not None

    def list_throttled_methods(self, person_id: str | None, now: float) -> list[str]:
        """Return the combinations of factors that `authenticate_hand` would deny `person_id` as throttled."""
        if not self.throttle.get_remaining_seconds(now):
            return []
        is_person_throttled = person_id is not None and not self._get_person_throttle(person_id, now)
        return ["hand", *["card+hand", "code+hand"] * is_person_throttled]

    def authenticate_hand(
        self,
        site: Site,
        recognise_hand: RecogniseCallback,
        is_box_in_use: Callable[[], bool],
        missing_check_reason: str | None,
    ) -> None:
        """Call `recognise_hand`, grant or deny access, and store the outcome in `last_result`.

        `missing_check_reason` is set if the shape check or the vein check is unavailable. The hand is then
        verified only against the owner of a pending PIN or card, and is denied with that reason if there is
        none. A match is denied if `is_box_in_use()` is true after recognition.
        """
        now = time.monotonic()
        first_factor = self._code_authenticator.pop_first_factor(now)
        is_throttled = bool(self.throttle.get_remaining_seconds(now))
        hand_only_attempt = AuthenticationAttempt(frozenset({"hand"}), now)
        if missing_check_reason and not first_factor:
            self.last_result = self._access_controller.deny_access(
                site, hand_only_attempt, missing_check_reason, Signal.ENTER_CODE
            )
            return
        requires_code = is_throttled or missing_check_reason is not None
        # A throttled code may be an impostor's guess, which must not cause the next member to be denied.
        # Unless a code is required, the hand is then matched against the whole gallery.
        attempt = (
            hand_only_attempt.merge_with(first_factor.attempt)
            if first_factor and (requires_code or not first_factor.is_throttled)
            else hand_only_attempt
        )
        throttle = self._get_person_throttle(attempt.person_id, now) if is_throttled else self.throttle
        if not throttle and not (first_factor and first_factor.is_throttled):
            self.last_result = self._access_controller.deny_access(site, attempt, "throttled")
            return
        claimed_person_id = (attempt.person_id if throttle else None) or (
            _DUMMY_PERSON_ID if requires_code else None
        )
        # An exception counts as a failure too, or blinding the camera would discard failed comparisons.
        counts_as_failure = True
        self._access_controller.prepare_log_write()
        try:
            result = recognise_hand(claimed_person_id)
            counts_as_failure = result.counts_as_failure
            self.last_result = self._handle_recognition_result(
                site, attempt, first_factor, result, is_box_in_use()
            )
        except Exception as error:
            reason = "camera_fault" if isinstance(error, CameraError) else "error"
            self.last_result = self._access_controller.deny_access(site, attempt, reason)
            raise
        finally:
            if throttle and counts_as_failure:
                throttle.record_failure(time.monotonic())
                self._limiter.record_guess("hand", time.monotonic())
        # Only a grant resets the throttle: a person whose access was revoked can still produce a match.
        if throttle and self.last_result.is_granted:
            throttle.clear()
            self._limiter.discount_guess("hand", time.monotonic())

    def _get_person_throttle(self, person_id: str | None, now: float) -> Throttle | None:
        """Return the throttle for `person_id`, or None if `person_id` is None or is throttled at `now`."""
        return (
            self._throttles_by_person[person_id]
            if person_id and not self._throttles_by_person[person_id].get_remaining_seconds(now)
            else None
        )

    def _handle_recognition_result(
        self,
        site: Site,
        attempt: AuthenticationAttempt,
        first_factor: PendingFirstFactor | None,
        result: RecognitionResult,
        is_box_in_use: bool,
    ) -> AccessResult:
        decision = result.decision
        attempt = replace(
            attempt, started_at=result.started_at, spectrum=decision.spectrum, score=decision.score
        )
        checks = {"shape_check": decision.shape_check, "vein_check": decision.vein_check}
        attempt = replace(attempt, detail={"captures": result.capture_count, **checks})
        if decision.reason is not Reason.MATCH:
            return self._access_controller.deny_access(site, attempt, decision.reason)
        if not (hand := site.roster.find_hand(decision.hand_id or "")):
            return self._access_controller.deny_access(site, attempt, "erased")
        if is_box_in_use:
            return self._access_controller.deny_access(site, attempt, "box_in_use")
        attempt = replace(attempt, credential_ids=attempt.credential_ids | {hand.id})
        if first_factor and first_factor.attempt.person_id == hand.person:
            attempt = attempt.merge_with(first_factor.attempt)
        is_duress = attempt.is_duress or hand.duress
        return self._access_controller.request_access(
            site, replace(attempt, person_id=hand.person, is_duress=is_duress)
        )
