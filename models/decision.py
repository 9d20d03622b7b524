"""The recognition result for one presentation."""

from dataclasses import dataclass

from models.capture import Light
from models.reasons import Reason


@dataclass(frozen=True)
class Decision:
    """The outcome of recognising one capture. `hand_id` is the matched hand, or None if there is no match.

    `two_light_check` is true if the liveness check that compares the blue and white frames applied to the
    capture, `shape_check` if the finger roundness check applied, and `vein_check` if the vein check did.
    """

    reason: Reason
    hand_id: str | None = None
    spectrum: Light | None = None  # the last light that was compared
    score: float | None = None  # of the best match, in standard deviations above the impostor mean
    two_light_check: bool = False
    shape_check: bool = False
    vein_check: bool = False
    detail: str = ""  # for a rejected capture, the measurement and its limit

    @property
    def was_compared(self) -> bool:
        """Return whether the gallery was searched. A search counts as an attempt, regardless of `reason`."""
        return self.spectrum is not None
