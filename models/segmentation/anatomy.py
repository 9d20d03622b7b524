"""A geometric model of an open hand, and the kernel that labels digits by fitting it.

Model coordinates describe a left palm with the fingers up. The unit is the span between the outer two finger
valleys, which lie at x = -0.5 and 0.5. Arrays are ordered from the thumb to the little finger.
"""

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel, kernel_helper
from models.segmentation.digits import DigitArray, compute_magnitude
from models.segmentation.hand import Points

# Means over `tune`, except `PALM_RADIUS`, which is the mean over the three databases.
BASES = np.array([-0.97 + 1.23j, -0.76 + 0.13j, -0.25 - 0.09j, 0.22 - 0.17j, 0.74 + 0.01j])
VALLEYS = np.array([-0.5, -0.02 - 0.14j, 0.5])
# The point of each gap between fingers that is nearest the palm's centre.
_GAP_POINTS = np.array([-0.47 - 0.01j, -0.02 - 0.13j, 0.49 - 0.01j])
PALM_CENTRE = 0.1 + 1.0j
PALM_RADIUS = 0.93
ANGLES = np.array([-0.9, -0.45, -0.25, -0.15, 0.05])  # radians clockwise from vertical
LENGTHS = np.array([1.12, 1.48, 1.63, 1.48, 1.18])
WIDTHS = np.array([0.37, 0.33, 0.33, 0.305, 0.28])

# A tolerance is the deviation that costs 1. The tolerances and costs were tuned to minimise labelling errors
# on 4,000 images from the three databases, most of them synthetically cropped or degraded.
_POSITION_TOLERANCE = np.array([0.3, 0.09, 0.09, 0.09, 0.09])
_ANGLE_TOLERANCE = np.array([0.4, 0.25, 0.2, 0.2, 0.3])
_RESIDUAL_TOLERANCE = 0.025
_GAP_TOLERANCE = 0.06
_OUTER_GAP_TOLERANCE = 0.07
_WIDTH_TOLERANCE = 0.05
_RADIUS_TOLERANCE = 0.1
_LATERAL_TOLERANCE = 0.15
_ABSENT_COST = np.array([8.0, 12.0, 12.0, 12.0, 12.0])
_OUT_OF_FRAME_COST = 6.5  # replaces `_ABSENT_COST` if the finger's first joint would be outside the frame
_MAX_UNPAIRED_GAP_COST = 6.0  # cap for a gap beside an absent finger
_MAX_LENGTH_COST = 3.0  # cap for a length error
_MAX_CLIPPED_LENGTH_COST = 0.5  # cap for a finger that is too short because the frame clips it
_ANCHOR_PAIRS = ((1, 2), (1, 3), (2, 3), (2, 4), (3, 4))  # finger pairs that define the initial transform
_FIRST_JOINT_POINTS = BASES - 0.5j * np.exp(1j * ANGLES)


@kernel
def fit_hand_model(
    digits: DigitArray, outline: Points, centre: complex, radius: float, frame_size: complex
) -> tuple[float, bool, NDArray[np.int64]]:
    """Label `digits` as fingers, by finding the lowest-cost fit of the hand model.

    Each candidate fit is a similarity transform, mirrored or not, that is anchored on a pair of `digits`.
    `outline` is the hand's contour, `centre` and `radius` describe the palm, and `frame_size` is width + 1j *
    height. Returns the cost (lower is better), whether the hand is a left hand, and each finger's index in
    `digits` (-1 if absent).
    """
    min_cost, best_is_left, best_assignment = np.inf, False, np.full(5, -1)
    assignment, oriented_digits = np.empty(5, np.int64), digits.copy()
    for is_left in (True, False):
        for i, j, pair_index in np.ndindex(len(oriented_digits), len(oriented_digits), len(_ANCHOR_PAIRS)):
            # Fingers occur in order along the outline, so only digits at most 3 apart are paired.
            first_finger, second_finger = _ANCHOR_PAIRS[pair_index]
            if not 0 < ((i - j) if is_left else (j - i)) % len(oriented_digits) <= 3:
                continue
            # Skip an anchor pair that would reproduce the current best fit.
            if (
                is_left == best_is_left
                and best_assignment[first_finger] == i
                and best_assignment[second_finger] == j
            ):
                continue
            span = (oriented_digits[j]["base"] - oriented_digits[i]["base"]) / (
                BASES[second_finger] - BASES[first_finger]
            )
            origin = oriented_digits[i]["base"] - span * BASES[first_finger]
            if (
                not 0.45 < radius / compute_magnitude(span) < 1.45
                or _compute_palm_cost((centre - origin) / span, PALM_RADIUS) > 30
            ):
                continue
            cost_limit = min(min_cost + 15, 50.0)  # refitting cannot recover from a higher cost
            if _assign_digits(oriented_digits, origin, span, assignment, cost_limit) > cost_limit:
                continue
            origin, span = _refine_transform(oriented_digits, assignment, origin, span)
            cost = _assign_digits(oriented_digits, origin, span, assignment, np.inf)
            cost += _compute_palm_cost((centre - origin) / span, radius / compute_magnitude(span))
            gap_cost = _compute_gap_cost(oriented_digits, assignment, origin, span)
            cost += gap_cost + _compute_width_cost(oriented_digits, assignment, compute_magnitude(span))
            for finger in range(5):
                if assignment[finger] < 0 and cost < min_cost + _ABSENT_COST[1]:
                    cost += _compute_absence_cost(finger, is_left, origin, span, outline, frame_size)
            if cost < min_cost:
                min_cost, best_is_left, best_assignment = cost, is_left, assignment.copy()
        centre = centre.conjugate()
        for digit in oriented_digits:
            digit["base"], digit["tip"] = digit["base"].conjugate(), digit["tip"].conjugate()
            gap_before, gap_after = digit["gap_before"], digit["gap_after"]
            digit["gap_before"], digit["gap_after"] = gap_after.conjugate(), gap_before.conjugate()
    return min_cost, best_is_left, best_assignment


@kernel_helper
def _assign_digits(
    digits: DigitArray, origin: complex, span: complex, assignment: NDArray[np.int64], cost_limit: float
) -> float:
    """Fill `assignment` greedily with each finger's lowest-cost index in `digits`; return the total cost.

    A model point p lies at `origin` + `span` * p. The function returns early once the total exceeds
    `cost_limit`.
    """
    cost, assigned_mask, scale, span_length = 0.0, 0, 1 / span, compute_magnitude(span)
    for finger in range(5):
        min_cost, assignment[finger] = _ABSENT_COST[finger], -1
        for k, digit in enumerate(digits):
            base = (digit["base"] - origin) * scale
            if assigned_mask >> k & 1 or abs((base - BASES[finger]).real) > 4 * _POSITION_TOLERANCE[finger]:
                continue
            tip, width = (digit["tip"] - origin) * scale, digit["width"] / span_length
            digit_cost = _compute_finger_cost(finger, base, tip, width, digit["is_clipped"], min_cost)
            digit_cost += min((digit["side_residual"] / span_length / _RESIDUAL_TOLERANCE) ** 2, 3.0)
            if digit_cost < min_cost:
                min_cost, assignment[finger] = digit_cost, k
        cost += min_cost
        if cost > cost_limit:
            break
        assigned_mask |= 1 << assignment[finger] if assignment[finger] >= 0 else 0
    return cost


@kernel_helper
def _refine_transform(
    digits: DigitArray, assignment: NDArray[np.int64], origin: complex, span: complex
) -> tuple[complex, complex]:
    """Return the (origin, span) that fits the bases of the `digits` in `assignment`.

    The fit is by weighted least squares. Returns `origin` and `span` unchanged if the fit is degenerate.
    """
    weight_sum = square_sum = 0.0
    model_sum = observed_sum = product_sum = 0j
    for finger in range(5):
        if assignment[finger] >= 0:
            weight, base = _POSITION_TOLERANCE[finger] ** -2, digits[assignment[finger]]["base"]
            weight_sum += weight
            model_sum += weight * BASES[finger]
            observed_sum += weight * base
            square_sum += weight * compute_magnitude(BASES[finger]) ** 2
            product_sum += weight * base * BASES[finger].conjugate()
    determinant = square_sum * weight_sum - compute_magnitude(model_sum) ** 2
    if determinant < 1:
        return origin, span
    fitted_span = (product_sum * weight_sum - observed_sum * model_sum.conjugate()) / determinant
    return (observed_sum - fitted_span * model_sum) / weight_sum, fitted_span


@kernel_helper
def _compute_gap_cost(
    digits: DigitArray, assignment: NDArray[np.int64], origin: complex, span: complex
) -> float:
    """Return the cost of the gaps beside the `digits` in `assignment`, relative to the hand model.

    A model point p lies at `origin` + `span` * p. A gap between two fingers is penalised for its distance
    from the model's valley. A gap on the outer side of the index or little finger is penalised for being too
    shallow.

    This term distinguishes the thumb from the little finger if the frame shows only the finger bases. A
    digit's `gap_before` is on the side of the little finger.
    """
    cost = 0.0
    for valley in range(3):
        first_digit, second_digit = assignment[valley + 1], assignment[valley + 2]
        if max(first_digit, second_digit) >= 0:
            valley_point = (
                digits[first_digit]["gap_before"] if first_digit >= 0 else digits[second_digit]["gap_after"]
            )
            offset = ((valley_point - origin) / span - _GAP_POINTS[valley]) / _GAP_TOLERANCE
            if min(first_digit, second_digit) < 0:  # the gap may end anywhere across the absent finger's base
                root_width = 0.5 / _GAP_TOLERANCE
                offset -= min(
                    max(offset.real, -root_width if first_digit < 0 else 0.0),
                    root_width if second_digit < 0 else 0.0,
                )
                cost += min(_compute_cauchy_loss(compute_magnitude(offset)), _MAX_UNPAIRED_GAP_COST)
            else:  # fingers held together make a gap shallower, but nothing makes it deeper
                cost += _compute_cauchy_loss(compute_magnitude(offset)) + max(offset.imag - 1, 0) ** 2
    for finger in (1, 4):
        if assignment[finger] >= 0:
            gap_point = (
                digits[assignment[finger]]["gap_after"]
                if finger == 1
                else digits[assignment[finger]]["gap_before"]
            )
            cost += _compute_cauchy_loss(
                max(0.5 - ((gap_point - origin) / span).imag, 0) / _OUTER_GAP_TOLERANCE
            )
    return cost


@kernel_helper
def _compute_width_cost(digits: DigitArray, assignment: NDArray[np.int64], span_length: float) -> float:
    """Return the cost of the width errors of the `digits` in `assignment`, at the scale `span_length`."""
    cost = 0.0
    for finger in range(1, 5):
        if assignment[finger] >= 0:
            cost += _compute_cauchy_loss(
                (digits[assignment[finger]]["width"] / span_length - WIDTHS[finger]) / _WIDTH_TOLERANCE
            )
    return cost


@kernel_helper
def _compute_absence_cost(
    finger: int, is_left: bool, origin: complex, span: complex, outline: Points, frame_size: complex
) -> float:
    """Return the adjustment to `_ABSENT_COST` for the unassigned `finger`.

    The adjustment is lower if the finger would be out of frame. The adjustment grows with the distance from
    the finger's base to `outline`, because a missing finger's base lies on the outline.

    A model point p lies at `origin` + `span` * p, conjugated unless `is_left`. `frame_size` is width + 1j *
    height.
    """
    root, joint = origin + span * BASES[finger], origin + span * _FIRST_JOINT_POINTS[finger]
    if not is_left:
        root, joint = root.conjugate(), joint.conjugate()
    cost = 0.0 if _is_in_frame(joint, frame_size) else _OUT_OF_FRAME_COST - _ABSENT_COST[finger]
    if finger and _is_in_frame(root, frame_size):
        min_distance = np.inf
        for i in range(0, len(outline), 3):
            min_distance = min(min_distance, compute_magnitude(outline[i] - root))
        cost += min((min_distance / compute_magnitude(span) / 0.12) ** 2, 10.0)
    return float(cost)


@kernel_helper
def _is_in_frame(point: complex, frame_size: complex) -> bool:
    return 0 < point.real < frame_size.real and 0 < point.imag < frame_size.imag


@kernel_helper
def _compute_cauchy_loss(residual: float) -> float:
    """Return the Cauchy loss, which is quadratic for a small `residual` and logarithmic for a large one."""
    return float(4 * np.log1p(residual * residual / 4))


@kernel_helper
def _compute_palm_cost(centre: complex, radius: float) -> float:
    offset = centre - PALM_CENTRE
    return (
        (offset.real / _LATERAL_TOLERANCE) ** 2
        + (offset.imag / 0.35) ** 2
        + ((radius - PALM_RADIUS) / _RADIUS_TOLERANCE) ** 2
    )


@kernel_helper
def _compute_finger_cost(
    finger: int, base: complex, tip: complex, width: float, is_clipped: bool, cost_limit: float
) -> float:
    """Return the cost of labelling a digit as `finger`. `base`, `tip` and `width` are in model coordinates.

    The longitudinal tolerance is wide, because a shallow gap moves the base along the finger. The angle has
    less weight for a short digit, whose direction is unreliable. The angle term is skipped if the other terms
    already reach `cost_limit`. If `is_clipped`, the cost of a short digit is capped at
    `_MAX_CLIPPED_LENGTH_COST`.
    """
    offset, axis = base - BASES[finger], tip - base
    length_ratio = compute_magnitude(axis) / LENGTHS[finger]
    cost = (
        (offset.real / _POSITION_TOLERANCE[finger]) ** 2
        + (offset.imag / max(_POSITION_TOLERANCE[finger], 0.16)) ** 2
        + min(
            ((length_ratio - 1) / 0.25) ** 2,
            _MAX_CLIPPED_LENGTH_COST if is_clipped and length_ratio < 1 else _MAX_LENGTH_COST,
        )
        + ((width - WIDTHS[finger]) / 0.09) ** 2
    )
    if cost < cost_limit:
        angle_error = (np.arctan2(axis.real, -axis.imag) - ANGLES[finger]) * min(1.0, 1.5 * length_ratio)
        cost += (angle_error / _ANGLE_TOLERANCE[finger]) ** 2
    return float(cost)
