"""Kernels that register a finger in the side frame to the same finger in the white frame.

Registration must be subpixel, because slightly shifted shading on a print would measure as roundness. Sizes
are in strip samples, and a sample is about two pixels of the door camera's frame. The row index runs across
the finger.
"""

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel_helper
from models.spc import Plane

FloatArray = NDArray[np.float64]

FINGER_WIDTH = 24
STRIP_ROWS = 36  # covers the finger and both of its edges
PROFILE_ROWS = 20  # central rows measured; on `tune`, 20 separate hands from crumpled paper better than 16
SEGMENT_COUNT, SEGMENT_COLUMNS = 6, 12  # segments along a finger, and columns per segment
SEARCH_MARGIN = 8  # maximum shift in each direction
PROFILE_TOP = (STRIP_ROWS - PROFILE_ROWS) // 2

_STRIP_COLUMNS = SEGMENT_COUNT * SEGMENT_COLUMNS
_INNER_TOP, _INNER_ROWS = PROFILE_TOP + 2, PROFILE_ROWS - 4  # rows that exclude the finger's edges
# The fingers of `tune` exceed these correlations even with a noisy, compressed side frame. Pure noise stays
# below these correlations.
_MIN_CREASE_CORRELATION, _MIN_TEXTURE_CORRELATION, _MIN_EDGE_CORRELATION = 0.45, 0.3, 0.7


@kernel_helper
def align_profiles(
    white_strip: Image, side_strip: Image, profiles: FloatArray, reliable_mask: NDArray[np.bool_]
) -> None:
    """Fill `profiles`, of shape (2 banks, segments, `PROFILE_ROWS`), with aligned row means of `side_strip`.

    `side_strip` is aligned to `white_strip`, and has a margin of `SEARCH_MARGIN` on every side. The shift
    along the finger is estimated from the creases, and the shift across the finger from the skin texture.
    `reliable_mask` is set for each segment that was aligned on texture.

    The other segments are aligned on the finger's lit edge, because shadow erodes the opposite edge.
    `profiles[0]` assumes that the lit LED bank is beyond the last row, and `profiles[1]` that the bank is
    before the first row. A profile that cannot be aligned is left unchanged.
    """
    coarse_dy = _estimate_shift(
        _sum_rows(white_strip, 0, _STRIP_COLUMNS), _sum_rows(side_strip, SEARCH_MARGIN, _STRIP_COLUMNS), 0.0
    )
    top = _INNER_TOP + (SEARCH_MARGIN if np.isnan(coarse_dy) else round(coarse_dy))
    dx = _estimate_shift(
        _sum_columns(white_strip, _INNER_TOP), _sum_columns(side_strip, top), _MIN_CREASE_CORRELATION
    )
    if np.isnan(dx):
        return
    white_plane, side_plane = _interpolate_columns(white_strip, 0.0), _interpolate_columns(side_strip, dx)
    texture_shifts, half_rows = _estimate_texture_shifts(white_plane, side_plane), STRIP_ROWS // 2
    for segment in range(SEGMENT_COUNT):
        fixed_profile = _sum_rows(white_plane, segment * SEGMENT_COLUMNS, SEGMENT_COLUMNS)
        moving_profile = _sum_rows(side_plane, segment * SEGMENT_COLUMNS, SEGMENT_COLUMNS)
        reliable_mask[segment] = not np.isnan(texture_shifts[segment])
        for bank, start_row in enumerate((half_rows, 0)):
            dy = texture_shifts[segment]
            if not reliable_mask[segment]:
                dy = _estimate_shift(
                    fixed_profile[start_row : start_row + half_rows],
                    moving_profile[start_row : start_row + half_rows + 2 * SEARCH_MARGIN],
                    _MIN_EDGE_CORRELATION,
                )
            for row in range(0 if np.isnan(dy) else PROFILE_ROWS):
                profiles[bank, segment, row] = (
                    _interpolate_linear(moving_profile, PROFILE_TOP + row + dy) / SEGMENT_COLUMNS
                )


@kernel_helper
def _interpolate_columns(image: Image, start: float) -> Plane:
    """Return `_STRIP_COLUMNS` columns of `image`, linearly interpolated from fractional column `start`."""
    plane, fraction = np.empty((len(image), _STRIP_COLUMNS), np.float32), np.float32(start % 1)
    left_column, right_column = int(start), int(start) + (fraction > 0)
    for row in range(len(image)):
        for column in range(_STRIP_COLUMNS):
            left_value = image[row, np.uint64(left_column + column)]
            right_value = image[row, np.uint64(right_column + column)]
            plane[row, column] = np.float32(left_value) + fraction * (
                np.float32(right_value) - np.float32(left_value)
            )
    return plane


@kernel_helper
def _estimate_texture_shifts(fixed_plane: Plane, moving_plane: Plane) -> FloatArray:
    """Return each segment's subpixel row offset in `moving_plane`, or NaN if its texture does not correlate.

    The offset is relative to `fixed_plane`. The correlation of each segment includes the adjacent segments.
    """
    fixed_texture = _compute_mixed_derivative(fixed_plane)
    moving_texture = _compute_mixed_derivative(moving_plane)
    correlations = np.empty((SEGMENT_COUNT, 2 * SEARCH_MARGIN + 1))
    fixed_energy = _sum_local_products(fixed_texture, 0, fixed_texture, 0)
    for offset in range(2 * SEARCH_MARGIN + 1):
        products = _sum_local_products(fixed_texture, 0, moving_texture, offset)
        moving_energy = _sum_local_products(moving_texture, offset, moving_texture, offset)
        for segment in range(SEGMENT_COUNT):
            correlations[segment, offset] = products[segment] / np.sqrt(
                fixed_energy[segment] * moving_energy[segment] + 1e-9
            )
    return np.array(
        [
            _find_subpixel_peak(segment_correlations, _MIN_TEXTURE_CORRELATION)
            for segment_correlations in correlations
        ]
    )


@kernel_helper
def _sum_local_products(
    first_plane: Plane, first_offset: int, second_plane: Plane, second_offset: int
) -> FloatArray:
    """Return the dot product of `first_plane` and `second_plane` over each segment and its neighbours.

    Only the finger's inner rows are used. `first_offset` and `second_offset` are added to the row indices.
    """
    column_sums, sums = np.empty(_STRIP_COLUMNS, np.float32), np.zeros(SEGMENT_COUNT)
    for column in range(_STRIP_COLUMNS):
        total = np.float32(0)
        for row in range(_INNER_TOP, _INNER_TOP + _INNER_ROWS - 2):
            total += (
                first_plane[np.uint64(first_offset + row), column]
                * second_plane[np.uint64(second_offset + row), column]
            )
        column_sums[column] = total
    for segment in range(SEGMENT_COUNT):
        total = np.float32(0)
        for column in range(SEGMENT_COLUMNS):
            total += column_sums[segment * SEGMENT_COLUMNS + column]
        for neighbour in range(max(segment - 1, 0), min(segment + 2, SEGMENT_COUNT)):
            sums[neighbour] += total
    return sums


@kernel_helper
def _compute_mixed_derivative(image: Plane) -> Plane:
    """Return the mixed second derivative of `image`, which suppresses shading and straight edges."""
    derivative = np.zeros((len(image) - 2, _STRIP_COLUMNS), np.float32)
    for y in range(len(derivative)):
        for x in range(_STRIP_COLUMNS - 2):
            derivative[y, x] = image[y, x] - image[y + 2, x] - image[y, x + 2] + image[y + 2, x + 2]
    return derivative


@kernel_helper
def _estimate_shift(fixed_profile: FloatArray, moving_profile: FloatArray, min_correlation: float) -> float:
    """Return the subpixel offset of `fixed_profile` in the longer `moving_profile`, by gradient correlation.

    The result is NaN if the peak is below `min_correlation` or at the limit of the search range.
    """
    correlations = np.zeros(len(moving_profile) - len(fixed_profile) + 1)
    for offset in range(len(correlations)):
        product = fixed_energy = moving_energy = 0.0
        for i in range(len(fixed_profile) - 2):
            fixed_gradient = fixed_profile[i + 2] - fixed_profile[i]
            moving_gradient = moving_profile[offset + i + 2] - moving_profile[offset + i]
            product += fixed_gradient * moving_gradient
            fixed_energy += fixed_gradient * fixed_gradient
            moving_energy += moving_gradient * moving_gradient
        correlations[offset] = product / np.sqrt(fixed_energy * moving_energy + 1e-9)
    return _find_subpixel_peak(correlations, min_correlation)


@kernel_helper
def _find_subpixel_peak(correlations: FloatArray, min_correlation: float) -> float:
    """Return the fractional index of the peak of `correlations`, by parabolic interpolation.

    Returns NaN if the peak is below `min_correlation`, or is the first or last element.
    """
    peak_index = int(np.argmax(correlations))
    if peak_index == 0 or peak_index == len(correlations) - 1 or correlations[peak_index] < min_correlation:
        return np.nan
    peak_value = correlations[peak_index]
    left_value, right_value = correlations[peak_index - 1], correlations[peak_index + 1]
    return float(peak_index + (right_value - left_value) / (2 * (2 * peak_value - left_value - right_value)))


@kernel_helper
def _interpolate_linear(values: FloatArray, position: float) -> float:
    index = int(position)
    return float(values[index] + (position - index) * (values[index + 1] - values[index]))


@kernel_helper
def _sum_rows(image: Image | Plane, start_column: int, column_count: int) -> FloatArray:
    """Return the sum of each row of `image` over `column_count` columns from `start_column`."""
    sums = np.empty(len(image))
    for row in range(len(image)):
        total = np.float32(0)
        for column in range(column_count):
            total += np.float32(image[row, np.uint64(start_column + column)])
        sums[row] = total
    return sums


@kernel_helper
def _sum_columns(image: Image, top: int) -> FloatArray:
    """Return the sum of each column of `image` over `_INNER_ROWS` rows from `top`."""
    sums = np.zeros(image.shape[1])
    for row in range(top, top + _INNER_ROWS):
        for column in range(len(sums)):
            sums[column] += image[row, column]
    return sums
