"""Extraction of the palm's region of interest (ROI) from a segmented frame, and its quality checks."""

from dataclasses import dataclass
from math import log

import cv2
import numpy as np

from models.blur import blur_plane, downsample_by_two, make_gaussian_weights, subtract_in_place
from models.capture import Image
from models.jit import kernel, kernel_helper, to_kernel_array
from models.low_frequency_pattern import extract_pattern
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.hand import SegmentedHand
from models.segmentation.regions import Region, compute_in_frame_mask, locate_palm_region, resample_region
from models.spc import Plane
from models.texture import compute_block_magnitudes, estimate_noise, to_log_levels

PALM_PX, PALM_MARGIN_PX = 128, 24
_WITHOUT_MARGIN = (slice(PALM_MARGIN_PX, -PALM_MARGIN_PX),) * 2

# The next four limits are round numbers that no image of `tune` approaches.
MIN_PALM_PX = 64  # side of the palm region, in frame pixels
MIN_VISIBLE_FRACTION = 0.7
MIN_MEAN_LEVEL = 12  # mean grey level of the palm
MAX_SATURATED_FRACTION = 0.4
# Contrast depends on the camera's tone curve, so its limit rejects only a blank surface: palms in the three
# databases measure 0.0028 to 0.04. Sharpness is independent of the tone curve: 998 in 1,000 of those palms
# reach its limit, and 1,200 CASIA-MS palms with 4 to 8 pixels of blur and added noise measured at most 0.43.
MIN_FINE_CONTRAST = 0.002
MIN_SHARPNESS = 0.45
_FINE_BAND_NOISE_GAIN = 0.158  # gain of the fine band-pass filter for white noise
_FINE_NARROW_GAUSSIAN, _FINE_WIDE_GAUSSIAN = make_gaussian_weights(1.2), make_gaussian_weights(2.4)
# The broad band-pass filter runs at half resolution.
_BROAD_NARROW_GAUSSIAN, _BROAD_WIDE_GAUSSIAN = make_gaussian_weights(0.9), make_gaussian_weights(2.6)


@dataclass(frozen=True)
class PalmRoi:
    """One frame with its segmentation, its resampled palm and the palm's quality measures."""

    image: Image
    hand: SegmentedHand
    region: Region
    log_palm: Plane  # log grey levels, `PALM_PX` square plus `PALM_MARGIN_PX` on each side
    pattern: Plane  # the output of `extract_pattern`
    mean_level: float
    fine_contrast: float  # mean magnitude of the band between the scales 1.2 and 2.4 pixels
    broad_contrast: float  # mean magnitude of the band between the scales 3 and 6 pixels
    sharpness: float  # fine contrast, corrected for sensor noise, over broad contrast

    @property
    def has_texture(self) -> bool:
        return self.fine_contrast >= MIN_FINE_CONTRAST and self.sharpness >= MIN_SHARPNESS

    @property
    def anisotropy(self) -> float:
        """Return the log ratio of the palm's detail along the hand to the detail across the hand.

        Detail is the L1 norm of the second derivative in that direction.
        """
        smoothed_palm = cv2.GaussianBlur(self.log_palm, (7, 7), 1.2)[_WITHOUT_MARGIN]
        longitudinal_detail, transverse_detail = (
            cv2.norm(cv2.Sobel(smoothed_palm, -1, *order), cv2.NORM_L1) + 1e-6 for order in ((0, 2), (2, 0))
        )
        return log(longitudinal_detail / transverse_detail)


def extract_palm_roi(image: Image, hand: SegmentedHand) -> PalmRoi:
    """Resample the palm of `hand` from `image`, and measure its quality.

    Raises `CaptureRejectedError` if the palm is too small, out of frame, underexposed or overexposed.
    """
    region = locate_palm_region(hand)
    if region.height < MIN_PALM_PX:
        raise CaptureRejectedError(
            Reason.TOO_FAR, f"the palm is {region.height:.0f} pixels wide, {MIN_PALM_PX} needed"
        )
    image = to_kernel_array(image)
    visible_fraction, mean_level, saturated_fraction, log_palm, pattern, contrasts = _measure_palm(
        image, region
    )
    if visible_fraction < MIN_VISIBLE_FRACTION:
        raise CaptureRejectedError(
            Reason.OUT_OF_FRAME,
            f"{visible_fraction:.0%} of the palm is in view, {MIN_VISIBLE_FRACTION:.0%} needed",
        )
    if mean_level < MIN_MEAN_LEVEL:
        raise CaptureRejectedError(
            Reason.TOO_DARK, f"the palm's grey level is {mean_level:.0f}, {MIN_MEAN_LEVEL} needed"
        )
    if saturated_fraction > MAX_SATURATED_FRACTION:
        raise CaptureRejectedError(
            Reason.TOO_BRIGHT,
            f"{saturated_fraction:.0%} of the palm is overexposed, {MAX_SATURATED_FRACTION:.0%} allowed",
        )
    return PalmRoi(image, hand, region, log_palm, pattern, mean_level, *contrasts)


@kernel
def _measure_palm(
    image: Image, region: Region
) -> tuple[float, float, float, Plane, Plane, tuple[float, float, float]]:
    """Measure the palm in `region` of `image`.

    Returns (visible fraction, mean level, saturated fraction, log palm, pattern, contrast measures).
    """
    roi_pixels = resample_region(image, region, (PALM_PX, PALM_PX), (PALM_MARGIN_PX, PALM_MARGIN_PX), False)
    (mean_level, saturated_fraction), log_palm = _measure_exposure(roi_pixels), to_log_levels(roi_pixels)
    blurred_palm = blur_plane(log_palm, _FINE_WIDE_GAUSSIAN)
    half_size_palm = blur_plane(downsample_by_two(blurred_palm), _BROAD_NARROW_GAUSSIAN)
    # Contrast is measured in 4x4 blocks, so that a deep crease or the hand's edge cannot dominate the result.
    fine_contrasts = compute_block_magnitudes(
        subtract_in_place(blurred_palm, blur_plane(log_palm, _FINE_NARROW_GAUSSIAN)), PALM_PX, PALM_PX, 4, 4
    )
    broad_contrasts = compute_block_magnitudes(
        subtract_in_place(half_size_palm, blur_plane(half_size_palm, _BROAD_WIDE_GAUSSIAN)),
        PALM_PX // 2,
        PALM_PX // 2,
        4,
        4,
    )
    noise = _FINE_BAND_NOISE_GAIN * estimate_noise(image, region.centre) * PALM_PX / region.height
    visible_fraction = compute_in_frame_mask(image, region, 6, 6).sum() / 36
    return (
        visible_fraction,
        mean_level,
        saturated_fraction,
        log_palm,
        extract_pattern(log_palm),
        _compute_mean_contrasts(fine_contrasts, broad_contrasts, noise),
    )


@kernel_helper
def _measure_exposure(roi_pixels: Image) -> tuple[float, float]:
    """Return the mean grey level of `roi_pixels` and the fraction at 250 or above, excluding the margin."""
    total = saturated_count = 0
    for y in range(PALM_MARGIN_PX, PALM_MARGIN_PX + PALM_PX):
        for x in range(PALM_MARGIN_PX, PALM_MARGIN_PX + PALM_PX):
            total += roi_pixels[y, x]
            saturated_count += roi_pixels[y, x] >= 250
    return total / PALM_PX**2, saturated_count / PALM_PX**2


@kernel_helper
def _compute_mean_contrasts(
    fine_contrasts: Plane, broad_contrasts: Plane, noise: float
) -> tuple[float, float, float]:
    """Return `PalmRoi.fine_contrast`, `broad_contrast` and `sharpness`, each averaged over the blocks.

    `fine_contrasts` and `broad_contrasts` hold one value per block. For the sharpness, `noise` is subtracted
    in quadrature from each fine contrast.
    """
    sharpness = 0.0
    for block in range(fine_contrasts.size):
        sharpness += np.sqrt(max(float(fine_contrasts.flat[block]) ** 2 - noise**2, 0.0)) / (
            broad_contrasts.flat[block] + 1e-6
        )
    return (
        float(fine_contrasts.sum() / fine_contrasts.size),
        float(broad_contrasts.sum() / fine_contrasts.size),
        sharpness / fine_contrasts.size,
    )
