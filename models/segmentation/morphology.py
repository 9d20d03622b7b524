"""Morphological filters and a distance transform that match OpenCV's, callable from numba kernels."""

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel, kernel_helper

# Borgefors's 5x5 chamfer mask: (dy, dx) to the neighbours in the two preceding rows, and their distances.
_CHAMFER_OFFSETS = ((1, -2), (1, -1), (1, 0), (1, 1), (1, 2), (2, -1), (2, 1))
_UNITS_PER_PIXEL = 10_000
_CHAMFER_DISTANCES = (21_969, 14_000, _UNITS_PER_PIXEL, 14_000, 21_969, 21_969, 21_969)


@kernel_helper
def dilate_image(image: Image, kernel_size: int) -> Image:
    """Return the maximum over a square window of the odd side `kernel_size` at each pixel of `image`."""
    return _apply_max_filter(image, kernel_size, np.uint8(0))


@kernel_helper
def erode_image(image: Image, kernel_size: int) -> Image:
    """Return the minimum over a square window of the odd side `kernel_size`. Pixels outside `image` are 0."""
    return _apply_max_filter(image, kernel_size, np.uint8(255))


@kernel
def _apply_max_filter(image: Image, kernel_size: int, xor_mask: np.uint8) -> Image:
    """Apply a separable maximum filter of side `kernel_size` to `image`; a minimum if `xor_mask` is 255.

    The padded image is processed as a flat array, and each pass at most doubles the window length.
    """
    (row_count, column_count), radius = image.shape, kernel_size // 2
    stride = column_count + 2 * radius
    values = np.full((row_count + 2 * radius) * stride, xor_mask, np.uint8)
    for y in range(row_count):
        for x in range(column_count):
            values[np.uint64((y + radius) * stride + radius + x)] = image[y, x] ^ xor_mask
    for step in (1, stride):
        window_length = 1
        while window_length < kernel_size:
            extension = min(window_length, kernel_size - window_length)
            values = _compute_elementwise_max(values, values[extension * step :])
            window_length += extension
    result = np.empty_like(image)
    for y in range(row_count):
        for x in range(column_count):
            result[y, x] = values[np.uint64(y * stride + x)] ^ xor_mask
    return result


@kernel_helper
def _compute_elementwise_max(first_values: Image, second_values: Image) -> Image:
    maxima = np.empty_like(second_values)
    for i in range(len(second_values)):
        maxima[i] = np.maximum(first_values[i], second_values[i])
    return maxima


@kernel
def apply_majority_filter(mask: Image) -> Image:
    """Return the 3x3 majority vote of the 0/1 `mask`, with replicated borders."""
    row_count, column_count = mask.shape
    filtered_mask = np.empty((row_count, column_count), np.uint8)
    column_sums = np.empty(column_count + 2, np.uint8)
    for y in range(row_count):
        upper_y, lower_y = max(y - 1, 0), min(y + 1, row_count - 1)
        for x in range(column_count):
            column_sums[x + 1] = mask[upper_y, x] + mask[y, x] + mask[lower_y, x]
        column_sums[0], column_sums[-1] = column_sums[1], column_sums[-2]
        for x in range(column_count):
            vote_count = np.uint8(column_sums[x] + column_sums[x + 1] + column_sums[x + 2])
            filtered_mask[y, x] = vote_count > np.uint8(4)
    return filtered_mask


@kernel
def find_largest_circle(mask: Image) -> tuple[float, int, int]:
    """Return the (radius, x, y) of the largest circle inscribed in `mask`, by a chamfer distance transform.

    Pixels beyond the border of `mask` count as 0. If circles tie, the first centre in row-major order is
    used.
    """
    row_count, column_count = mask.shape
    distances = np.zeros((row_count + 4, column_count + 4), np.int32)
    for y in range(row_count):
        for x in range(column_count):
            distances[y + 2, x + 2] = 2**30 if mask[y, x] else 0
    for y in range(2, row_count + 2):
        _propagate_distances(distances, y, 1)
    max_distance, centre = np.int32(0), (0, 0)
    for y in range(row_count + 1, 1, -1):
        _propagate_distances(distances, y, -1)
        for x in range(column_count + 1, 1, -1):
            if distances[y, np.uint64(x)] >= max_distance:
                max_distance, centre = distances[y, x], (x - 2, y - 2)
    return max_distance / _UNITS_PER_PIXEL, centre[0], centre[1]


@kernel_helper
def _propagate_distances(distances: NDArray[np.int32], y: int, direction: int) -> None:
    """Run one chamfer pass on row `y` of `distances`: from the two preceding rows, then along row `y`.

    `direction` is 1 for the forward pass and -1 for the backward pass.
    """
    column_count = distances.shape[1] - 4
    for step in range(len(_CHAMFER_OFFSETS)):
        (dy, dx), length = _CHAMFER_OFFSETS[step], np.int32(_CHAMFER_DISTANCES[step])
        for x in range(column_count):
            candidate_distance = np.int32(distances[y - direction * dy, np.uint64(x + 2 + dx)] + length)
            distances[y, x + 2] = min(distances[y, x + 2], candidate_distance)
    previous_distance, start = np.int32(0), 2 if direction > 0 else column_count + 1
    for step in range(column_count):
        index = np.uint64(start + direction * step)
        previous_distance = min(distances[y, index], np.int32(previous_distance + _UNITS_PER_PIXEL))
        distances[y, index] = previous_distance
