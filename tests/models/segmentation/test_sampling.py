import cv2
import numpy as np
import pytest

from models.jit import to_kernel_array
from models.segmentation.sampling import downsample_window, make_thumbnail, sample_grid


@pytest.mark.parametrize("factor", [1, 2, 3, 4, 7, 20])
def test_downsampled_pixel_equals_block_mean(factor):
    image = to_kernel_array(np.random.default_rng(factor).integers(0, 256, (101, 143), np.uint8)[1:, 3:])
    row_count, column_count = 100 // factor, 140 // factor
    cropped_image = image[: row_count * factor, : column_count * factor]
    means = cropped_image.reshape(row_count, factor, column_count, factor).mean((1, 3))
    assert np.abs(downsample_window(image, factor, 0, 0, *image.shape) - means).max() <= 0.5
    expected_thumbnail = 1.0 * cv2.resize(cropped_image, (column_count, row_count))
    assert np.abs(make_thumbnail(image, factor) - expected_thumbnail).max() <= 1


def test_downsample_window_is_clipped_to_frame():
    image = np.random.default_rng(0).integers(0, 256, (50, 60), np.uint8)
    assert np.array_equal(
        downsample_window(image, 3, 4, 7, 99, 40), downsample_window(image[4:, 7:40].copy(), 3, 0, 0, 46, 33)
    )
    assert np.array_equal(downsample_window(image, 1, 4, 7, 30, 99), image[4:30, 7:])


@pytest.mark.parametrize("seed", range(8))
def test_grid_sampling_matches_opencv_inside_and_outside_frame(seed):
    rng = np.random.default_rng(seed)
    image = cv2.blur(rng.integers(0, 256, (50, 60), np.uint8), (5, 5))
    matrix = rng.uniform(-1.5, 1.5, (2, 3)) * (1, 1, 20) + (0, 0, 25)
    flags = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    column_step, row_step, origin = (complex(*column) for column in matrix.T)
    samples = sample_grid(
        to_kernel_array(image),
        origin + 22 * column_step + 14.5 * row_step,
        column_step,
        row_step,
        30,
        45,
        True,
    )
    assert np.abs(samples - 1.0 * cv2.warpAffine(image, matrix, (45, 30), **flags)).max() <= 1


@pytest.mark.parametrize("coordinate", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("shape", [(9, 9), (1, 9), (1, 1)])
def test_extreme_coordinates_do_not_read_out_of_bounds(coordinate, shape):
    image = to_kernel_array(np.full(shape, 7, np.uint8))
    assert (sample_grid(image, complex(coordinate, coordinate), 1 + 0j, 1j, 4, 4, False) == 7).all()


def test_fine_pattern_aliases_only_when_aliasing_is_allowed():
    stripes = to_kernel_array(np.tile(np.uint8([0, 200]), (60, 30)))
    assert (sample_grid(stripes, 30.5 + 30.5j, 2 + 0j, 2j, 9, 9, False) == 100).all()
    assert not sample_grid(stripes, 30 + 30j, 2 + 0j, 2j, 9, 9, True).any()
