"""The low-frequency intensity pattern of a palm, and the registration of the patterns from two frames."""

import numpy as np
from numpy.typing import NDArray

from models.blur import blur_plane, make_gaussian_weights, subtract_in_place
from models.jit import fastmath_kernel, kernel_helper
from models.spc import Plane

FloatArray = NDArray[np.float64]

PATTERN_PX = 44  # side of a pattern
SEARCH_RADIUS = 7  # maximum shift of the centre window along each axis, in pattern pixels
_WINDOW_PX = PATTERN_PX - 2 * SEARCH_RADIUS  # side of the centre window
_ECC_ITERATIONS = 4
_GAUSSIAN_SIGMA_1 = make_gaussian_weights(1)
_GAUSSIAN_SIGMA_2 = make_gaussian_weights(2)
_GAUSSIAN_SIGMA_3 = make_gaussian_weights(3)
_CUBIC_SLOPE = -0.75  # the slope of Keys's interpolation kernel at 1


@fastmath_kernel
def extract_pattern(log_palm: Plane) -> Plane:
    """Downsample `log_palm` to `PATTERN_PX` square, and band-pass filter it by a difference of Gaussians.

    `log_palm` is the palm ROI in log grey levels, including the ROI's margin. The side of `log_palm` must be
    a multiple of `PATTERN_PX`.
    """
    thumbnail = _downsample_palm(log_palm)
    return subtract_in_place(
        blur_plane(thumbnail, _GAUSSIAN_SIGMA_1), blur_plane(thumbnail, _GAUSSIAN_SIGMA_3)
    )


@fastmath_kernel
def align_patterns(fixed_pattern: Plane, moving_pattern: Plane) -> tuple[float, Plane]:
    """Register `moving_pattern` to the centre window of `fixed_pattern`.

    Returns the correlation (-1 to 1; higher is more similar) and the warped `moving_pattern`.
    """
    offset_y, offset_x = divmod(
        int(compute_correlations(moving_pattern, fixed_pattern, SEARCH_RADIUS).argmax()),
        2 * SEARCH_RADIUS + 1,
    )
    return _refine_alignment(fixed_pattern, moving_pattern, offset_x, offset_y)


def fit_blur_model(sharp_pattern: Plane, blurred_pattern: Plane) -> tuple[float, float]:
    """Fit `blurred_pattern` as a scaled, anisotropically blurred `sharp_pattern`, by least squares.

    Returns the median absolute residual and the gain.
    """
    residuals, gain = _compute_fit_residuals(sharp_pattern, blurred_pattern)
    residuals.partition(len(residuals) // 2)
    return float(residuals[len(residuals) // 2]), gain


@kernel_helper
def _downsample_palm(log_palm: Plane) -> Plane:
    factor, thumbnail = len(log_palm) // PATTERN_PX, np.zeros((PATTERN_PX, PATTERN_PX), np.float32)
    for row in range(PATTERN_PX):
        sums = np.zeros(len(log_palm), np.float32)
        for y in range(row * factor, (row + 1) * factor):
            for x in range(len(sums)):
                sums[x] += log_palm[y, x]
        for x in range(factor):
            for column in range(PATTERN_PX):
                thumbnail[row, column] += sums[np.uint64(column * factor + x)] * np.float32(1 / factor**2)
    return thumbnail


@fastmath_kernel
def compute_correlations(moving_pattern: Plane, fixed_pattern: Plane, radius: int) -> Plane:
    """Return the normalised cross-correlation of the centre window of `fixed_pattern` with `moving_pattern`.

    The result is indexed by (y, x) shift and has side 2 * `radius` + 1. The correlation is 0 where a window
    is constant. `radius` must not exceed `SEARCH_RADIUS`.
    """
    # The window is flattened with the pattern's row stride, so each shift is a single loop. `valid_mask` is 0
    # in the gaps between its rows.
    patch = np.zeros(_WINDOW_PX * PATTERN_PX - 2 * SEARCH_RADIUS, np.float32)
    valid_mask = np.zeros(_WINDOW_PX * PATTERN_PX, np.float32)
    window = _crop_window(fixed_pattern)
    fixed_energy = _subtract_mean(window)
    for i in range(len(window)):
        strided_index = i + i // _WINDOW_PX * 2 * SEARCH_RADIUS
        patch[strided_index], valid_mask[strided_index] = window[i], 1
    correlations = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    for offset_y in range(len(correlations)):
        for offset_x in range(len(correlations)):
            values = moving_pattern.ravel()[
                (SEARCH_RADIUS - radius + offset_y) * PATTERN_PX + SEARCH_RADIUS - radius + offset_x :
            ]
            product = total = square_sum = np.float32(0)
            for i in range(len(patch)):
                value = values[i] * valid_mask[i]
                product = product + patch[i] * value
                total, square_sum = total + value, square_sum + value * value
            energy_product = (square_sum - total * total / len(window)) * fixed_energy
            correlations[offset_y, offset_x] = (
                product / np.sqrt(energy_product) if energy_product > 1e-16 else 0
            )
    return correlations


@kernel_helper
def _refine_alignment(
    fixed_pattern: Plane, moving_pattern: Plane, offset_x: int, offset_y: int
) -> tuple[float, Plane]:
    """Refine the shift (`offset_x`, `offset_y`) to an affine warp of `moving_pattern` onto `fixed_pattern`.

    Returns (correlation, warped pattern). The method is enhanced correlation coefficient (ECC) maximisation,
    by Evangelidis and Psarakis.
    """
    # Three (x, y) pairs: the step per column, the step per row and the translation.
    warp = np.array([1.0, 0.0, 0.0, 1.0, offset_x, offset_y])
    terms, correlation = np.empty((8, _WINDOW_PX**2), np.float32), 0.0
    layers = _compute_gradients(moving_pattern)
    for _ in range(_ECC_ITERATIONS):
        _compute_warp_jacobian(fixed_pattern, layers, warp, terms)
        gram_matrix = _compute_gram_matrix(terms)
        moving_weights = _fit_least_squares(gram_matrix, 6, 6)
        fixed_weights = _fit_least_squares(gram_matrix, 6, 7)
        energy, covariance = gram_matrix[6, 6], gram_matrix[6, 7]
        correlation = covariance / np.sqrt(energy * gram_matrix[7, 7])
        for k in range(6):
            energy = energy - moving_weights[k] * gram_matrix[k, 6]
            covariance = covariance - moving_weights[k] * gram_matrix[k, 7]
        if not covariance > 0:  # the patterns are uncorrelated, or the covariance is NaN
            return 0.0, moving_pattern
        for k in range(6):
            warp[k] += energy / covariance * fixed_weights[k] - moving_weights[k]
    return correlation, _warp_pattern(moving_pattern, warp)


@kernel_helper
def _compute_gradients(plane: Plane) -> Plane:
    """Return (value, x gradient, y gradient) for each pixel of `plane`, with shape (pixels, 3).

    The gradient perpendicular to a border is 0 on that border.
    """
    layers = np.empty((PATTERN_PX * PATTERN_PX, 3), np.float32)
    for y in range(PATTERN_PX):
        for x in range(PATTERN_PX):
            layers[y * PATTERN_PX + x, 0] = plane[y, x]
            layers[y * PATTERN_PX + x, 1] = (
                (plane[y, x + 1] - plane[y, x - 1]) / 2 if 0 < x < PATTERN_PX - 1 else 0
            )
            layers[y * PATTERN_PX + x, 2] = (
                (plane[y + 1, x] - plane[y - 1, x]) / 2 if 0 < y < PATTERN_PX - 1 else 0
            )
    return layers


@kernel_helper
def _compute_warp_jacobian(fixed_pattern: Plane, layers: Plane, warp: FloatArray, terms: Plane) -> None:
    """Fill `terms`, of shape (8, window pixels), with the ECC linearisation at `warp`.

    `layers` is the `_compute_gradients` of the moving pattern. Rows 0-5 are the Jacobian with respect to the
    six warp parameters. Rows 6 and 7 are the zero-mean moving pattern and `fixed_pattern`. A column is 0
    where `warp` maps its pixel outside the moving pattern.
    """
    valid_mask = np.empty(_WINDOW_PX**2, np.float32)
    for row in range(_WINDOW_PX):
        for column in range(_WINDOW_PX):
            (x, y), i = _warp_point(warp, column, row), row * _WINDOW_PX + column
            valid_mask[i] = (x > -0.5) & (x < PATTERN_PX - 0.5) & (y > -0.5) & (y < PATTERN_PX - 0.5)
            left, top = _clamp_index(x, PATTERN_PX - 2), _clamp_index(y, PATTERN_PX - 2)
            index, fraction_x, fraction_y = top * PATTERN_PX + left, x - np.float32(left), y - np.float32(top)
            for layer in range(3):
                upper_pair = layers[np.uint64(index), layer], layers[np.uint64(index + 1), layer]
                lower_pair = (
                    layers[np.uint64(index + PATTERN_PX), layer],
                    layers[np.uint64(index + PATTERN_PX + 1), layer],
                )
                value = _interpolate_linear(
                    (
                        _interpolate_linear(upper_pair, fraction_x),
                        _interpolate_linear(lower_pair, fraction_x),
                    ),
                    fraction_y,
                )
                terms[(6, 4, 5)[layer], i] = value * valid_mask[i]
            terms[0, i], terms[1, i] = terms[4, i] * np.float32(column), terms[5, i] * np.float32(column)
            terms[2, i], terms[3, i] = terms[4, i] * np.float32(row), terms[5, i] * np.float32(row)
            terms[7, i] = fixed_pattern[SEARCH_RADIUS + row, SEARCH_RADIUS + column] * valid_mask[i]
    for term_index in (6, 7):
        total = count = np.float32(0)
        for i in range(len(valid_mask)):
            total, count = total + terms[term_index, i], count + valid_mask[i]
        for i in range(len(valid_mask)):
            terms[term_index, i] -= total / count * valid_mask[i]


@kernel_helper
def _warp_point(warp: FloatArray, column: int, row: int) -> tuple[np.float32, np.float32]:
    x, y = warp[0] * column + warp[2] * row + warp[4], warp[1] * column + warp[3] * row + warp[5]
    return np.float32(x), np.float32(y)


@kernel_helper
def _interpolate_linear(endpoints: tuple[np.float32, np.float32], fraction: np.float32) -> np.float32:
    return endpoints[0] + fraction * (endpoints[1] - endpoints[0])


@kernel_helper
def _warp_pattern(moving_pattern: Plane, warp: FloatArray) -> Plane:
    """Return a pattern whose centre window is `moving_pattern` sampled at `warp`, and whose margin is 0.

    Interpolation is bicubic, because it blurs less than bilinear.
    """
    warped_pattern = np.zeros((PATTERN_PX, PATTERN_PX), np.float32)
    for row in range(_WINDOW_PX):
        for column in range(_WINDOW_PX):
            x, y = _warp_point(warp, column, row)
            left, top = np.floor(x), np.floor(y)
            weights_x, weights_y = _compute_cubic_weights(x - left), _compute_cubic_weights(y - top)
            total = 0.0
            for j in range(4):
                for i in range(4):
                    source_index = (
                        np.uint64(_clamp_index(top + j - 1, PATTERN_PX - 1)),
                        np.uint64(_clamp_index(left + i - 1, PATTERN_PX - 1)),
                    )
                    total += weights_y[j] * weights_x[i] * moving_pattern[source_index]
            warped_pattern[SEARCH_RADIUS + row, SEARCH_RADIUS + column] = total
    return warped_pattern


@kernel_helper
def _clamp_index(coordinate: np.float32, max_index: int) -> int:
    """Return the floor of `coordinate`, clamped to the range 0 to `max_index`. NaN gives 0."""
    return (int(coordinate) if coordinate < max_index else max_index) if coordinate > 0 else 0


@kernel_helper
def _compute_cubic_weights(fraction: float) -> tuple[float, float, float, float]:
    complement = 1 - fraction
    first_weight = _CUBIC_SLOPE * fraction * complement * complement
    last_weight = _CUBIC_SLOPE * complement * fraction * fraction
    second_weight = ((_CUBIC_SLOPE + 2) * fraction - (_CUBIC_SLOPE + 3)) * fraction * fraction + 1
    return first_weight, second_weight, 1 - first_weight - second_weight - last_weight, last_weight


@fastmath_kernel
def _compute_fit_residuals(sharp_pattern: Plane, target_pattern: Plane) -> tuple[FloatArray, float]:
    """Regress `target_pattern` on filtered copies of `sharp_pattern`; return absolute residuals and the gain.

    The eight regressors are `sharp_pattern`, two Gaussian blurs of `sharp_pattern`, and five Sobel
    derivatives of first and second order. The gain is the sum of the first three weights.
    """
    terms = np.empty((9, _WINDOW_PX**2))
    blur_sigma_1 = blur_plane(sharp_pattern, _GAUSSIAN_SIGMA_1)
    blur_sigma_2 = blur_plane(sharp_pattern, _GAUSSIAN_SIGMA_2)
    for row in range(_WINDOW_PX):
        for column in range(_WINDOW_PX):
            y, x, i = SEARCH_RADIUS + row, SEARCH_RADIUS + column, row * _WINDOW_PX + column
            upper_row = _compute_row_derivatives(sharp_pattern, y - 1, x)
            centre_row = _compute_row_derivatives(sharp_pattern, y, x)
            lower_row = _compute_row_derivatives(sharp_pattern, y + 1, x)
            terms[0, i] = sharp_pattern[y, x]
            terms[1, i], terms[2, i] = blur_sigma_1[y, x], blur_sigma_2[y, x]
            terms[3, i] = upper_row[1] + 2 * centre_row[1] + lower_row[1]
            terms[4, i] = lower_row[0] - upper_row[0]
            terms[5, i] = upper_row[2] + 2 * centre_row[2] + lower_row[2]
            terms[6, i] = upper_row[0] - 2 * centre_row[0] + lower_row[0]
            terms[7, i], terms[8, i] = lower_row[1] - upper_row[1], target_pattern[y, x]
    for term in terms:
        _subtract_mean(term)
    weights, residuals = _fit_least_squares(_compute_gram_matrix(terms), 8, 8), np.empty(_WINDOW_PX**2)
    for i in range(len(residuals)):
        residual = terms[8, i]
        for k in range(8):
            residual -= weights[k] * terms[k, i]
        residuals[i] = abs(residual)
    return residuals, weights[0] + weights[1] + weights[2]


@kernel_helper
def _compute_row_derivatives(plane: Plane, y: int, x: int) -> tuple[float, float, float]:
    """Return the responses of `plane` at (`y`, `x`) to the row filters [1, 2, 1], [-1, 0, 1], [1, -2, 1]."""
    left_value, centre_value, right_value = plane[y, x - 1], plane[y, x], plane[y, x + 1]
    return (
        left_value + 2 * centre_value + right_value,
        np.float64(right_value - left_value),
        left_value - 2 * centre_value + right_value,
    )


@kernel_helper
def _crop_window(plane: Plane) -> FloatArray:
    values = np.empty(_WINDOW_PX**2)
    for row in range(_WINDOW_PX):
        for column in range(_WINDOW_PX):
            values[row * _WINDOW_PX + column] = plane[SEARCH_RADIUS + row, SEARCH_RADIUS + column]
    return values


@kernel_helper
def _subtract_mean(values: FloatArray) -> float:
    """Subtract the mean from `values` in place, and return the sum of the squared results."""
    total = square_sum = 0.0
    for i in range(len(values)):
        total += values[i]
    for i in range(len(values)):
        values[i] -= total / len(values)
        square_sum += values[i] * values[i]
    return square_sum


@kernel_helper
def _compute_gram_matrix(terms: Plane | FloatArray) -> FloatArray:
    """Return `terms @ terms.T`, the dot product of every pair of rows."""
    gram_matrix = np.empty((len(terms), len(terms)))
    for row in range(len(terms)):
        for column in range(row + 1):
            total = terms.dtype.type(0)
            for i in range(terms.shape[1]):
                total += terms[row, i] * terms[column, i]
            gram_matrix[row, column] = gram_matrix[column, row] = total
    return gram_matrix


@kernel_helper
def _fit_least_squares(gram_matrix: FloatArray, term_count: int, target_index: int) -> FloatArray:
    """Return the least-squares weights that predict term `target_index` from the first `term_count` terms.

    A term that is linearly dependent on earlier terms gets weight 0. The normal equations in `gram_matrix`
    are solved by Gauss-Jordan elimination, because numba's solver requires SciPy.
    """
    rows, weights = gram_matrix.copy(), np.zeros(term_count)
    for k in range(term_count):
        weights[k] = rows[k, k] > 1e-10 * gram_matrix[k, k]
        for row in range(term_count if weights[k] else 0):
            factor = rows[row, k] / rows[k, k] if row != k else 0.0
            for column in range(len(rows)):
                rows[row, column] -= factor * rows[k, column]
    for k in range(term_count):
        weights[k] = rows[k, target_index] / rows[k, k] if weights[k] else 0.0
    return weights
