"""Kernels that scale and rotate frames. Pass each frame through `to_kernel_array` first."""

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.intrinsics import CACHE_LINE_BYTES, load_byte_pair, prefetch
from models.jit import fastmath_kernel, kernel, kernel_helper


@fastmath_kernel
def sample_grid(
    image: Image,
    centre: complex,
    column_step: complex,
    row_step: complex,
    row_count: int,
    column_count: int,
    allow_aliasing: bool,
) -> Image:
    """Sample `image` bilinearly on a grid around `centre`, with steps `column_step` and `row_step` in pixels.

    The result has shape (`row_count`, `column_count`). The border is replicated. Unless `allow_aliasing`, a
    coarse grid is oversampled and then averaged.
    """
    oversampling = 1 if allow_aliasing else max(1, round(min(abs(column_step), abs(row_step)) - 0.3))
    column_step, row_step = column_step / oversampling, row_step / oversampling
    row_count, column_count = row_count * oversampling, column_count * oversampling
    origin = centre - (column_step * (column_count - 1) + row_step * (row_count - 1)) / 2
    samples = _resample_bilinear(image, origin, column_step, row_step, row_count, column_count)
    return (
        samples
        if oversampling == 1
        else downsample_window(samples, oversampling, 0, 0, row_count, column_count)
    )


@kernel_helper
def _resample_bilinear(
    image: Image, origin: complex, column_step: complex, row_step: complex, row_count: int, column_count: int
) -> Image:
    """Sample `image` bilinearly on a grid of `row_count` by `column_count` points that starts at `origin`.

    `column_step` and `row_step` are in pixels. Each row has separate passes for coordinates, pixel loads and
    interpolation, so that only the loads are not vectorised.
    """
    (height, width), samples = image.shape, np.empty((row_count, column_count), np.uint8)
    _prefetch_bounding_box(image, origin, column_step * column_count, row_step * row_count)
    padded_count = (column_count + 15) // 16 * 16  # a whole number of SIMD vectors
    offsets = np.empty(padded_count, np.uint32)
    upper_pairs, lower_pairs = np.empty(padded_count, np.uint16), np.empty(padded_count, np.uint16)
    fractions_x, fractions_y = np.empty(padded_count, np.float32), np.empty(padded_count, np.float32)
    step_x, step_y = np.float32(column_step.real), np.float32(column_step.imag)
    for row in range(row_count):
        start = origin + row * row_step
        for i in range(padded_count):
            x, fractions_x[i] = _split_coordinate(
                np.float32(start.real) + np.float32(np.int32(i)) * step_x, width
            )
            y, fractions_y[i] = _split_coordinate(
                np.float32(start.imag) + np.float32(np.int32(i)) * step_y, height
            )
            offsets[i] = y * width + x
        for i in range(column_count):
            offset = np.uint64(offsets[i])
            upper_pairs[i], lower_pairs[i] = (
                load_byte_pair(image, offset),
                load_byte_pair(image, offset + np.uint64(width)),
            )
        for i in range(column_count):
            upper_value = _interpolate_byte_pair(upper_pairs[i], fractions_x[i])
            lower_value = _interpolate_byte_pair(lower_pairs[i], fractions_x[i])
            samples[row, i] = np.int32(
                upper_value + (lower_value - upper_value) * fractions_y[i] + np.float32(0.5)
            )
    return samples


@kernel_helper
def _prefetch_bounding_box(
    image: Image, corner: complex, width_vector: complex, height_vector: complex
) -> None:
    """Prefetch the pixels of `image` in a rotated rectangle's bounding box.

    The rectangle's sides are `width_vector` and `height_vector`, from `corner`. Without the prefetch,
    sampling across rows would stall on each cache miss.
    """
    (height, width), centre = image.shape, corner + (width_vector + height_vector) / 2
    box_width = abs(width_vector.real) + abs(height_vector.real)
    box_height = abs(width_vector.imag) + abs(height_vector.imag)
    left, _ = _split_coordinate(np.float32(centre.real - box_width / 2), width)
    right, _ = _split_coordinate(np.float32(centre.real + box_width / 2), width)
    top, _ = _split_coordinate(np.float32(centre.imag - box_height / 2), height)
    bottom, _ = _split_coordinate(np.float32(centre.imag + box_height / 2), height)
    for y in range(top, bottom + 2):
        for x in range(left, right + CACHE_LINE_BYTES, CACHE_LINE_BYTES):
            prefetch(image, y * width + x)


@kernel_helper
def _split_coordinate(coordinate: np.float32, size: int) -> tuple[np.int32, np.float32]:
    """Split `coordinate` into an index from 0 to `size` - 2 and a fraction from 0 to 1. NaN gives (0, 0)."""
    coordinate = coordinate if coordinate > 0 else np.float32(0)
    coordinate = coordinate if coordinate < np.float32(size - 1) else np.float32(size - 1)
    index = min(np.int32(coordinate), np.int32(size - 2))
    return index, coordinate - np.float32(index)


@kernel_helper
def _interpolate_byte_pair(pair: np.uint16, fraction: np.float32) -> np.float32:
    low_value, high_value = np.float32(np.int32(pair & 255)), np.float32(np.int32(pair >> 8))
    return low_value + (high_value - low_value) * fraction


@kernel
def downsample_window(image: Image, factor: int, top: int, left: int, bottom: int, right: int) -> Image:
    """Downsample a window of `image` by averaging blocks of side `factor`, which is at most 257.

    The window starts at (`top`, `left`). `bottom` and `right` are exclusive, and are clipped to the image.
    """
    row_count = (min(bottom, len(image)) - top) // factor
    column_count = (min(right, image.shape[1]) - left) // factor
    means, sums = np.empty((row_count, column_count), np.uint8), np.empty(column_count * factor, np.uint16)
    for row in range(row_count):
        for x in range(len(sums)):
            sums[x] = image[top + row * factor, np.uint64(left + x)]
        for y in range(top + row * factor + 1, top + (row + 1) * factor):
            for x in range(len(sums)):
                sums[x] += image[y, np.uint64(left + x)]
        if factor == 2:  # passing the common factors as constants lets the loop vectorise
            _fill_block_means(sums, 2, means[row])
        elif factor == 3:
            _fill_block_means(sums, 3, means[row])
        else:
            _fill_block_means(sums, factor, means[row])
    return means


@kernel_helper
def _fill_block_means(sums: NDArray[np.uint16], factor: int, means: Image) -> None:
    """Fill `means` with one row of `factor` x `factor` block means. `sums` holds the blocks' column sums."""
    for column in range(len(means)):
        total = np.int32(0)
        for x in range(factor):
            total = np.int32(total + sums[np.uint64(column * factor + x)])
        means[column] = np.int32(np.float32(total) * np.float32(1 / factor**2) + np.float32(0.5))


@kernel
def make_thumbnail(image: Image, factor: int) -> Image:
    """Downsample `image` by interpolating at the centre of each complete block of side `factor`."""
    thumbnail = np.empty((image.shape[0] // factor, image.shape[1] // factor), np.uint8)
    low_offset, high_offset, sums = (factor - 1) // 2, factor // 2, np.empty(image.shape[1], np.uint16)
    for row in range(len(thumbnail)):
        for x in range(0, 2 * len(sums), CACHE_LINE_BYTES):
            prefetch(image, ((row + 2) * factor + low_offset) * len(sums) + x)
        for x in range(len(sums)):
            sums[x] = image[row * factor + low_offset, x] + image[row * factor + high_offset, x] + 1
        for column in range(thumbnail.shape[1]):
            left_sum = sums[np.uint64(column * factor + low_offset)]
            right_sum = sums[np.uint64(column * factor + high_offset)]
            thumbnail[row, column] = (left_sum + right_sum) >> 2
    return thumbnail
