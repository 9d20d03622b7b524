"""Liveness checks on the response of skin to each light. The checks were tested only on simulated spoofs."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from math import log

import cv2
import numpy as np

from models.capture import Capture, Image
from models.jit import kernel, to_kernel_array
from models.low_frequency_pattern import align_patterns, compute_correlations, extract_pattern, fit_blur_model
from models.palm_roi import PALM_MARGIN_PX, PALM_PX, PalmRoi
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.hand import SegmentedHand
from models.segmentation.regions import Region, locate_finger_region, locate_palm_region, resample_region
from models.spc import Plane
from models.texture import to_log_levels

# Mean palm level in the dark frame over that in the lit frame. An estimate, not measured on real dark frames.
MAX_UNLIT_RATIO = 0.4
# Correlation of the blue and white palm patterns. On `tune`: over 0.85 for one hand, under 0.7 for two hands.
MIN_LIGHT_CORRELATION = 0.75
# Correlation of the side and white palm patterns. On `tune`: over 0.75 for one hand, under 0.4 for two hands.
MIN_SIDE_CORRELATION = 0.55
MAX_FINGER_OFFSET = 0.6  # in finger widths; two different fingers at a smaller offset would overlap
# Grey prints of `tune` reach 0.0021, or 0.0029 with motion. The minimum for real hands in COEP is 0.0032.
MIN_COLOUR_RESIDUAL = 0.003
# The linear boundary that best separates prints from hands: log contrast above the maximum that blur alone
# can cause is added to the colour residual with this weight.
CONTRAST_WEIGHT, MAX_CONTRAST_FROM_BLUR = 0.008, 0.15
# log(blue / white) of the fine contrast. On `tune`: over 0.03, and under -0.12 with the lights swapped.
MIN_LOG_CONTRAST_RATIO = -0.05
MAX_SHARPNESS_RATIO = 1.1  # blue over white; at most 1.03 on `tune` with the lights swapped
# Limits on the difference between the lights in `estimate_edge_variance` and in `PalmRoi.anisotropy`. On
# `tune`, the contrast ratio is unreliable above these limits.
MAX_EXTRA_BLUR, MAX_MOTION_BLUR = 4.5, 0.25
EDGE_STEP_PX = 0.75  # sampling interval across a finger, in pixels of the palm ROI


@dataclass(frozen=True)
class SkinMeasurement:
    """The differences between the blue and the white image of one palm."""

    colour_residual: float  # pattern that is absent or weaker under one light; about 0 for grey ink
    lights_swapped: bool  # whether the white frame has the higher contrast that skin has under blue light


def check_frozen_feed(capture: Capture) -> None:
    """Raise `CaptureRejectedError` if two of the dark, blue and white frames of `capture` are identical."""
    frames = [frame for frame in (capture.dark, capture.blue, capture.white) if frame is not None]
    if any(
        _is_same_frame(first_frame, second_frame) for first_frame, second_frame in combinations(frames, 2)
    ):
        raise CaptureRejectedError(Reason.FROZEN_FEED, "two frames are identical")


def _is_same_frame(first_frame: Image, second_frame: Image) -> bool:
    """Return whether `first_frame` and `second_frame` are identical.

    The centre rows are compared first, for a fast early exit.
    """
    first_row, second_row = first_frame[len(first_frame) // 2], second_frame[len(second_frame) // 2]
    return first_row.tobytes() == second_row.tobytes() and np.array_equal(first_frame, second_frame)


def check_dark_frame(dark_frame: Image, palm_roi: PalmRoi) -> None:
    """Raise `CaptureRejectedError` if the palm's unlit-to-lit level ratio exceeds `MAX_UNLIT_RATIO`.

    The unlit level is measured in `dark_frame`, and the lit level is `palm_roi.mean_level`. A screen, or a
    replayed feed that ignores the lights, still shows the hand with the LEDs off.
    """
    unlit_ratio = (
        palm_roi.region.extract_pixels(dark_frame, 64, 64, allow_aliasing=True).mean() / palm_roi.mean_level
    )
    if unlit_ratio > MAX_UNLIT_RATIO:
        raise CaptureRejectedError(
            Reason.GLOWS_IN_THE_DARK, f"{unlit_ratio:.0%} as bright unlit, {MAX_UNLIT_RATIO:.0%} allowed"
        )


def check_same_palm(white_roi: PalmRoi, side_frame: Image) -> None:
    """Raise `CaptureRejectedError` unless `side_frame` shows the palm of `white_roi` at the same position.

    Fingers are so similar that the shape check could otherwise align two different fingers, and measure a
    roundness that is not there.
    """
    correlation = _correlate_palm(to_kernel_array(side_frame), white_roi.region, white_roi.pattern)
    if correlation < MIN_SIDE_CORRELATION:
        raise CaptureRejectedError(
            Reason.LIGHTS_DISAGREE, f"side/white correlation {correlation:.2f}, {MIN_SIDE_CORRELATION} needed"
        )


@kernel
def _correlate_palm(image: Image, region: Region, pattern: Plane) -> float:
    """Return the peak correlation of `pattern` with `region` of `image`, within 2 pattern pixels of shift."""
    roi_pixels = resample_region(
        image, region, (PALM_PX // 2, PALM_PX // 2), (PALM_MARGIN_PX // 2, PALM_MARGIN_PX // 2), True
    )
    return float(compute_correlations(extract_pattern(to_log_levels(roi_pixels)), pattern, 2).max())


def has_same_finger_positions(palm_rois: Iterable[PalmRoi]) -> bool:
    """Return whether at most one finger moves sideways by over `MAX_FINGER_OFFSET` between `palm_rois`.

    This detects a spoof that has a different set of fingers visible under each light: red fingers are
    invisible under blue, and blue paper fingers between them are dim under white.
    """
    displaced_count = 0
    for first_fingers, second_fingers in combinations((palm_roi.hand.fingers for palm_roi in palm_rois), 2):
        for name in first_fingers.keys() & second_fingers.keys() - {"thumb"}:
            offset = (
                second_fingers[name].base
                + second_fingers[name].tip
                - first_fingers[name].base
                - first_fingers[name].tip
            ) / 2
            displaced_count += (
                abs((offset / first_fingers[name].direction).imag)
                > MAX_FINGER_OFFSET * first_fingers[name].width
            )
    return displaced_count < 2


def measure_skin(blue_roi: PalmRoi, white_roi: PalmRoi) -> SkinMeasurement:
    """Align the patterns of `blue_roi` and `white_roi`, and return a measurement of their differences.

    Raises `CaptureRejectedError` if the correlation of the patterns is below `MIN_LIGHT_CORRELATION`.
    """
    sharp_roi, blurred_roi = sorted((blue_roi, white_roi), key=lambda palm_roi: -palm_roi.sharpness)
    correlation, aligned_pattern = align_patterns(sharp_roi.pattern, blurred_roi.pattern)
    if not correlation >= MIN_LIGHT_CORRELATION:
        raise CaptureRejectedError(
            Reason.LIGHTS_DISAGREE,
            f"blue/white correlation {correlation:.2f}, {MIN_LIGHT_CORRELATION} needed",
        )
    colour_residual, gain = fit_blur_model(sharp_roi.pattern, aligned_pattern)
    log_contrast = log(max(gain, 0.01)) * (-1 if sharp_roi is blue_roi else 1)
    lights_swapped = blurred_roi.has_texture and _is_contrast_swapped(blue_roi, white_roi)
    return SkinMeasurement(
        colour_residual + CONTRAST_WEIGHT * max(log_contrast - MAX_CONTRAST_FROM_BLUR, 0), lights_swapped
    )


def check_skin(skin_measurement: SkinMeasurement) -> None:
    """Raise `CaptureRejectedError` if `skin_measurement` shows too low a colour residual, or swapped lights.

    Blood colours skin unevenly, and blue light penetrates skin less deeply than white. Grey ink shows neither
    effect. The shape check rejects a flat print of any colour; this check rejects a grey print on a round
    object, or in a capture without a side frame.
    """
    if skin_measurement.colour_residual < MIN_COLOUR_RESIDUAL:
        raise CaptureRejectedError(
            Reason.NOT_SKIN,
            f"colour residual {skin_measurement.colour_residual:.4f}, {MIN_COLOUR_RESIDUAL:.4f} needed",
        )
    if skin_measurement.lights_swapped:
        raise CaptureRejectedError(
            Reason.NOT_SKIN, "creases are fainter under blue than white, as with the lights swapped"
        )


def _is_contrast_swapped(blue_roi: PalmRoi, white_roi: PalmRoi) -> bool:
    """Return whether `blue_roi` has less fine contrast than `white_roi`, after allowing for blur."""
    log_contrast_ratio = log((blue_roi.fine_contrast + 1e-6) / (white_roi.fine_contrast + 1e-6))
    if (
        log_contrast_ratio >= MIN_LOG_CONTRAST_RATIO
        or blue_roi.sharpness > MAX_SHARPNESS_RATIO * white_roi.sharpness
    ):
        return False
    # A hand that slides in is blurred along the fingers, which `estimate_edge_variance` does not detect.
    if abs(motion_blur := white_roi.anisotropy - blue_roi.anisotropy) > MAX_MOTION_BLUR:
        return False
    extra_blur = max(
        0,
        estimate_edge_variance(blue_roi.image, blue_roi.hand)
        - estimate_edge_variance(white_roi.image, white_roi.hand),
    )
    # The coefficients were fitted to blurred frames of `tune`.
    contrast_loss = 0.55 * log(1 + extra_blur / 2.4) + 0.5 * max(motion_blur, 0)
    return extra_blur < MAX_EXTRA_BLUR and log_contrast_ratio + contrast_loss < MIN_LOG_CONTRAST_RATIO


def estimate_edge_variance(image: Image, hand: SegmentedHand) -> float:
    """Estimate the blur variance at the finger edges of `hand` in `image`, in square pixels of the palm ROI.

    Unlike skin texture, the edges are the same under both lights. The function blurs the edges further, and
    compares the peak gradients before and after: a sharp edge loses a larger fraction of its gradient than a
    blurred edge.
    """
    step = EDGE_STEP_PX * locate_palm_region(hand).height / PALM_PX
    fingers = [finger for name, finger in hand.fingers.items() if name != "thumb"]
    gradient_ratios = []
    for finger in sorted(fingers, key=lambda finger: -finger.visible_fraction * finger.length)[:2]:
        region = locate_finger_region(finger, 0.3, 0.75, 1.6)
        half_height = max(4, round(region.height / step / 2))
        roi_pixels = cv2.GaussianBlur(
            region.extract_pixels(image, 2 * half_height + 2, 64).astype(np.float32), (5, 5), 0.8
        )
        blurred_pair = np.array([roi_pixels, cv2.GaussianBlur(roi_pixels, (1, 19), 3)])
        sharp_gradient, blurred_gradient = (
            np.abs(blurred_pair[:, 2:] - blurred_pair[:, :-2]).reshape(2, 2, half_height, -1).max(axis=2)
            + 1e-3
        )
        gradient_ratios.append((sharp_gradient / blurred_gradient).mean())
    return float((3 * EDGE_STEP_PX) ** 2 / max(np.mean(gradient_ratios) ** 2 - 1, 0.05))
