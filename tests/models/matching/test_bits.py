import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from models.matching.bits import SMOOTHNESS_BIAS, compute_aligned_distances
from models.matching.layout import FINGER_GRID, PALM_GRID, BlockLayout, encode_all_shifts
from models.spc import compute_spc_sums

GRIDS = [PALM_GRID, FINGER_GRID]


def make_texture(grid, seed):
    """Return a random texture from `seed`, with the minimum margin that `grid` requires."""
    shape = [
        2 * (grid.row_count + 2 * grid.max_row_shift),
        2 * (grid.column_count + 2 * grid.max_column_shift),
    ]
    return np.random.default_rng(seed).standard_normal(np.add(shape, grid.spc_length - 1), np.float32)


def compute_spc_signs(grid, plane):
    return compute_spc_sums(plane, grid.spc_length, False, 1)[:, ::2, ::2] > 0


@pytest.mark.parametrize("grid", GRIDS)
def test_aligned_distance_is_min_hamming_distance_normalised_over_shifts(grid):
    probe, template, layout = make_texture(grid, 1), make_texture(grid, 2), BlockLayout(grid)
    distances = compute_aligned_distances(
        encode_all_shifts(grid, probe),
        encode_all_shifts(grid, template)[layout.unshifted_indices][None],
        layout.block_table,
    )
    block_shape = (grid.block_rows, grid.block_columns)
    probe_windows, template_windows = (
        sliding_window_view(compute_spc_signs(grid, plane), block_shape, (1, 2))
        for plane in (probe, template)
    )
    expected = []
    for y in range(0, grid.row_count, grid.block_rows):
        for x in range(0, grid.column_count, grid.block_columns):
            shifted_blocks = probe_windows[
                :, y : y + 2 * grid.max_row_shift + 1, x : x + 2 * grid.max_column_shift + 1
            ]
            template_block = template_windows[:, y + grid.max_row_shift, x + grid.max_column_shift]
            mismatch_rates = (shifted_blocks != template_block[:, None, None]).mean(axis=(0, 3, 4))
            expected.append(
                (mismatch_rates.min() - mismatch_rates.mean() + SMOOTHNESS_BIAS) / mismatch_rates.std()
            )
    assert distances[0] == pytest.approx(expected)


@pytest.mark.parametrize("grid", GRIDS)
def test_template_words_round_trip_through_probe_layout(grid):
    layout = BlockLayout(grid)
    words = encode_all_shifts(grid, make_texture(grid, 3))[layout.unshifted_indices]
    assert np.array_equal(layout.to_probe_words(words)[layout.unshifted_indices], words)


def test_blank_probe_gives_nan_distances():
    layout = BlockLayout(FINGER_GRID)
    template = encode_all_shifts(FINGER_GRID, make_texture(FINGER_GRID, 1))[layout.unshifted_indices]
    blank_probe = encode_all_shifts(FINGER_GRID, 0 * make_texture(FINGER_GRID, 1))
    assert np.isnan(compute_aligned_distances(blank_probe, template[None], layout.block_table)).all()
