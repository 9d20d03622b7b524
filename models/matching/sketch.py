"""Sketches of templates, and the queries that the first search stage runs against them.

A sketch is a compact summary of a template: a bitmap of each sample, and a bitmap of the fused samples. A
bitmap has one sign per coarse cell, with the two SPC sums alternating in a checkerboard. For each block and
shift, a query lists the probe's most confident cells. The genuine hand's fused bitmap agrees with most of the
listed cells.
"""

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel, kernel_helper
from models.matching.bit_planes import PLANES_PER_QUERY, VECTOR_WORDS, ZERO_PLANE_COUNT, QueryArray
from models.matching.coarse import (
    BIT_INDEX_BY_CELL,
    COLUMN_COUNT,
    FINGER_CELLS,
    PALM_CELLS,
    ROW_COUNT,
    to_bits,
)
from models.matching.codes import Mask
from models.matching.layout import FINGER_BLOCKS
from models.matching.sample_fusion import fuse_samples
from models.matching.template import MAX_SAMPLES, unpack_template
from models.spc import Plane

SKETCH_VERSION = 2  # increment when `build_sketch` changes, so that cached sketches are rebuilt
CELL_COUNT = ROW_COUNT * COLUMN_COUNT
SKETCH_DTYPE = np.dtype(
    [
        ("blend", np.uint8, CELL_COUNT // 8),  # the bitmap of the fused samples
        ("samples", np.uint8, (MAX_SAMPLES, CELL_COUNT // 8)),
        ("varied", np.bool_),  # the samples differ so much that each must also be searched separately
    ]
)

# Tuned on the three databases. Sizes and maximum shifts are in cells, as (rows, columns).
PALM_BLOCK_SHAPE, PALM_SHIFT = (16, 16), (4, 4)
PALM_SIDE_SHIFT = (3, 3)  # for the four blocks in the middle of the palm's edges
FINGER_BLOCK_SHAPE, FINGER_SHIFT = (8, 32), (2, 5)
# 1 hand in 30 has a sample that correlates less with its first sample. Impostors correlate at about 0.22.
MIN_FUSION_CORRELATION = 0.35

_ROW_INDICES, _COLUMN_INDICES = np.indices((ROW_COUNT, COLUMN_COUNT))
_SKETCH_CELL_INDICES = np.ravel_multi_index(
    ((_ROW_INDICES + _COLUMN_INDICES) % 2, _ROW_INDICES, _COLUMN_INDICES), BIT_INDEX_BY_CELL.shape
).ravel()
_SKETCH_BIT_INDICES = BIT_INDEX_BY_CELL.take(_SKETCH_CELL_INDICES)


def _build_block_table() -> NDArray[np.intp]:
    """Return a table of the first search stage's blocks, with one row per block.

    A row is the block's (top, left, height, width), then the same four values for the palm or finger region
    that contains the block, then the block's maximum shift (dy, dx).

    The palm has nine overlapping blocks, because a weak match often comes from only one part of the palm.
    """
    blocks: list[tuple[int, ...]] = []
    for block_row, block_column in np.ndindex(3, 3):
        top, left = block_row * PALM_BLOCK_SHAPE[0] // 2, block_column * PALM_BLOCK_SHAPE[1] // 2
        shift = PALM_SIDE_SHIFT if (block_row + block_column) % 2 else PALM_SHIFT
        blocks.append((top, left, *PALM_BLOCK_SHAPE, 0, 0, *PALM_CELLS, *shift))
    for top in range(0, ROW_COUNT, FINGER_CELLS[0]):
        finger_fields = (*FINGER_BLOCK_SHAPE, top, PALM_CELLS[1], *FINGER_CELLS, *FINGER_SHIFT)
        blocks += [
            (top, x, *finger_fields) for x in range(PALM_CELLS[1], COLUMN_COUNT, FINGER_BLOCK_SHAPE[1])
        ]
    return np.array(blocks)


_BLOCK_TABLE = _build_block_table()
_BLOCK_CELLS = PALM_BLOCK_SHAPE[0] * PALM_BLOCK_SHAPE[1]  # a finger block has the same number
_MAX_QUERIES = int((2 * _BLOCK_TABLE[:, -2:] + 1).prod(axis=1).sum())
_PALM_BLOCK_COUNT, _FIRST_FINGER_BLOCK = 9, FINGER_BLOCKS.start
_CONFIDENCE_BINS = 128  # counting sort bins for each sign


def build_sketch(template: bytes) -> bytes:
    """Return the sketch of `template`, as the bytes of one `SKETCH_DTYPE` record.

    Samples are repeated up to `MAX_SAMPLES`, so that a hand with fewer samples does not score lower.
    """
    samples = unpack_template(template)["coarse"][:MAX_SAMPLES]
    fused_signs, min_correlation = fuse_samples(samples)
    bits = to_bits(samples.take(range(MAX_SAMPLES), axis=0, mode="wrap")).take(_SKETCH_BIT_INDICES, axis=1)
    bitmaps = np.packbits(np.vstack([fused_signs.take(_SKETCH_CELL_INDICES), bits]), bitorder="little")
    return bitmaps.tobytes() + bytes([min_correlation < MIN_FUSION_CORRELATION])


@kernel
def compute_confidence(coarse_sums: Plane) -> Plane:
    """Return a signed confidence for each of `coarse_sums`, in the same shape (2, rows, columns).

    The largest sums lie on the principal creases, which all hands share. Each sum is therefore divided by the
    total magnitude of its 3x3 neighbourhood to the power 1.25, which favours faint texture.
    """
    confidence, sums = np.empty_like(coarse_sums), np.empty(COLUMN_COUNT + 2, np.float32)
    for channel, y in np.ndindex(2, ROW_COUNT):
        upper_y, lower_y = abs(y - 1), y + 1 if y + 1 < ROW_COUNT else y - 1
        for x in range(COLUMN_COUNT):
            sums[x + 1] = (
                abs(coarse_sums[channel, upper_y, x])
                + abs(coarse_sums[channel, y, x])
                + abs(coarse_sums[channel, lower_y, x])
            )
        sums[0], sums[-1] = sums[2], sums[-3]
        for x in range(COLUMN_COUNT):
            local_sum = sums[x] + sums[x + 1] + sums[x + 2] + np.float32(1e-5)
            confidence[channel, y, x] = coarse_sums[channel, y, x] / (local_sum * np.sqrt(np.sqrt(local_sum)))
    return confidence


@kernel
def build_queries(confidence: Plane, block_mask: Mask) -> tuple[QueryArray, NDArray[np.intp]]:
    """Return the queries for every block and shift, and the exclusive end index of each block's queries.

    `confidence` is the probe's signed confidence in each cell. A finger block is omitted if `block_mask`
    excludes both of the full-resolution blocks that the finger block covers.
    """
    queries = np.empty((_MAX_QUERIES, PLANES_PER_QUERY), np.uint16)
    block_ends = np.empty(len(_BLOCK_TABLE), np.intp)
    query_count = block_count = 0
    for block_index, block in enumerate(_BLOCK_TABLE):
        fine_block = _FIRST_FINGER_BLOCK + 2 * (block_index - _PALM_BLOCK_COUNT)
        if block_index >= _PALM_BLOCK_COUNT and not (block_mask[fine_block] or block_mask[fine_block + 1]):
            continue
        sorted_cells = _sort_cells(confidence, block, 0), _sort_cells(confidence, block, 1)
        max_dy, max_dx = block[-2], block[-1]
        for dy in range(-max_dy, max_dy + 1):
            for dx in range(-max_dx, max_dx + 1):
                if (dy / (max_dy + 0.5)) ** 2 + (dx / (max_dx + 0.5)) ** 2 <= 1:
                    _fill_query(sorted_cells[(dy + dx) & 1], block, dy, dx, queries[query_count])
                    query_count += 1
        block_ends[block_count], block_count = query_count, block_count + 1
    return queries[:query_count], block_ends[:block_count]


@kernel_helper
def _sort_cells(confidence: Plane, block: NDArray[np.intp], parity: int) -> NDArray[np.intp]:
    """Return the `_pack_position` of each cell of `block` in ascending signed `confidence`, by counting sort.

    `parity` is (dy + dx) % 2 for the shift. An odd shift inverts the checkerboard, and so uses the other SPC
    sum of each cell.
    """
    values, positions = np.empty(_BLOCK_CELLS, np.float32), np.empty(_BLOCK_CELLS, np.intp)
    i, max_magnitude = 0, np.float32(1e-9)
    for y in range(block[0], block[0] + block[2]):
        for x in range(block[1], block[1] + block[3]):
            values[i] = confidence[(x + y + parity) & 1, np.uint64(y), np.uint64(x)]
            positions[i] = _pack_position(y - block[4], x - block[5])
            i, max_magnitude = i + 1, max(max_magnitude, abs(values[i]))
    bin_indices, bin_offsets = np.empty(_BLOCK_CELLS, np.uint8), np.zeros(2 * _CONFIDENCE_BINS + 1, np.uint16)
    for i in range(_BLOCK_CELLS):
        bin_indices[i] = np.int32(
            _CONFIDENCE_BINS + values[i] * np.float32((_CONFIDENCE_BINS - 1) / max_magnitude)
        )
    for bin_index in bin_indices:
        bin_offsets[bin_index + 1] += 1
    for previous_bin in range(2 * _CONFIDENCE_BINS):
        bin_offsets[previous_bin + 1] += bin_offsets[previous_bin]
    sorted_cells = np.empty(_BLOCK_CELLS, np.intp)
    for i in range(_BLOCK_CELLS):
        sorted_cells[bin_offsets[bin_indices[i]]] = positions[i]
        bin_offsets[bin_indices[i]] += 1
    return sorted_cells


@kernel_helper
def _pack_position(row: int, column: int) -> int:
    """Pack `row`, `column` and the word offset of that cell's bit plane into one integer.

    A single addition then applies a shift to all three fields.
    """
    return (row << 40) + (column << 24) + (row * COLUMN_COUNT + column) * VECTOR_WORDS


@kernel_helper
def _fill_query(
    sorted_cells: NDArray[np.intp], block: NDArray[np.intp], dy: int, dx: int, query: QueryArray
) -> None:
    """Fill `query` with the plane offsets of the most negative, then the most positive, `sorted_cells`.

    `block` is a row of `_BLOCK_TABLE`. Cells that the shift (`dy`, `dx`) moves out of the block's region are
    skipped.
    """
    shift = _pack_position(dy, dx) + (block[4] * COLUMN_COUNT + block[5]) * VECTOR_WORDS
    # A mask suffices as the bounds check, because the sides of a region are powers of 2.
    out_of_bounds_mask = ~((block[6] - 1 << 40) + (block[7] - 1 << 24) + 0xFFFF)
    for index, end, rank, step in (
        (0, ZERO_PLANE_COUNT, 0, 1),
        (ZERO_PLANE_COUNT, PLANES_PER_QUERY, len(sorted_cells) - 1, -1),
    ):
        while index < end:
            position = sorted_cells[np.uint64(rank)] + shift
            query[np.uint64(index)] = position
            index, rank = index + (position & out_of_bounds_mask == 0), rank + step
