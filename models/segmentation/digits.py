"""Kernels that detect and measure digits, the finger-like protrusions of an outline."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel, kernel_helper
from models.segmentation.hand import Points

# In palm radii. `MEAN_WIDTH` is the mean over the three databases; the limits were tuned on `tune`.
MIN_PROMINENCE = 0.12
MAX_WIDTH = 0.95
MEAN_WIDTH = 0.3
MAX_DIGITS = 24  # bounds the run time on a cluttered image
MIN_VISIBLE_FRACTION = 0.3  # of a digit's side, for its line fit to be used; tuned on CASIA-V1


class Digit(NamedTuple):
    """An unlabelled protrusion of the outline, in frame pixels."""

    base: complex  # on the axis, level with the nearer of the two gaps
    tip: complex
    gap_before: complex  # the deepest point of the preceding gap, in outline order
    gap_after: complex
    width: float
    side_residual: float  # RMS deviation of the sides from straight lines
    tip_index: int  # index of the tip in the outline
    is_clipped: bool  # whether the tip lies on the frame border


DIGIT_DTYPE = np.dtype(list(Digit.__annotations__.items()))
DigitArray = NDArray[np.void]
Mask = NDArray[np.bool_]


@kernel
def find_digits(outline: Points, border_mask: Mask, centre: complex, radius: float) -> DigitArray:
    """Return up to `MAX_DIGITS` digits in outline order, found as peaks of the distance from `centre`.

    `outline` must start at its point nearest `centre`. `border_mask` marks the points on the frame border,
    which carry no information about a finger's shape. `radius` is the palm's radius in pixels.
    """
    distances = np.empty(len(outline))
    for i in range(len(outline)):
        distances[i] = compute_magnitude(outline[i] - centre)
    digits = np.zeros(MAX_DIGITS, DIGIT_DTYPE)
    digit_count = 0
    start_index, tip_index, end_index = 0, -1, 0
    min_prominence = MIN_PROMINENCE * radius
    is_descending = True
    peak_index = 0
    for i in range(len(outline) + 1):
        is_at_end = i == len(outline)
        if is_descending or is_at_end:
            if not is_at_end and distances[i] < distances[end_index]:
                end_index = i
            elif is_at_end or distances[i] > distances[end_index] + min_prominence:
                if tip_index >= 0 and digit_count < MAX_DIGITS:
                    digit_count += _measure_digit(
                        outline,
                        border_mask,
                        start_index,
                        tip_index,
                        end_index,
                        radius,
                        digits[digit_count : digit_count + 1],
                    )
                start_index, peak_index, is_descending = end_index, i, False
        elif distances[i] > distances[peak_index]:
            peak_index = i
        elif distances[i] < distances[peak_index] - min_prominence:
            tip_index, end_index, is_descending = peak_index, i, True
    return digits[:digit_count]


@kernel_helper
def _measure_digit(
    outline: Points,
    border_mask: Mask,
    start_index: int,
    tip_index: int,
    end_index: int,
    radius: float,
    out: DigitArray,
) -> int:
    """Fit an axis to the two sides of the peak at `tip_index`, and write the digit to `out[0]`.

    The peak spans `outline` from `start_index` to `end_index`. `border_mask` and `radius` are as in
    `find_digits`. Returns 1, or 0 if the peak is too wide or too short to be a digit.
    """
    tip_point = outline[tip_index]
    gap_distance = min(abs(outline[start_index] - tip_point), abs(outline[end_index] - tip_point))
    first_index, last_index = tip_index, tip_index
    while (
        first_index > start_index and compute_magnitude(outline[first_index] - tip_point) < 0.8 * gap_distance
    ):
        first_index -= 1
    while last_index < end_index and compute_magnitude(outline[last_index] - tip_point) < 0.8 * gap_distance:
        last_index += 1
    axis = (outline[first_index] + outline[last_index]) / 2 - tip_point
    if border_mask[tip_index]:  # the peak is a corner of the clipped end, so one side gives the axis
        gap_index = (
            start_index
            if abs(outline[start_index] - tip_point) < abs(outline[end_index] - tip_point)
            else end_index
        )
        side_index = tip_index
        while side_index != gap_index and border_mask[side_index]:
            side_index += 1 if gap_index > tip_index else -1
        axis = outline[(side_index + 2 * gap_index) // 3] - outline[side_index]
    if abs(axis) < 1:
        return 0
    axis /= abs(axis)
    width, residual, length = 0.0, 0.0, 0.0
    for _ in range(2):
        length = min(
            ((outline[start_index] - tip_point) / axis).real, ((outline[end_index] - tip_point) / axis).real
        )
        min_depth, max_depth = min(0.25 * radius, 0.4 * length), 0.85 * length
        offset_a, slope_a, residual_a, visibility_a = _fit_side_line(
            outline, border_mask, tip_index, start_index, tip_point, axis, min_depth, max_depth
        )
        offset_b, slope_b, residual_b, visibility_b = _fit_side_line(
            outline, border_mask, tip_index, end_index, tip_point, axis, min_depth, max_depth
        )
        if visibility_a < MIN_VISIBLE_FRACTION < visibility_b:
            offset_a = _estimate_clipped_side(offset_a + (slope_a - slope_b) * max_depth, offset_b, radius)
            slope_a, residual_a = slope_b, residual_b
        elif visibility_b < MIN_VISIBLE_FRACTION < visibility_a:
            offset_b = _estimate_clipped_side(offset_b + (slope_b - slope_a) * max_depth, offset_a, radius)
            slope_b, residual_b = slope_a, residual_a
        width = abs(offset_a - offset_b + (slope_a - slope_b) * length / 2)
        residual = (residual_a + residual_b) / 2
        if not (0 < width < MAX_WIDTH * radius):
            return 0
        tip_point += 1j * axis * (offset_a + offset_b) / 2
        axis *= 1 + 1j * (slope_a + slope_b) / 2
        axis /= abs(axis)
        tip_offset = np.inf
        for i in range(first_index, last_index + 1):
            tip_offset = min(tip_offset, ((outline[i] - tip_point) * axis.conjugate()).real)
        tip_point += axis * tip_offset
    length = min(
        ((outline[start_index] - tip_point) / axis).real, ((outline[end_index] - tip_point) / axis).real
    )
    if length < MIN_PROMINENCE * radius:
        return 0
    digit = out[0]
    digit["base"], digit["tip"], digit["tip_index"] = tip_point + axis * length, tip_point, tip_index
    digit["gap_before"], digit["gap_after"] = outline[start_index], outline[end_index]
    digit["width"], digit["side_residual"], digit["is_clipped"] = width, residual, border_mask[tip_index]
    return 1


@kernel_helper
def compute_magnitude(offset: complex) -> float:
    """Return `abs(offset)` without the overflow protection that makes `abs` ten times slower."""
    return float(np.sqrt(offset.real**2 + offset.imag**2))


@kernel_helper
def _estimate_clipped_side(border_offset: float, opposite_offset: float, radius: float) -> float:
    """Estimate the lateral offset of a digit's side that is outside the frame.

    `opposite_offset` is the offset of the other side. The estimate is `border_offset`, moved outwards if the
    digit would be narrower than `MEAN_WIDTH` * `radius`.
    """
    return float(
        opposite_offset
        + np.sign(border_offset - opposite_offset)
        * max(abs(border_offset - opposite_offset), MEAN_WIDTH * radius)
    )


@kernel_helper
def _fit_side_line(
    outline: Points,
    border_mask: Mask,
    start: int,
    stop: int,
    tip_point: complex,
    axis: complex,
    min_depth: float,
    max_depth: float,
) -> tuple[float, float, float, float]:
    """Fit a least-squares line to one side of a digit, from `min_depth` to `max_depth` along `axis`.

    The side spans `outline` from `start` to `stop`, and depth is measured from `tip_point`. Returns the
    offset, slope and RMS residual in the digit's coordinates, and the fraction of the side that is not on the
    frame border (`border_mask`). The offset is NaN if there are fewer than two points.
    """
    weight_sum = sx = sy = sxx = sxy = syy = 0.0
    inverse_rotation, point_count = axis.conjugate(), 0
    for i in range(start, stop, 1 if stop > start else -1):
        point = (outline[i] - tip_point) * inverse_rotation
        x, y = point.real, point.imag
        if x > max_depth:
            break
        if x >= min_depth:
            weight = 0.02 if border_mask[i] else 1.0
            weight_sum, sx, sy = weight_sum + weight, sx + weight * x, sy + weight * y
            sxx, sxy, syy = sxx + weight * x * x, sxy + weight * x * y, syy + weight * y * y
            point_count += 1
    if point_count < 2:
        return np.nan, 0.0, 0.0, 1.0
    # The ridge term keeps the slope near zero for a digit whose sides are only a few pixels long.
    slope = (sxy - sx * sy / weight_sum) / (
        sxx - sx * sx / weight_sum + weight_sum * min_depth * min_depth / 8
    )
    residual = (
        syy
        - sy * sy / weight_sum
        - slope * (2 * (sxy - sx * sy / weight_sum) - slope * (sxx - sx * sx / weight_sum))
    )
    return (
        (sy - slope * sx) / weight_sum,
        slope,
        np.sqrt(max(residual, 0.0) / weight_sum),
        weight_sum / point_count,
    )


@kernel
def find_valley(outline: Points, start: int, stop: int, direction: complex, radius: float) -> complex:
    """Return the valley between the tips at the outline indices `start` and `stop`.

    The valley is the depth-weighted centre of the deepest section of `outline` between the tips. `direction`
    points towards the fingertips. `radius` is the palm's radius in pixels.
    """
    point_count = (stop - start) % len(outline)
    inverse_rotation = direction.conjugate() / abs(direction)
    min_height = np.inf
    for step in range(point_count):
        min_height = min(min_height, (outline[start + step - len(outline)] * inverse_rotation).real)
    weighted_offset, weight_sum = 0.0, 0.0
    for step in range(point_count):
        point = outline[start + step - len(outline)] * inverse_rotation
        weight = max(0.0, 0.12 * radius - (point.real - min_height))
        weighted_offset, weight_sum = weighted_offset + weight * point.imag, weight_sum + weight
    return complex(min_height, weighted_offset / weight_sum) / inverse_rotation
