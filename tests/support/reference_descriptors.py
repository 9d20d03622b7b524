"""Vectorised NumPy implementations of the descriptors: the reference for kernel tests and benchmarks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CLOCKWISE_OFFSETS = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
TIE_TOLERANCE = 1e-4


def make_sampler(image, radius):
    """Return g(y, x), which samples `image` at an offset of up to `radius` pixels, replicating its edges."""
    padded_image, (rows, columns) = np.pad(image.astype(np.float32), radius, mode="edge"), image.shape
    return lambda y, x: padded_image[radius + y : radius + y + rows, radius + x : radius + x + columns]


def pack_bits(bits):
    return sum(bit * np.float32(2**p) for p, bit in enumerate(bits))


def compute_circle_offsets(point_count, radius):
    angles = [2 * np.pi * p / point_count for p in range(point_count)]
    return [
        (round(float(-radius * np.sin(angle)), 9), round(float(radius * np.cos(angle)), 9))
        for angle in angles
    ]


def interpolate_bilinear(g, y, x):
    top, left = int(np.floor(y)), int(np.floor(x))
    y_fraction, x_fraction = y - top, x - left
    if not y_fraction and not x_fraction:
        return g(top, left)
    top_value = g(top, left) * (1 - x_fraction) + g(top, left + 1) * x_fraction
    bottom_value = g(top + 1, left) * (1 - x_fraction) + g(top + 1, left + 1) * x_fraction
    return top_value * (1 - y_fraction) + bottom_value * y_fraction


def compute_lbp(image):
    g = make_sampler(image, 1)
    return pack_bits(g(*offset) >= g(0, 0) for offset in CLOCKWISE_OFFSETS)


def compute_ilbp(image):
    g = make_sampler(image, 1)
    pixels = [g(*offset) for offset in [*CLOCKWISE_OFFSETS, (0, 0)]]
    mean = sum(pixels) / 9
    return pack_bits(pixel > mean for pixel in pixels)


def compute_slbp(image):
    g = make_sampler(image, 1)
    return sum(g(*offset) > g(0, 0) for offset in CLOCKWISE_OFFSETS)


def compute_lgc(image, pairs=("13", "45", "68", "16", "27", "38", "18", "36")):
    sampler = make_sampler(image, 1)
    g = dict(zip("1234c5678", (sampler(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)), strict=True))
    return pack_bits(g[first_key] > g[second_key] for first_key, second_key in reversed(pairs))


def compute_lgc_hd(image):
    return compute_lgc(image, ("13", "45", "68", "18", "36"))


def compute_line_codes(image, length):
    g, distances = make_sampler(image, length // 2), range(1, length // 2 + 1)
    return [
        sum(pack_bits(g(side * y * n, side * x * n) >= g(0, 0) for n in distances) for side in (-1, 1))
        for y, x in ((0, 1), (1, 0))
    ]


def compute_llbp(image, length):
    horizontal, vertical = compute_line_codes(image, length)
    return np.sqrt(horizontal**2 + vertical**2)


def compute_ellbp(image, length, v1):
    horizontal, vertical = compute_line_codes(image, length)
    return (v1 * horizontal + (1 - v1) * vertical) / 2


def compute_ilbpn(image):
    g = make_sampler(image, 4)
    return pack_bits(g(0, x) >= g(0, 0) for x in (4, 3, 2, 1, -1, -2, -3, -4))


def compute_mslbp(image, points, radius):
    g = make_sampler(image, radius + 1)
    return pack_bits(
        interpolate_bilinear(g, *offset) - g(0, 0) >= -TIE_TOLERANCE
        for offset in compute_circle_offsets(points, radius)
    )


def compute_cbp(image, points, radius, threshold):
    g = make_sampler(image, radius + 1)
    ring = [interpolate_bilinear(g, *offset) for offset in compute_circle_offsets(points, radius)]
    half = points // 2
    differences = [ring[p] - ring[p + half] for p in range(half)]
    differences.append(g(0, 0) - (sum(ring) + g(0, 0)) / (points + 1))
    return pack_bits(abs(difference) >= threshold - TIE_TOLERANCE for difference in differences)


def make_patch_distance(image, radius, width):
    """Return d(offset_a, offset_b): the sum of squared differences of two square patches of side `width`.

    The patches are read from `image`, at offsets of up to `radius` pixels.
    """
    rows, columns = image.shape
    g = make_sampler(np.pad(image, width // 2, mode="edge"), radius)

    def compute_distance(offset_a, offset_b):
        squares = (g(*map(round, offset_a)) - g(*map(round, offset_b))) ** 2
        column_sums = sum(squares[y : y + rows] for y in range(width))
        return sum(column_sums[:, x : x + columns] for x in range(width))

    return compute_distance


def compute_tplbp(image, width, points, tau, radius, alpha):
    d = make_patch_distance(image, radius, width)
    centre_distances = [d(offset, (0, 0)) for offset in compute_circle_offsets(points, radius)]
    return pack_bits(
        centre_distances[i] - centre_distances[(i + alpha) % points] >= tau for i in range(points)
    )


def compute_fplbp(image, width, points, tau, inner, outer, alpha):
    d, half = make_patch_distance(image, max(inner, outer), width), points // 2
    c1, c2 = compute_circle_offsets(points, inner), compute_circle_offsets(points, outer)
    return pack_bits(
        d(c1[i], c2[(i + alpha) % points]) - d(c1[i + half], c2[(i + half + alpha) % points]) >= tau
        for i in range(half)
    )


def compute_sobel_gradient(image):
    g = make_sampler(image, 1)
    gy = g(1, -1) + 2 * g(1, 0) + g(1, 1) - g(-1, -1) - 2 * g(-1, 0) - g(-1, 1)
    gx = g(-1, 1) + 2 * g(0, 1) + g(1, 1) - g(-1, -1) - 2 * g(0, -1) - g(1, -1)
    return gy, gx


def compute_msalbp(image, points, radius, sobel):
    gy, gx = compute_sobel_gradient(image)
    return compute_mslbp(np.arctan2(gy, gx) if sobel == "angle" else np.sqrt(gx**2 + gy**2), points, radius)


def compute_gdp(image, beta):
    g = make_sampler(np.arctan2(*compute_sobel_gradient(image)), 1)
    return pack_bits(
        abs(g(*offset) - g(0, 0)) <= float(np.radians(beta)) + TIE_TOLERANCE for offset in CLOCKWISE_OFFSETS
    )


def compute_spc(image, length, reading):
    g, distances = make_sampler(image, length // 2), range(1, length // 2 + 1)
    term = abs if reading == "absolute" else lambda difference: difference
    vertical = sum(term(g(n, 0) - g(-n, 0)) for n in distances)
    horizontal = sum(term(g(0, n) - g(0, -n)) for n in distances)
    return np.sqrt(vertical**2 + horizontal**2)


def compute_clahe(image, clip, tile_rows=2, tile_columns=10):
    """Return the CLAHE of `image`, whose shape must be divisible by (`tile_rows`, `tile_columns`).

    `clip` is the clip limit as a multiple of the mean bin count, as in OpenCV.
    """
    height, width = image.shape[0] // tile_rows, image.shape[1] // tile_columns
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    bins = (y // height * tile_columns + x // width) * 256 + image
    counts = np.bincount(bins.ravel(), minlength=tile_rows * tile_columns * 256).reshape(
        tile_rows, tile_columns, 256
    )
    clipped_counts = np.minimum(counts, max(1, int(clip * height * width / 256)))
    increment, remainder = np.divmod((counts - clipped_counts).sum(axis=2, keepdims=True), 256)
    stride_index, stride_offset = np.divmod(np.arange(256), 256 // np.maximum(remainder, 1))
    levels = np.rint(
        np.cumsum(clipped_counts + increment + ((stride_offset == 0) & (stride_index < remainder)), axis=2)
        * 255
        / (height * width)
    )
    (top, y_fraction), (left, x_fraction) = np.divmod(y / height - 0.5, 1), np.divmod(x / width - 0.5, 1)
    return np.rint(
        sum(
            levels[
                np.clip(row, 0, tile_rows - 1).astype(int),
                np.clip(column, 0, tile_columns - 1).astype(int),
                image,
            ]
            * row_weight
            * column_weight
            for row, row_weight in ((top, 1 - y_fraction), (top + 1, y_fraction))
            for column, column_weight in ((left, 1 - x_fraction), (left + 1, x_fraction))
        )
    )


def compute_ife(image, histogram, clip, radius):
    def filter_extremum(reducer, plane):
        plane = np.pad(plane, radius, mode="edge")
        for axis in (0, 1):
            plane = reducer.reduce(np.moveaxis(sliding_window_view(plane, 2 * radius + 1, axis), 2, 0).copy())
        return plane

    equalised_image = compute_clahe(image, clip) / 255
    if histogram == "exponential":
        equalised_image = -np.log(1 - equalised_image * (1 - np.exp(-0.4))) / 0.4
    if histogram == "bell":
        equalised_image = np.sqrt(-0.32 * np.log(1 - equalised_image * (1 - np.exp(-1 / 0.32))))
    shaped_image = np.rint(255 * equalised_image).astype(np.int16)
    top_hat = shaped_image - filter_extremum(np.maximum, filter_extremum(np.minimum, shaped_image))
    bottom_hat = filter_extremum(np.minimum, filter_extremum(np.maximum, shaped_image)) - shaped_image
    return np.maximum(np.minimum(shaped_image + top_hat, 255) - bottom_hat, 0)


def compute_cov(codes, block_size):
    """Return the coefficient of variation of each block. `block_size` must divide both sides of `codes`."""
    blocks = codes.reshape(codes.shape[0] // block_size, block_size, -1, block_size)
    return blocks.std(axis=(1, 3), ddof=1) / blocks.mean(axis=(1, 3))


def compute_reference(name, descriptor, image):
    return globals()["compute_" + name.replace("-", "_")](image, **vars(descriptor))
