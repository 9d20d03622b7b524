"""Adaptive and Robust Finger Segmentation (ARFS): tries thresholds until the hand model fits the outline."""

from models.capture import Image
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.anatomy import fit_hand_model
from models.segmentation.hand import GOOD_FIT_COST, MAX_FIT_COST, PLAUSIBLE_FIT_COST, SegmentedHand
from models.segmentation.landmarks import build_hand
from models.segmentation.palm import iter_palm_candidates
from models.segmentation.silhouette import Silhouette

# Pairs of (`Silhouette.trace_outline` arguments, cost penalty): the default, then those for touching fingers,
# close fingers, a cluttered background and dim fingertips. The penalty is needed because an extreme threshold
# can erode a palm into a hand-like shape. All were tuned on `tune`.
THRESHOLDS = (
    ((0.25, 0.45, False), 0),
    ((0.25, 0.55, True), 2),
    ((0.3, 0.7, True), 8),
    ((0.42, 0.5, False), 6),
    ((0.14, 0.45, False), 2),
)
MIN_FINGERS = 3  # excluding the thumb; the minimum that determines the valleys


def segment_hand(image: Image, strict: bool = False) -> SegmentedHand:
    """Segment the hand in the greyscale `image`, at any scale and rotation.

    `strict` selects the alternative background estimate for close-ups (see `iter_palm_candidates`). Raises
    `CaptureRejectedError` if no palm is found, or if no fit has at least `MIN_FINGERS` fingers and a cost
    below `MAX_FIT_COST`.
    """
    best_fit, min_cost, first_palm = None, MAX_FIT_COST, None
    frame_size = complex(image.shape[1], image.shape[0])
    for palm in iter_palm_candidates(image, strict):
        first_palm = first_palm or palm
        silhouette = Silhouette(image, palm)
        for threshold, penalty in THRESHOLDS:
            outline, digits = silhouette.trace_outline(*threshold)
            cost, is_left, assignment = fit_hand_model(digits, outline, palm.centre, palm.radius, frame_size)
            if cost + penalty < min_cost and sum(k >= 0 for k in assignment.tolist()[1:]) >= MIN_FINGERS:
                best_fit, min_cost = (outline, digits, assignment, is_left, palm), cost + penalty
            if min_cost < GOOD_FIT_COST:
                break
        if min_cost < PLAUSIBLE_FIT_COST:
            break
    if best_fit:
        return build_hand(*best_fit, image.shape, min_cost)
    if first_palm is None:
        raise CaptureRejectedError(Reason.NO_HAND)
    x, y, edge_margin = first_palm.centre.real, first_palm.centre.imag, 1.1 * first_palm.radius
    is_at_edge = min(x, y, frame_size.real - x, frame_size.imag - y) < edge_margin
    raise CaptureRejectedError(Reason.OUT_OF_FRAME if is_at_edge else Reason.FINGERS_NOT_FOUND)
