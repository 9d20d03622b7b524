"""The roundness measure that distinguishes real fingers from paper.

Under one LED bank, brightness rises across each finger towards the bank, and drops at the next finger. On a
tilted or bent sheet, the gradient is continuous across fingers, so subtracting a fitted plane removes the
gradient.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel, kernel_helper, to_kernel_array
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.hand import Finger, Points, SegmentedHand, is_present
from models.shape.alignment import SEGMENT_COUNT, FloatArray
from models.shape.strips import (
    BANK_DIRECTIONS,
    AlignedProfiles,
    align_fingers,
    compute_dark_profiles,
    measure_strips,
)

Mask = NDArray[np.bool_]

# All values were tuned on side frames rendered from `tune`. docs/performance.md gives the margins.
EVALUATED_FINGER_COUNT = 3  # the fourth may be occluded or missing
MIN_ROUND_SEGMENTS, MAX_FLAT_SEGMENTS = 12, 4  # of the 18 segments of the evaluated fingers
PLANE_RESIDUAL_WEIGHT = 2.0  # relative to the roughness term


@dataclass(frozen=True)
class RoundnessLimits:
    min_roundness: float
    unevenness_weight: float  # weight of the penalty for plane residual and roughness


# The minimum is just above the maximum of 6,000 crumpled sheets (0.033), and below the flattest hand (0.05).
DEFAULT_LIMITS = RoundnessLimits(0.035, 1.0)
# Used when the blue frame replaces the white frame. Skin colour then also makes the brightness ratio uneven.
BLUE_FALLBACK_LIMITS = RoundnessLimits(0.1, 0.3)
_MIN_BLOCK_ROUNDNESS = DEFAULT_LIMITS.min_roundness  # required of both segments of a block


@dataclass(frozen=True)
class ShapeMeasurement:
    """The result of the shape measurement.

    `roundness` is the rise of log(side / white) across a finger, minus the rise of a fitted plane and an
    unevenness penalty. `roundness` is about 0 for paper. The shape check passes if `roundness` is at least
    `min_roundness`.
    """

    roundness: float
    min_roundness: float
    round_block_mask: Mask  # shape (4, 3): the three distal code blocks of each of `ordered_fingers`


def measure_shape(
    white_frame: Image,
    side_frame: Image,
    hand: SegmentedHand,
    dark_frame: Image | None = None,
    limits: RoundnessLimits = DEFAULT_LIMITS,
) -> ShapeMeasurement:
    """Measure the roundness of the fingers of `hand` from the ratio of `side_frame` to `white_frame`.

    The lit LED bank may be on either side. `dark_frame` gives the ambient light, and `limits` the unevenness
    weight and the minimum roundness. Raises `CaptureRejectedError` if the frames differ in size, or too few
    segments can be measured.
    """
    if side_frame.shape != white_frame.shape:
        raise CaptureRejectedError(Reason.LIGHTS_DISAGREE, "the side and white frames differ in size")
    fingers = hand.ordered_fingers
    aligned_profiles = align_fingers(to_kernel_array(white_frame), to_kernel_array(side_frame), fingers)
    dark_profiles = (
        np.zeros(aligned_profiles.white_profiles.shape)
        if dark_frame is None
        else compute_dark_profiles(to_kernel_array(dark_frame), fingers)
    )
    visible_count, measured_count, roundness, round_block_mask = _find_max_roundness(
        fingers, aligned_profiles, dark_profiles, limits.unevenness_weight
    )
    if visible_count < MIN_ROUND_SEGMENTS:
        raise CaptureRejectedError(
            Reason.TOO_MUCH_HIDDEN, "too much of the fingers is out of view or overexposed"
        )
    if measured_count < MIN_ROUND_SEGMENTS:
        raise CaptureRejectedError(
            Reason.LIGHTS_DISAGREE, "the side frame does not show the fingers where the white does"
        )
    return ShapeMeasurement(max(roundness, 0.0), limits.min_roundness, round_block_mask)


def check_shape(measurement: ShapeMeasurement) -> ShapeMeasurement:
    """Return `measurement`, or raise `CaptureRejectedError` if its roundness is too low or NaN."""
    if not measurement.roundness >= measurement.min_roundness:
        raise CaptureRejectedError(
            Reason.FLAT, f"roundness {measurement.roundness:.3f}, {measurement.min_roundness} needed"
        )
    return measurement


@kernel
def _find_max_roundness(
    fingers: tuple[Finger, ...],
    aligned_profiles: AlignedProfiles,
    dark_profiles: FloatArray,
    unevenness_weight: float,
) -> tuple[int, int, float, Mask]:
    """Maximise roundness over both LED bank directions and all sets of `EVALUATED_FINGER_COUNT` fingers.

    `fingers`, `aligned_profiles` and `dark_profiles` are passed to `measure_strips`. Roundness is reduced by
    `unevenness_weight` times the unevenness. Returns (usable segment count, measured segment count,
    roundness, round block mask). The first three values are each the maximum over all combinations. The mask
    has shape (4, 3), and is from the combination with the highest roundness.
    """
    positions, width_vectors, usable_mask, log_ratios, slopes = measure_strips(
        fingers, aligned_profiles, dark_profiles
    )
    finger_count, present_count = len(fingers), 0
    for finger in fingers:
        present_count += is_present(finger)
    visible_count, measured_count, max_roundness = 0, 0, -np.inf
    round_block_mask = np.zeros((finger_count, SEGMENT_COUNT // 2), np.bool_)
    for skipped_index in (
        range(finger_count - 1, -1, -1) if present_count > EVALUATED_FINGER_COUNT else range(-1, 0)
    ):
        for bank in range(len(BANK_DIRECTIONS)):
            usable_count, measured_mask = 0, np.zeros(usable_mask.shape, np.bool_)
            for finger_index in range(finger_count):
                for segment in range(0 if finger_index == skipped_index else SEGMENT_COUNT):
                    usable_count += usable_mask[finger_index, segment]
                    measured_mask[finger_index, segment] = not np.isnan(
                        log_ratios[bank, finger_index, segment]
                    )
            visible_count = max(visible_count, usable_count)
            measured_count = max(measured_count, measured_mask.sum())
            gradient, plane_residual = _fit_plane(
                positions.ravel(), log_ratios[bank].ravel(), measured_mask.ravel()
            )
            net_slopes = slopes[bank].copy()
            for finger_index in range(finger_count):
                for segment in range(SEGMENT_COUNT):
                    net_slopes[finger_index, segment] -= max(
                        (gradient.conjugate() * BANK_DIRECTIONS[bank] * width_vectors[finger_index]).real, 0
                    )
            # A ring or a knuckle makes a few segments of a real finger measure as flat.
            required_count = max(usable_count - MAX_FLAT_SEGMENTS, MIN_ROUND_SEGMENTS)
            roughness = _compute_roughness(log_ratios[bank], measured_mask)
            unevenness = PLANE_RESIDUAL_WEIGHT * plane_residual + roughness
            roundness = (
                _find_kth_largest(required_count, net_slopes.ravel(), measured_mask.ravel())
                - unevenness_weight * unevenness
            )
            if roundness > max_roundness:
                max_roundness = roundness
                for block in range(round_block_mask.size):
                    round_block_mask.flat[block] = (
                        net_slopes.flat[2 * block] >= _MIN_BLOCK_ROUNDNESS
                        and net_slopes.flat[2 * block + 1] >= _MIN_BLOCK_ROUNDNESS
                    )
    return visible_count, measured_count, max_roundness, round_block_mask


@kernel_helper
def _fit_plane(positions: Points, log_ratios: FloatArray, measured_mask: Mask) -> tuple[complex, float]:
    """Fit a plane to `log_ratios` at `positions`; return its gradient (x + iy) and the RMS residual.

    Only the segments in `measured_mask` are used. Crumpled paper has a large residual.
    """
    count, centroid, mean = max(int(measured_mask.sum()), 1), 0j, 0.0
    for i in range(len(positions)):
        if measured_mask[i]:
            centroid, mean = centroid + positions[i] / count, mean + log_ratios[i] / count
    radial_moment, complex_moment, cross_moment, square_sum = 1e-6, 0j, 0j, 0.0
    for i in range(len(positions)):
        if measured_mask[i]:
            offset, deviation = positions[i] - centroid, log_ratios[i] - mean
            radial_moment += (offset * offset.conjugate()).real
            complex_moment += offset * offset
            cross_moment, square_sum = cross_moment + offset * deviation, square_sum + deviation * deviation
    gradient = (
        2
        * (radial_moment * cross_moment - complex_moment * cross_moment.conjugate())
        / (radial_moment**2 - abs(complex_moment) ** 2)
    )
    return gradient, np.sqrt(max(square_sum - (gradient.conjugate() * cross_moment).real, 0) / count)


@kernel_helper
def _compute_roughness(log_ratios: FloatArray, measured_mask: Mask) -> float:
    """Return the mean absolute difference in `log_ratios` between adjacent segments of a finger.

    Only the segments in `measured_mask` are used. Finely crumpled paper varies as much along a finger as
    across the finger.
    """
    total, pair_count = 0.0, 0
    for finger in range(len(log_ratios)):
        for segment in range(SEGMENT_COUNT - 1):
            if measured_mask[finger, segment] and measured_mask[finger, segment + 1]:
                total += abs(log_ratios[finger, segment + 1] - log_ratios[finger, segment])
                pair_count += 1
    return total / max(pair_count, 1)


@kernel_helper
def _find_kth_largest(k: int, net_slopes: FloatArray, measured_mask: Mask) -> float:
    """Return the `k`th largest of the `net_slopes` in `measured_mask`, or -1 if there are too few."""
    kth_largest = -1.0
    for i in range(len(net_slopes)):
        rank = 0
        for j in range(len(net_slopes)):
            rank += measured_mask[j] & (net_slopes[j] >= net_slopes[i])
        if rank >= k:
            kth_largest = max(kth_largest, net_slopes[i])
    return kth_largest
