"""Recognition of one presentation, with retries on new frames while the hand stays in the box."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from edge.daemon.admission.hand_authenticator import RecognitionResult
from edge.daemon.capture.hand_detector import HandDetector
from hw.feedback import Feedback
from hw.signals import Signal
from models.capture import Image
from models.reasons import Reason

if TYPE_CHECKING:
    from edge.site.recogniser import Recogniser
    from models.decision import Decision

# Each comparison is allotted a smaller fraction of the false-admission rate than the previous comparison.
MAX_COMPARISONS = 3

_PROMPT_BY_REASON = {
    Reason.FINGERS_NOT_FOUND: Signal.SPREAD_FINGERS,
    Reason.TOO_MUCH_HIDDEN: Signal.SPREAD_FINGERS,
    Reason.LIGHTS_DISAGREE: Signal.HOLD_STILL,
    Reason.TOO_LITTLE_TEXTURE: Signal.HOLD_STILL,
    Reason.NO_MATCH: Signal.HOLD_STILL,
}


def recognise_with_retries(
    detector: HandDetector,
    recogniser: "Recogniser",
    feedback: Feedback,
    claimed_person_id: str | None,
    retry_seconds: float,
) -> RecognitionResult:
    """Run `recogniser` on a hand that is already still, retrying on new frames from `detector`.

    If `claimed_person_id` is given, only that person's hands are compared. `feedback` plays the prompts
    between retries. Retries end at a match, after `retry_seconds` or after `MAX_COMPARISONS` comparisons. A
    failed liveness check is not retried, because that would give a spoof further attempts.
    """
    decisions: list[Decision] = []
    deadline = time.monotonic() + retry_seconds
    comparison_count, last_prompt = 0, None
    while True:
        started_at = time.monotonic()
        decisions.append(
            decision := _recognise_once(detector, recogniser, claimed_person_id, comparison_count)
        )
        if decision.reason is Reason.MATCH:
            return RecognitionResult(decision, started_at, len(decisions), counts_as_failure=False)
        comparison_count += decision.was_compared
        if (
            decision.reason.is_suspicious
            or comparison_count == MAX_COMPARISONS
            or time.monotonic() >= deadline
        ):
            break
        if (prompt := _PROMPT_BY_REASON.get(decision.reason, Signal.REPOSITION_HAND)) is not last_prompt:
            feedback.play_signal(last_prompt := prompt)
        if not detector.wait_until_still():
            break
    return RecognitionResult(
        _select_decision(decisions),
        started_at,
        len(decisions),
        bool(comparison_count or decision.reason.is_suspicious),
    )


def _recognise_once(
    detector: HandDetector, recogniser: "Recogniser", claimed_person_id: str | None, attempt: int
) -> "Decision":
    """Capture the hand and recognise it. The infrared frame is exposed on another thread meanwhile."""
    capture = detector.start_capture()
    with ThreadPoolExecutor(1, "infrared") as executor:
        infrared_future = executor.submit(detector.finish_capture)

        def wait_for_infrared() -> Image:
            infrared_frame = infrared_future.result()
            assert infrared_frame is not None
            return infrared_frame

        recogniser.refresh_gallery()
        has_vein_check = detector.can_check_veins and detector.has_infrared_frame
        decision = recogniser.recognise_capture(
            capture, claimed_person_id, attempt, wait_for_infrared if has_vein_check else None
        )
        infrared_future.result()  # A CameraError overrides the decision.
    return decision


def _select_decision(decisions: list["Decision"]) -> "Decision":
    """Select from `decisions` a non-match, else a liveness failure, else the most frequent reason.

    In a tie the earliest decision is selected, because the last capture often shows the hand being removed.
    """
    reason_counts = Counter(decision.reason for decision in decisions)
    return max(
        decisions,
        key=lambda decision: (
            decision.reason is Reason.NO_MATCH,
            decision.reason.is_suspicious,
            reason_counts[decision.reason],
        ),
    )
