"""The sweep of a motorised lens for the position at which a hand is sharpest."""

import math
import time

from edge.errors import CaptureError
from hw.camera import Camera
from models.liveness import estimate_edge_variance
from models.reasons import CaptureRejectedError
from models.segmentation.arfs import segment_hand

# From 0.5 to 12.5 dioptres. A quarter of a dioptre, the largest error, blurs by at most half a pixel.
_SWEEP_DISTANCES_MM = [round(2000 / step) for step in range(1, 26)]


def find_focus(camera: Camera, timeout: float) -> int:
    """Focus `camera` on a correctly exposed hand under steady white light, and return the best `focus_mm`.

    The result is a lens position, and may differ from the real distance: modules vary, and gravity displaces
    a lens that points upward. Raise CaptureError if no sweep finds a hand within about `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while True:
        variances = [_measure_blur_variance(camera, focus_mm) for focus_mm in _SWEEP_DISTANCES_MM]
        best_index = variances.index(min(variances))
        # If a neighbouring step shows no hand, the hand may have been absent at the true minimum.
        if math.inf not in variances[max(best_index - 1, 0) : best_index + 2]:
            camera.set_focus(focus_mm := _SWEEP_DISTANCES_MM[best_index])
            return focus_mm
        if time.monotonic() > deadline:
            raise CaptureError("the settings were not changed, because the hand left during the focus sweep")


def _measure_blur_variance(camera: Camera, focus_mm: int) -> float:
    """Return the blur variance of the hand's edges at `focus_mm`, or infinity if no hand is found."""
    camera.set_focus(focus_mm)
    frame = camera.capture_frame("white")
    try:
        return estimate_edge_variance(frame, segment_hand(frame))
    except CaptureRejectedError:
        return math.inf
