"""The result types of segmentation. All lengths and points are in frame pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel_helper

Points = NDArray[np.complex128]
FINGER_NAMES = ("thumb", "index", "middle", "ring", "little")
# Open hands under white light have a fit cost of about 10 in all three databases, and 95% are below
# `GOOD_FIT_COST`. With a missing finger the cost is at most 28. Closed hands that failed to match had a cost
# of 40 or more.
GOOD_FIT_COST, PLAUSIBLE_FIT_COST, MAX_FIT_COST = 20.0, 38.0, 58.0
NOT_OPEN_MESSAGE = "the fingers look closed or curled"


class Finger(NamedTuple):
    """A finger's straight axis, from `base` (level with the adjacent valleys) to `tip`.

    If the fingertip is out of frame, bent or amputated, `tip` is extrapolated and `visible_fraction` is below
    1.
    """

    base: complex
    tip: complex
    width: float
    visible_fraction: float = 1.0

    @property
    def length(self) -> float:
        return abs(self.tip - self.base)

    @property
    def direction(self) -> complex:
        return (self.tip - self.base) / self.length


ABSENT_FINGER = Finger(0j, 0j, 0.0, 0.0)


@kernel_helper
def is_present(finger: Finger) -> bool:
    return finger.width > 0


@dataclass(frozen=True)
class SegmentedHand:
    """The outline and landmarks of a hand.

    `fingers` is keyed by finger name, and omits absent fingers. `is_left` assumes that the frame is not
    mirrored.
    """

    fingers: dict[str, Finger]
    valleys: tuple[complex, complex, complex]  # index-middle, middle-ring, ring-little
    is_left: bool
    outline: Points
    fit_cost: float = 0.0  # from `fit_hand_model`; lower is better
    is_curled: bool = False  # at least three fingers end inside the frame, and all of those are too short
    fills_frame: bool = False

    @property
    def ordered_fingers(self) -> tuple[Finger, ...]:
        """Return the four fingers, without the thumb, from left to right when the tips point up.

        A missing finger is `ABSENT_FINGER`.
        """
        return tuple(
            self.fingers.get(name, ABSENT_FINGER)
            for name in (FINGER_NAMES[1:] if self.is_left else FINGER_NAMES[:0:-1])
        )

    @property
    def is_open(self) -> bool:
        """Return False for a closed or curled hand, whose regions are likely to be mislocated."""
        return self.fit_cost < PLAUSIBLE_FIT_COST and not self.is_curled
