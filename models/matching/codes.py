"""Feature extraction: the binary codes of one frame's palm and fingers, and the mask of valid blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.blur import (
    blur_plane,
    downsample_by_two,
    make_gaussian_weights,
    subtract_in_place,
    subtract_row_means,
)
from models.capture import Image, Light
from models.jit import kernel, kernel_helper
from models.matching.bits import WordArray
from models.matching.coarse import COLUMN_COUNT, ROW_COUNT, fill_region_sums
from models.matching.layout import (
    FINGER_BLOCKS,
    FINGER_GRID,
    PALM_GRID,
    CellGrid,
    encode_all_shifts,
    get_shifted_shape,
)
from models.palm_roi import PalmRoi
from models.segmentation.hand import Finger, is_present
from models.segmentation.regions import Region, compute_in_frame_mask, locate_finger_region, resample_region
from models.spc import Plane
from models.texture import compute_block_magnitudes, to_log_levels

# Tuned on `tune`. Stored templates depend on these values.
FINGER_MARGIN_PX = (12, 24)  # rows, columns
FINE_GAUSSIAN, BROAD_GAUSSIAN = make_gaussian_weights(0.9), make_gaussian_weights(2.0)  # the band-pass filter
SHADING_LENGTH_PX = 41  # intensity that is constant over this length of a finger is shading, not texture
MIN_BLOCK_CONTRAST = 0.0012  # mean band-pass magnitude; a block with less is occluded or saturated
MIN_UNOCCLUDED_BLOCKS = 29  # of 32; fewer, as with a missing finger, selects the thorough search

Mask = NDArray[np.bool_]
_PALM_BLOCK_COUNT = FINGER_BLOCKS.start
_BLOCKS_PER_FINGER = FINGER_GRID.column_count // FINGER_GRID.block_columns
_PALM_WORD_COUNT, _WORDS_PER_FINGER = (prod(get_shifted_shape(grid)) for grid in (PALM_GRID, FINGER_GRID))


@dataclass(frozen=True)
class FeatureCode:
    """The encoded texture of a hand under one light."""

    fine_words: WordArray  # sign bits at every shift, in `FINE_LAYOUT`
    coarse_sums: Plane  # half-resolution SPC sums, with shape (2, 32, 96)
    block_mask: Mask  # shape (32,); true for each fine block that shows skin

    @property
    def block_count(self) -> int:
        return self.block_mask.tobytes().count(1)

    @property
    def is_unoccluded(self) -> bool:
        return self.block_count >= MIN_UNOCCLUDED_BLOCKS


class EncodedProbe(Protocol):
    """The interface that matching needs from a probe. `Probe` and `StoredProbe` implement it."""

    @property
    def lights(self) -> Sequence[Light]: ...

    def get_feature_code(self, light: Light) -> FeatureCode: ...


def encode_hand(palm_roi: PalmRoi) -> FeatureCode:
    return FeatureCode(
        *_encode_regions(palm_roi.image, palm_roi.region, palm_roi.log_palm, palm_roi.hand.ordered_fingers)
    )


@kernel
def _encode_regions(
    image: Image, region: Region, log_palm: Plane, fingers: tuple[Finger, ...]
) -> tuple[WordArray, Plane, Mask]:
    words = np.zeros(_PALM_WORD_COUNT + len(fingers) * _WORDS_PER_FINGER, np.uint64)
    coarse_sums = np.zeros((2, ROW_COUNT, COLUMN_COUNT), np.float32)
    block_mask = np.zeros(_PALM_BLOCK_COUNT + len(fingers) * _BLOCKS_PER_FINGER, np.bool_)
    fine_band, coarse_band = _filter_bands(log_palm)
    _copy_words(words, encode_all_shifts(PALM_GRID, fine_band))
    fill_region_sums(coarse_sums, 0, coarse_band)
    _mark_valid_blocks(block_mask[:_PALM_BLOCK_COUNT], fine_band, PALM_GRID, region, image)
    for finger_index, finger in enumerate(fingers):
        if not is_present(finger):
            continue
        region, size = locate_finger_region(finger), (2 * FINGER_GRID.row_count, 2 * FINGER_GRID.column_count)
        fine_band, coarse_band = _filter_bands(
            to_log_levels(resample_region(image, region, size, FINGER_MARGIN_PX, False))
        )
        subtract_row_means(fine_band, SHADING_LENGTH_PX)
        subtract_row_means(coarse_band, SHADING_LENGTH_PX // 2 + 1)
        _copy_words(
            words[_PALM_WORD_COUNT + finger_index * _WORDS_PER_FINGER :],
            encode_all_shifts(FINGER_GRID, fine_band),
        )
        fill_region_sums(coarse_sums, 1 + finger_index, coarse_band)
        visible_end = finger.base + (finger.tip - finger.base) * finger.visible_fraction
        visible_fraction = ((visible_end - region.centre) / region.width_vector).real + 0.5
        visible_blocks = min(max(ceil(visible_fraction * _BLOCKS_PER_FINGER - 0.6), 0), _BLOCKS_PER_FINGER)
        _mark_valid_blocks(
            block_mask[_PALM_BLOCK_COUNT + finger_index * _BLOCKS_PER_FINGER :][:visible_blocks],
            fine_band,
            FINGER_GRID,
            region,
            image,
        )
    return words, coarse_sums, block_mask


@kernel_helper
def _copy_words(destination: WordArray, source: WordArray) -> None:
    """Copy `source` to the start of `destination`. Slice assignment is several times slower in numba."""
    for i in range(len(source)):
        destination[i] = source[i]


@kernel_helper
def _filter_bands(log_levels: Plane) -> tuple[Plane, Plane]:
    """Return `log_levels` band-pass filtered to remove noise and shading, at full and half resolution."""
    low_pass = blur_plane(log_levels, BROAD_GAUSSIAN)
    half_size_low_pass = downsample_by_two(low_pass)
    fine_band = subtract_in_place(blur_plane(log_levels, FINE_GAUSSIAN), low_pass)
    coarse_band = subtract_in_place(half_size_low_pass, blur_plane(half_size_low_pass, BROAD_GAUSSIAN))
    return fine_band, coarse_band


@kernel_helper
def _mark_valid_blocks(block_mask: Mask, band: Plane, grid: CellGrid, region: Region, image: Image) -> None:
    """Set `block_mask` for each block with contrast above `MIN_BLOCK_CONTRAST` and a centre in `image`.

    Contrast is measured in `band`. `grid` divides `region` of `image` into the blocks.
    """
    strip_count, blocks_per_strip = grid.row_count // grid.block_rows, grid.column_count // grid.block_columns
    contrast = compute_block_magnitudes(
        band, 2 * grid.row_count, 2 * grid.column_count, strip_count, blocks_per_strip
    )
    in_frame_mask = compute_in_frame_mask(image, region, strip_count, blocks_per_strip)
    for block in range(len(block_mask)):
        block_mask[block] = contrast.flat[block] > MIN_BLOCK_CONTRAST and in_frame_mask.flat[block]
