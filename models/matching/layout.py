"""The division of regions into independently aligned blocks, and the memory layout of their packed words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel, kernel_helper
from models.matching.bits import WordArray, pack_strip
from models.spc import Plane, compute_spc_sums


class CellGrid(NamedTuple):
    """The geometry of the code of one palm or finger region, in cells of 2x2 pixels.

    `block_rows` and `block_columns` are the size of an independently aligned block. The maximum shifts apply
    in both directions. `spc_length` is the SPC line length, in pixels.
    """

    row_count: int
    column_count: int
    block_rows: int
    block_columns: int
    max_row_shift: int
    max_column_shift: int
    spc_length: int

    def to_probe_words(self, words: WordArray) -> WordArray:
        """Expand a template's `words` to the layout of `encode_all_shifts`.

        A template has no margin, so the margin is filled by reflecting the border.
        """
        margins = ((0, 0), (self.max_row_shift,) * 2, (self.max_column_shift,) * 2)
        cells = np.pad(self.unpack_cells(words), margins, "reflect")
        return _pack_strips(self, cells.repeat(2, axis=2).astype(np.float32), 0)

    def unpack_cells(self, words: WordArray) -> NDArray[np.uint8]:
        """Unpack a template's `words` into the sign bits of both SPC sums, as (2, rows, columns)."""
        bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")
        cells = bits.reshape(-1, self.column_count, self.block_rows, 2).transpose(3, 0, 2, 1)
        return cells.reshape(2, self.row_count, self.column_count)


@kernel_helper
def get_shifted_shape(grid: CellGrid) -> tuple[int, int, int]:
    """Return the shape of the words for all shifts of `grid`: (strips of blocks, columns, row shifts)."""
    return (
        grid.row_count // grid.block_rows,
        grid.column_count + 2 * grid.max_column_shift,
        2 * grid.max_row_shift + 1,
    )


@kernel
def encode_all_shifts(grid: CellGrid, texture: Plane) -> WordArray:
    """Return the packed SPC signs of `texture` at every shift of `grid`, flattened.

    Raises `ValueError` unless `texture` has a margin that covers the maximum shift and the SPC radius.
    """
    spc_radius = grid.spc_length // 2
    top = (len(texture) - 2 * grid.row_count) // 2 - 2 * grid.max_row_shift - spc_radius
    left = (texture.shape[1] - 2 * grid.column_count) // 2 - 2 * grid.max_column_shift - spc_radius
    if min(top, left) < 0:
        raise ValueError("texture margin is smaller than the grid's maximum shift plus the SPC radius")
    return _pack_strips(
        grid, compute_spc_sums(texture[top : len(texture) - top], grid.spc_length, False, 2), left
    )


@kernel
def _pack_strips(grid: CellGrid, sums: Plane, left: int) -> WordArray:
    words = np.zeros(get_shifted_shape(grid), np.uint64)
    for strip in range(len(words)):
        pack_strip(sums, strip * grid.block_rows, left, grid.block_rows, words[strip])
    return words.reshape(-1)


class BlockLayout:
    """The layout of the packed words of several concatenated regions.

    A probe stores each block at every shift. A template stores each block only at shift zero.

    `block_table` has one row per block: (offset in the probe, stride between the block's words in the probe,
    shift count, offset in the template, word count). `unshifted_indices` selects a template from a probe's
    words.
    """

    def __init__(self, *grids: CellGrid) -> None:
        self._grids = grids
        block_rows: list[tuple[int, ...]] = []
        unshifted_indices: list[int] = []
        region_offset = 0
        for grid in grids:
            strip_count, column_count, row_shift_count = get_shifted_shape(grid)
            columns_per_word = 32 // grid.block_rows
            stride, word_count = columns_per_word * row_shift_count, grid.block_columns // columns_per_word
            shift_count = row_shift_count * (2 * grid.max_column_shift + 1)
            for strip in range(strip_count):
                for column in range(0, grid.column_count, grid.block_columns):
                    offset = region_offset + (strip * column_count + column) * row_shift_count
                    block_rows.append((offset, stride, shift_count, len(unshifted_indices), word_count))
                    unshifted_indices += [
                        offset + shift_count // 2 + word * stride for word in range(word_count)
                    ]
            region_offset += strip_count * column_count * row_shift_count
        self.block_table: NDArray[np.int64] = np.array(block_rows, np.int64)
        self.unshifted_indices: NDArray[np.int64] = np.array(unshifted_indices, np.int64)

    def to_probe_words(self, words: WordArray) -> WordArray:
        """Expand a template's `words` to the probe layout, so that two enrolled hands can be compared."""
        return np.concatenate(
            [grid.to_probe_words(region_words) for grid, region_words in self.split_by_region(words)]
        )

    def split_by_region(self, words: WordArray) -> list[tuple[CellGrid, WordArray]]:
        """Split a template's `words` into a (grid, words) pair for each region."""
        end_offsets = np.cumsum([grid.row_count * grid.column_count // 32 for grid in self._grids])
        return list(zip(self._grids, np.split(words, end_offsets[:-1]), strict=True))


# Sizes and shifts were tuned on `tune`. Stored templates depend on the sizes.
PALM_GRID = CellGrid(64, 64, 16, 16, 7, 7, 7)
FINGER_GRID = CellGrid(16, 128, 16, 32, 4, 10, 7)

# Fingers are in image order (left to right with the tips up), so a match does not depend on the left/right
# classification. The thumb is omitted because its pose varies too much.
FINE_LAYOUT = BlockLayout(PALM_GRID, *[FINGER_GRID] * 4)
FINGER_BLOCKS = slice(16, 32)  # blocks 0-15 are the palm's
