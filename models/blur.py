"""Gaussian and box filters for small float32 planes, callable from numba kernels.

The results match OpenCV's with mirrored borders (BORDER_REFLECT_101).
"""

import numpy as np

from models.intrinsics import CACHE_LINE_BYTES
from models.jit import fastmath_kernel, kernel, kernel_helper
from models.spc import Plane

KernelWeights = tuple[np.float32, ...]  # half of a symmetric 1-D filter, starting at the centre tap
_CACHE_LINE_FLOATS = CACHE_LINE_BYTES // 4


def make_gaussian_weights(sigma: float) -> KernelWeights:
    """Return the normalised weights of a Gaussian that is truncated at a radius of 2.5 * `sigma` pixels.

    numba compiles `blur_plane` once for each tuple length.
    """
    half_kernel = np.exp(-0.5 * (np.arange(round(2.5 * sigma) + 1) / sigma) ** 2)
    return tuple((half_kernel / (2 * half_kernel.sum() - 1)).astype(np.float32))


@fastmath_kernel
def blur_plane(plane: Plane, weights: KernelWeights) -> Plane:
    """Return a copy of the 2-D `plane`, convolved along both axes with the symmetric filter `weights`."""
    (row_count, column_count), radius = plane.shape, len(weights) - 1
    blurred_plane = allocate_plane(row_count, column_count)
    row_buffer = allocate_plane(1, column_count + 2 * radius + _CACHE_LINE_FLOATS)[0]
    row_buffer = row_buffer[-radius % _CACHE_LINE_FLOATS :]  # aligns index `radius` to a cache line
    for y in range(row_count):
        for x in range(column_count):
            total = weights[0] * plane[y, x]
            for tap in range(1, len(weights)):
                total += weights[tap] * (
                    plane[_mirror_index(y - tap, row_count), x] + plane[_mirror_index(y + tap, row_count), x]
                )
            row_buffer[np.uint64(radius + x)] = total
        _mirror_margins(row_buffer, radius, column_count)
        for x in range(column_count):
            total = weights[0] * row_buffer[np.uint64(radius + x)]
            for tap in range(1, len(weights)):
                total += weights[tap] * (
                    row_buffer[np.uint64(radius + x - tap)] + row_buffer[np.uint64(radius + x + tap)]
                )
            blurred_plane[y, x] = total
    return blurred_plane


@kernel
def subtract_in_place(plane: Plane, subtrahend: Plane) -> Plane:
    """Subtract `subtrahend` from `plane` in place, and return `plane`. Both must be contiguous."""
    values, subtrahend_values = plane.reshape(-1), subtrahend.reshape(-1)
    for i in range(len(values)):
        values[i] -= subtrahend_values[i]
    return plane


@kernel
def downsample_by_two(plane: Plane) -> Plane:
    """Return a copy of the even rows and columns of `plane`, without low-pass filtering."""
    half_size_plane = allocate_plane((len(plane) + 1) // 2, (plane.shape[1] + 1) // 2)
    for y in range(len(half_size_plane)):
        for x in range(half_size_plane.shape[1]):
            half_size_plane[y, x] = plane[2 * y, np.uint64(2 * x)]
    return half_size_plane


@fastmath_kernel
def subtract_row_means(plane: Plane, window_length: int) -> None:
    """Subtract a horizontal moving average from `plane` in place. `window_length` must be odd."""
    (row_count, column_count), radius = plane.shape, window_length // 2
    padded_plane = np.empty((row_count, column_count + 2 * radius), np.float32)
    for y in range(row_count):
        for x in range(column_count):
            padded_plane[y, np.uint64(radius + x)] = plane[y, x]
        _mirror_margins(padded_plane[y], radius, column_count)
    values = sums = padded_plane.reshape(-1)
    # Each pass consumes one binary digit of `window_length`, from the most significant down.
    for bit in range(int(np.log2(window_length)) - 1, -1, -1):
        sums = _extend_window_sums(sums, values, window_length >> bit + 1, window_length >> bit & 1)
    stride, scale = padded_plane.shape[1], np.float32(1 / window_length)
    for y in range(row_count):
        for x in range(column_count):
            plane[y, x] -= scale * sums[np.uint64(y * stride + x)]


@kernel_helper
def allocate_plane(row_count: int, column_count: int) -> Plane:
    """Return an uninitialised float32 plane of shape (`row_count`, `column_count`), aligned to a cache line.

    numba does not guarantee this alignment, and a SIMD access that spans two cache lines is slow.
    """
    buffer = np.empty(row_count * column_count + _CACHE_LINE_FLOATS, np.float32)
    offset = -np.intp(buffer.ctypes.data) // 4 % _CACHE_LINE_FLOATS
    return buffer[offset : offset + row_count * column_count].reshape(row_count, column_count)


@kernel_helper
def _extend_window_sums(sums: Plane, values: Plane, window_length: int, extra_length: int) -> Plane:
    """Return the sliding sums of `values` over 2 * `window_length` + `extra_length` elements.

    `sums` holds the sliding sums over `window_length` elements. `extra_length` is 0 or 1.
    """
    doubled_sums = np.empty(len(sums) - window_length - extra_length, np.float32)
    shifted_sums, extra_values = sums[window_length:], values[2 * window_length - 1 + extra_length :]
    for i in range(len(doubled_sums)):
        doubled_sums[i] = sums[i] + shifted_sums[i] + np.float32(extra_length) * extra_values[i]
    return doubled_sums


@kernel_helper
def _mirror_margins(row_buffer: Plane, margin: int, size: int) -> None:
    """Fill `margin` elements at each end of `row_buffer` by reflecting its central `size` elements."""
    for x in range(1, margin + 1):
        row_buffer[np.uint64(margin - x)] = row_buffer[np.uint64(margin) + _mirror_index(x, size)]
        row_buffer[np.uint64(margin + size - 1 + x)] = row_buffer[
            np.uint64(margin) + _mirror_index(size - 1 + x, size)
        ]


@kernel_helper
def _mirror_index(index: int, size: int) -> np.uint64:
    return np.uint64(max(min(abs(index), 2 * (size - 1) - abs(index)), 0))
