"""The half-resolution code, as one 32x96 grid of cells: the palm on the left, then four finger strips."""

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel_helper
from models.matching.bits import WordArray
from models.spc import Plane, compute_spc_sums

# The template format depends on these sizes. A cell is 2x2 half-resolution pixels, and holds both SPC sums.
ROW_COUNT, COLUMN_COUNT = 32, 96
PALM_CELLS, FINGER_CELLS = (32, 32), (8, 64)
WORD_COUNT = 2 * ROW_COUNT * COLUMN_COUNT // 64
_SPC_LENGTH = 5
_STRIP_ROWS = 8


def _build_storage_order() -> NDArray[np.intp]:
    """Return the flat index into (2, rows, columns) of each stored bit.

    The palm is stored before the fingers, each in the order strip, column, row, SPC sum.
    """
    cell_indices = (
        np.arange(2 * ROW_COUNT * COLUMN_COUNT)
        .reshape(2, -1, _STRIP_ROWS, COLUMN_COUNT)
        .transpose(1, 3, 2, 0)
    )
    return np.concatenate(
        [region_indices.ravel() for region_indices in np.split(cell_indices, [PALM_CELLS[1]], axis=1)]
    )


_CELL_INDEX_BY_BIT = _build_storage_order()
BIT_INDEX_BY_CELL = np.argsort(_CELL_INDEX_BY_BIT).reshape(2, ROW_COUNT, COLUMN_COUNT)  # inverse permutation


@kernel_helper
def fill_region_sums(coarse_sums: Plane, region_index: int, texture: Plane) -> None:
    """Write the SPC sums of the centre of `texture` to one region of `coarse_sums`.

    `region_index` is 0 for the palm, and 1 to 4 for the fingers.
    """
    row_count, column_count = FINGER_CELLS if region_index else PALM_CELLS
    y, x = ((region_index - 1) * row_count, PALM_CELLS[1]) if region_index else (0, 0)
    top = len(texture) // 2 - row_count - _SPC_LENGTH // 2
    left = texture.shape[1] // 2 - column_count - _SPC_LENGTH // 2
    sums = compute_spc_sums(texture[top : len(texture) - top], _SPC_LENGTH, False, 2)
    for channel, row in np.ndindex(2, row_count):
        for column in range(column_count):
            coarse_sums[channel, y + row, np.uint64(x + column)] = sums[
                channel, row, np.uint64(left + 2 * column)
            ]


def to_words(coarse_sums: Plane) -> WordArray:
    """Pack the signs of `coarse_sums`, of shape (2, rows, columns), into `WORD_COUNT` words."""
    return np.packbits(coarse_sums.ravel()[_CELL_INDEX_BY_BIT] > 0, bitorder="little").view("<u8")


def to_bits(words: WordArray) -> NDArray[np.uint8]:
    """Unpack `words` into bits along the last axis, which `BIT_INDEX_BY_CELL` indexes."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")
