"""Coarse palm detection on a thumbnail: position, radius, and the skin and background levels."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel, kernel_helper, to_kernel_array
from models.segmentation.morphology import apply_majority_filter, erode_image, find_largest_circle
from models.segmentation.sampling import make_thumbnail

# Tuned on `tune`.
THUMBNAIL_PX = 96
MIN_RADIUS_PX = 5  # in thumbnail pixels
MIN_CONTRAST = 6  # grey levels
BACKGROUND_FRACTION = 0.3  # minimum fraction of the frame that is background, unless the hand fills it
# The hand fills the frame if the `BACKGROUND_FRACTION` quantile is more than this fraction of the way from
# the background level to the skin level.
# No image of `tune` or COEP reaches this threshold, and half of the CASIA-V1 close-ups do.
FILLS_FRAME_THRESHOLD = 0.04
_EROSION_KERNEL_PX = 9


@dataclass(frozen=True)
class PalmCandidate:
    """The largest inscribed circle of a bright blob, in frame pixels, with skin and background levels."""

    centre: complex
    radius: float
    skin_level: float
    background_level: float
    fills_frame: bool


def iter_palm_candidates(image: Image, strict: bool = False) -> Iterator[PalmCandidate]:
    """Yield up to three palm candidates in `image`, brightest first. One may be a sleeve or a light leak.

    If `strict` is true, the background level is always the `BACKGROUND_FRACTION` quantile of the frame. If
    the hand fills the frame, the dimmest skin then counts as background, which separates close fingers but
    may truncate them. The stored template of such a hand may have been made with either value of `strict`.
    """
    factor = max(1, round(min(image.shape) / THUMBNAIL_PX))
    thumbnail = make_thumbnail(to_kernel_array(image), factor)
    quantile_level, otsu_level = _estimate_background_levels(thumbnail)
    background_level, peak_level = quantile_level if strict else min(quantile_level, otsu_level), np.inf
    for _ in range(3):
        peak_level, radius, x, y, skin_level = _find_brightest_blob(
            thumbnail, background_level, 0.9 * peak_level
        )
        if peak_level - background_level < MIN_CONTRAST:
            return
        if radius >= MIN_RADIUS_PX:
            fills_frame = quantile_level - background_level > FILLS_FRAME_THRESHOLD * (
                skin_level - background_level
            )
            yield PalmCandidate(
                complex(x + 0.5, y + 0.5) * factor, radius * factor, skin_level, background_level, fills_frame
            )
        # The next iteration excludes this circle, and every blob above 0.9 of its peak level.
        cv2.circle(thumbnail, (x, y), int(radius) + 1, (0,), cv2.FILLED)


@kernel
def _find_brightest_blob(
    thumbnail: Image, background_level: float, max_level: float
) -> tuple[float, float, int, int, float]:
    """Find the brightest blob in `thumbnail` that survives erosion and does not exceed `max_level`.

    Returns (peak level, radius, x, y, median level). The last four values describe the largest circle of
    pixels whose levels are similar to the blob's peak level, relative to `background_level`.
    """
    eroded_pixels = erode_image(thumbnail, _EROSION_KERNEL_PX).reshape(-1)
    peak_byte, max_byte = np.uint8(0), np.uint8(min(max_level, 255))
    for i in range(len(eroded_pixels)):
        peak_byte = max(peak_byte, eroded_pixels[i] if eroded_pixels[i] <= max_byte else np.uint8(0))
    peak_level = float(peak_byte)
    radius, x, y = find_largest_circle(
        apply_majority_filter(
            _threshold_range(
                thumbnail, background_level + 0.35 * (peak_level - background_level), 1.6 * peak_level
            )
        )
    )
    return peak_level, radius, x, y, _compute_local_median(thumbnail, x, y, int(0.7 * radius))


@kernel_helper
def _threshold_range(thumbnail: Image, low: float, high: float) -> Image:
    mask = np.empty_like(thumbnail)
    for y in range(len(thumbnail)):
        for x in range(thumbnail.shape[1]):
            mask[y, x] = (low < thumbnail[y, x]) & (thumbnail[y, x] < high)
    return mask


@kernel
def _estimate_background_levels(thumbnail: Image) -> tuple[float, float]:
    """Return the `BACKGROUND_FRACTION` quantile of `thumbnail`, and the median of Otsu's dark class."""
    histogram, total = _compute_histogram(thumbnail, 0, 0, len(thumbnail), thumbnail.shape[1]), 0
    for level in range(256):
        total += level * histogram[level]
    dark_count, max_variance, cumulative_count, cumulative_sum = histogram[0], 0.0, 0, 0
    for level in range(256):
        cumulative_count += histogram[level]
        cumulative_sum += level * histogram[level]
        if 0 < cumulative_count < thumbnail.size:
            between_class_variance = float(
                total * cumulative_count - cumulative_sum * thumbnail.size
            ) ** 2 / (cumulative_count * (thumbnail.size - cumulative_count))
            if between_class_variance > max_variance:
                dark_count, max_variance = cumulative_count, between_class_variance
    quantile_level = _find_level_at_rank(histogram, BACKGROUND_FRACTION * thumbnail.size)
    return quantile_level, _find_level_at_rank(histogram, (dark_count + 1) / 2)


@kernel_helper
def _compute_local_median(thumbnail: Image, x: int, y: int, radius: int) -> float:
    histogram = _compute_histogram(thumbnail, y - radius, x - radius, y + radius + 1, x + radius + 1)
    return _find_level_at_rank(histogram, (2 * radius + 1) ** 2 / 2)


@kernel_helper
def _compute_histogram(thumbnail: Image, top: int, left: int, bottom: int, right: int) -> NDArray[np.int32]:
    histogram = np.zeros(256, np.int32)
    for y in range(top, bottom):
        for x in range(left, right):
            histogram[thumbnail[y, np.uint64(x)]] += 1
    return histogram


@kernel_helper
def _find_level_at_rank(histogram: NDArray[np.int32], rank: float) -> float:
    """Return the lowest grey level at which the cumulative `histogram` reaches `rank`."""
    level = 0
    while level < 255 and (rank := rank - histogram[level]) > 0:
        level += 1
    return float(level)
