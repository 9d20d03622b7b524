"""Construction of a `SegmentedHand` from labelled digits, with estimates for missing landmarks."""

import numpy as np
from numpy.typing import NDArray

from models.segmentation import anatomy
from models.segmentation.digits import Digit, DigitArray, find_valley
from models.segmentation.hand import FINGER_NAMES, Finger, Points, SegmentedHand
from models.segmentation.palm import PalmCandidate

# Limits on a finger's length relative to what the median finger predicts. Outside them, the finger is
# truncated or merged with clutter. Tuned on `tune`.
MIN_LENGTH_RATIO, MAX_LENGTH_RATIO = 0.72, 1.3
# Straight fingers in the three databases have 0.72 to 1.34 of the length that the valleys predict.
CURLED_LENGTH_RATIO = 0.6
_ADJACENT_VALLEYS = {1: (0, 0), 2: (0, 1), 3: (1, 2), 4: (2, 2)}
_MODEL_FINGER_LENGTHS = anatomy.LENGTHS.tolist()


def build_hand(
    outline: Points,
    digits: DigitArray,
    assignment: NDArray[np.int64],
    is_left: bool,
    palm: PalmCandidate,
    frame_shape: tuple[int, ...],
    fit_cost: float = 0.0,
) -> SegmentedHand:
    """Return a `SegmentedHand` with located valleys and finger bases, and truncated fingertips extrapolated.

    The valleys are located on `outline`, at the scale of `palm`. `is_left` and `fit_cost` come from
    `fit_hand_model`. `assignment` gives each finger's index in `digits`, or -1 if absent. `frame_shape` is
    (rows, columns).
    """
    digit_records = digits.tolist()  # scalar arithmetic is much faster on Python numbers than on NumPy's
    digit_by_finger = {
        finger: Digit(*digit_records[k]) for finger, k in enumerate(assignment.tolist()) if k >= 0
    }
    tips = {finger: digit.tip for finger, digit in digit_by_finger.items()}
    bases = {finger: digit.base for finger, digit in digit_by_finger.items()}
    axes = {finger: (tips[finger] - base) / abs(tips[finger] - base) for finger, base in bases.items()}

    detected_valleys = {}
    for valley in range(3):
        first_finger, second_finger = valley + 1, valley + 2
        if first_finger in digit_by_finger and second_finger in digit_by_finger:
            start, stop = (
                (digit_by_finger[second_finger].tip_index, digit_by_finger[first_finger].tip_index)
                if is_left
                else (digit_by_finger[first_finger].tip_index, digit_by_finger[second_finger].tip_index)
            )
            detected_valleys[valley] = find_valley(
                outline, start, stop, axes[first_finger] + axes[second_finger], palm.radius
            )
    valleys = _estimate_missing_valleys(detected_valleys, bases, is_left)

    for finger in digit_by_finger.keys() - {0}:
        valley_midpoint = sum(valleys[valley] for valley in _ADJACENT_VALLEYS[finger]) / 2
        bases[finger] += axes[finger] * ((valley_midpoint - bases[finger]) / axes[finger]).real
    length_scales = {
        finger: abs(tips[finger] - bases[finger]) / _MODEL_FINGER_LENGTHS[finger]
        for finger in digit_by_finger
    }
    unclipped_fingers = {
        finger for finger, tip in tips.items() if _is_in_frame(tip, frame_shape, 0.06 * palm.radius)
    }
    span = abs(valleys[2] - valleys[0])
    sorted_scales = sorted(length_scales[finger] for finger in unclipped_fingers - {0}) or [span]
    is_curled = len(sorted_scales) > 2 and sorted_scales[-1] < CURLED_LENGTH_RATIO * span
    reference_scale = span if is_curled else sorted_scales[len(sorted_scales) // 2]

    fingers = {}
    for finger, base in bases.items():
        tip, length_ratio = tips[finger], length_scales[finger] / reference_scale
        if finger == 0 or (
            MIN_LENGTH_RATIO < length_ratio < MAX_LENGTH_RATIO
            and (finger in unclipped_fingers or length_ratio > 1)
        ):
            length_ratio = 1.0
        else:
            tip = base + (tip - base) / length_ratio
        fingers[FINGER_NAMES[finger]] = Finger(
            base, tip, digit_by_finger[finger].width, min(length_ratio, 1.0)
        )
    return SegmentedHand(fingers, valleys, is_left, outline, fit_cost, is_curled, palm.fills_frame)


def _estimate_missing_valleys(
    detected_valleys: dict[int, complex], bases: dict[int, complex], is_left: bool
) -> tuple[complex, complex, complex]:
    """Return all three valleys, estimating those that `detected_valleys` lacks.

    The hand model, mirrored unless `is_left`, is fitted to `detected_valleys` and the finger `bases`.
    """
    if len(detected_valleys) < 3:
        fingers = sorted(bases.keys() - {0})
        model_points = np.concatenate(
            [anatomy.VALLEYS[list(detected_valleys)], anatomy.BASES[fingers], anatomy.VALLEYS]
        )
        model_points = model_points if is_left else model_points.conj()
        observed_points = [*detected_valleys.values(), *(bases[finger] for finger in fingers)]
        coefficients = np.polyfit(model_points[:-3], observed_points, 1)
        detected_valleys = (
            dict(enumerate(np.polyval(coefficients, model_points[-3:]).tolist())) | detected_valleys
        )
    return detected_valleys[0], detected_valleys[1], detected_valleys[2]


def _is_in_frame(point: complex, frame_shape: tuple[int, ...], margin: float) -> bool:
    return margin < point.real < frame_shape[1] - margin and margin < point.imag < frame_shape[0] - margin
