"""Registration and coding of the palm in an infrared frame.

Palm creases show under every light, so they prove nothing. They are measured, because live skin shows them
only faintly in infrared. They are then subtracted, so the code holds only what visible light does not show.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from models.blur import KernelWeights, blur_plane, make_gaussian_weights
from models.capture import Image, Light
from models.jit import to_kernel_array
from models.matching.bits import WordArray
from models.matching.layout import PALM_GRID, BlockLayout, encode_all_shifts
from models.palm_roi import PALM_MARGIN_PX, PALM_PX, PalmRoi
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.regions import Region, resample_region
from models.spc import Plane
from models.texture import to_log_levels
from models.veins.score import ADJACENT_PAIRS, Similarities, VeinScorer, compute_similarities

# All values were chosen on `tune`, at 850 nm. Stored templates depend on them.
_CREASE_FILTERS = make_gaussian_weights(0.7), make_gaussian_weights(1.3)  # a band-pass, at half resolution
_CREASE_CLIP_RATIO = 3.0  # soft limit over the mean magnitude, so that the hand's edge cannot dominate
_CREASE_BLOCK_COUNT = 12  # of 16
_VEIN_FILTERS = make_gaussian_weights(0.85), make_gaussian_weights(1.6)  # a band-pass, at half resolution
_REGRESSION_WINDOW_PX = (41, 41)  # at half resolution
_REGRESSION_CLIP_RATIO = 5.0  # over the crease band's contrast, so that the hand's edge cannot dominate
_REGRESSION_RIDGE = 0.1  # as a fraction of the mean variance of the visible band
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT, 2, 0.0)  # one round, which is enough for a hand that has not turned
_MAX_ECC_ROUNDS, _MIN_ECC_GAIN = 3, 0.08
_ECC_BLUR_PX = 3
_CERTAIN_PEAK = 0.35  # a correlation that two different parts of a palm do not reach
_HALF_MARGIN_PX = PALM_MARGIN_PX // 2
_HALF_SIZE_PALM = (slice(_HALF_MARGIN_PX, -_HALF_MARGIN_PX),) * 2
_GRID = PALM_GRID._replace(max_row_shift=10, max_column_shift=10)  # the most that the margin allows
PALM_VEIN_LAYOUT = BlockLayout(_GRID)
PALM_VEIN_SCORER = VeinScorer(_GRID, np.kron(ADJACENT_PAIRS, ADJACENT_PAIRS), 3.38, (0.18, 0.156, 0.146))
_NO_CODES = np.empty((0, len(PALM_VEIN_LAYOUT.unshifted_indices)), np.uint64)

PalmRois = Mapping[Light, PalmRoi]


@dataclass(frozen=True)
class VeinMeasurement:
    """One infrared frame, relative to the palm under one visible light."""

    light: Light
    crease_correlation: float  # how closely the infrared palm follows the visible palm's dark lines
    contrast_ratio: float  # infrared over visible, in the crease band
    infrared_region: Region  # the position of the palm in the infrared frame
    words: WordArray  # the vein code at every shift
    similarities: Similarities  # of `words` to the enrolled codes


def measure_veins(
    palm_rois: PalmRois, light: Light, infrared_frame: Image, enrolled_codes: WordArray = _NO_CODES
) -> VeinMeasurement:
    """Register `infrared_frame` to `palm_rois[light]`, and compare it with that palm and `enrolled_codes`.

    Raises `CaptureRejectedError` if the frames differ in size.
    """
    palm_roi = palm_rois[light]
    if infrared_frame.shape != palm_roi.image.shape:
        raise CaptureRejectedError(Reason.LIGHTS_DISAGREE, f"the infrared and {light} frames differ in size")
    visible_palm = _downsample_plane(palm_roi.log_palm)
    visible_band = filter_band(visible_palm, *_CREASE_FILTERS)
    visible_creases = _normalise_creases(visible_band)[_HALF_SIZE_PALM].copy()
    infrared_palm, infrared_region = _register_palm(
        visible_creases, infrared_frame, [roi.region for roi in palm_rois.values()]
    )
    infrared_band = filter_band(infrared_palm, *_CREASE_FILTERS)
    crease_correlation = _correlate_creases(
        visible_creases, _normalise_creases(infrared_band)[_HALF_SIZE_PALM]
    )
    contrasts = [
        float(np.median(np.abs(band[_HALF_SIZE_PALM][::2]))) + 1e-9 for band in (infrared_band, visible_band)
    ]
    vein_bands = [filter_band(palm, *_VEIN_FILTERS) for palm in (infrared_palm, visible_palm)]
    residual = cv2.resize(_subtract_regression(vein_bands, contrasts), palm_roi.log_palm.shape)
    words = encode_all_shifts(_GRID, np.asarray(residual, np.float32))
    similarities = compute_similarities(words, enrolled_codes.copy(), PALM_VEIN_LAYOUT.block_table)
    return VeinMeasurement(
        light, crease_correlation, contrasts[0] / contrasts[1], infrared_region, words, similarities
    )


def _register_palm(
    visible_creases: Plane, infrared_frame: Image, regions: list[Region]
) -> tuple[Plane, Region]:
    """Return the half-size log palm of `infrared_frame`, warped onto `visible_creases`, and its region.

    The hand may move between the lights, so each of `regions` is searched until the palm is found.
    """
    candidates = []
    for region in regions:
        log_palm = to_log_levels(
            resample_region(
                to_kernel_array(infrared_frame), region, (PALM_PX,) * 2, (PALM_MARGIN_PX,) * 2, False
            )
        )
        creases = _normalise_creases(filter_band(_downsample_plane(log_palm), *_CREASE_FILTERS))
        _, peak, _, offset = cv2.minMaxLoc(cv2.matchTemplate(creases, visible_creases, cv2.TM_CCOEFF_NORMED))
        candidates.append((peak, offset, creases, log_palm, region))
        if peak >= _CERTAIN_PEAK:
            break
    peak, (x, y), creases, log_palm, region = max(candidates, key=lambda candidate: candidate[0])
    warp = _refine_warp(visible_creases, creases, np.array([[1, 0, x], [0, 1, y]], np.float32), peak)
    warp[:, 2] = 2 * warp[:, 2] - PALM_MARGIN_PX * warp[:, :2].sum(axis=1)  # at full size, with the margin
    return _downsample_plane(_warp_plane(log_palm, warp, len(log_palm))), _warp_region(region, warp)


def _refine_warp(visible_creases: Plane, creases: Plane, warp: Plane, correlation: float) -> Plane:
    """Return the affine warp of `creases` onto `visible_creases`, starting from `warp` and its `correlation`.

    ECC can diverge, and then either raises an error or lowers the correlation. The best warp so far is kept.
    """
    full_mask = np.ones(creases.shape, np.uint8)
    with suppress(cv2.error):
        for _ in range(_MAX_ECC_ROUNDS):
            _, new_warp = cv2.findTransformECC(
                visible_creases,
                creases,
                warp.copy(),
                cv2.MOTION_AFFINE,
                _ECC_CRITERIA,
                full_mask,
                _ECC_BLUR_PX,
            )
            new_warp = np.asarray(new_warp, np.float32)
            gain = (
                cv2.computeECC(visible_creases, _warp_plane(creases, new_warp, len(visible_creases)))
                - correlation
            )
            if gain > 0:
                warp, correlation = new_warp, correlation + gain
            if not gain > _MIN_ECC_GAIN:
                break
    return warp


def _warp_region(region: Region, warp: Plane) -> Region:
    """Return `region` moved by the shift, rotation and scale of `warp`, which is in ROI pixels."""
    centre_px = PALM_MARGIN_PX + (PALM_PX - 1) / 2
    shift = complex(*(warp[:, :2].sum(axis=1) * centre_px + warp[:, 2] - centre_px))
    width_vector = region.width_vector * complex(warp[0, 0] + warp[1, 1], warp[1, 0] - warp[0, 1]) / 2
    return Region(region.centre + shift * region.width_vector / PALM_PX, width_vector, abs(width_vector))


def _warp_plane(plane: Plane, warp: Plane, side_px: int) -> Plane:
    """Return a square of `side_px` pixels, which the 2x3 matrix `warp` maps to positions in `plane`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(plane, warp, (side_px, side_px), None, flags, cv2.BORDER_REFLECT), np.float32
    )


def _correlate_creases(visible_creases: Plane, infrared_creases: Plane) -> float:
    """Return the mean correlation of `infrared_creases` with the dark lines of `visible_creases`, by block.

    The blocks that correlate best are left out, because the folds of a cupped hand are dark under any light.
    """
    visible_blocks, infrared_blocks = (
        np.swapaxes(plane.reshape(4, len(plane) // 4, 4, -1), 1, 2).reshape(16, -1)
        for plane in (visible_creases.clip(max=0), infrared_creases)
    )
    visible_blocks, infrared_blocks = (
        blocks - blocks.mean(axis=1, keepdims=True) for blocks in (visible_blocks, infrared_blocks)
    )
    norms = np.linalg.norm(visible_blocks, axis=1) * np.linalg.norm(infrared_blocks, axis=1)
    correlations = (visible_blocks * infrared_blocks).sum(axis=1) / (norms + 1e-6)
    return float(np.sort(correlations)[:_CREASE_BLOCK_COUNT].mean())


def _downsample_plane(plane: Plane) -> Plane:
    return np.asarray(cv2.pyrDown(plane), np.float32)


def _normalise_creases(band: Plane) -> Plane:
    """Return the creases in `band`, from -1 (dark) to 1, whatever their contrast."""
    return np.tanh(band / (_CREASE_CLIP_RATIO * np.abs(band[_HALF_SIZE_PALM]).mean() + 1e-6))


def filter_band(plane: Plane, fine_weights: KernelWeights, broad_weights: KernelWeights) -> Plane:
    low_pass = blur_plane(plane, fine_weights)
    return low_pass - blur_plane(low_pass, broad_weights)


def _subtract_regression(bands: list[Plane], contrasts: list[float]) -> Plane:
    """Return the infrared band minus its local least-squares prediction from the visible band.

    `bands` and `contrasts` are each (infrared, visible). The fit clips each band relative to its contrast.
    """
    infrared_band, visible_band = bands
    infrared_samples, visible_samples = (
        band.clip(-_REGRESSION_CLIP_RATIO * contrast, _REGRESSION_CLIP_RATIO * contrast)
        for band, contrast in zip(bands, contrasts, strict=True)
    )
    covariance = cv2.blur(visible_samples * infrared_samples, _REGRESSION_WINDOW_PX)
    variance = cv2.blur(visible_samples * visible_samples, _REGRESSION_WINDOW_PX)
    gains = covariance / (variance + _REGRESSION_RIDGE * variance.mean())
    return np.asarray(infrared_band - gains * visible_band, np.float32)
