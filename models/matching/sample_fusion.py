"""Fusion of a hand's samples into one coarse bitmap, which cuts the first search stage's data to a third.

Each block of each sample is shifted to the samples' mean pose, and each sign is set by majority vote. The
result has less noise than any sample, and is on average closer to the pose of the next presentation.
"""

import numpy as np
from numpy.typing import NDArray

from models.intrinsics import popcount
from models.jit import kernel, kernel_helper
from models.matching.bits import WordArray
from models.matching.coarse import COLUMN_COUNT, FINGER_CELLS, PALM_CELLS, ROW_COUNT
from models.spc import Plane

# Tuned on the three databases.
PALM_SHIFT, FINGER_SHIFT = (3, 3), (2, 5)  # maximum shifts in cells, as (rows, columns)
NEIGHBOUR_WEIGHT = 0.3  # weight of each adjacent block's agreement in the choice of a block's shift

# A coarse code holds four palm strips, then four finger strips. Each column of a strip is 16 bits.
PackedColumns = NDArray[np.uint16]
_PALM_STRIP_COUNT, _STRIP_COUNT, _BLOCKS_PER_STRIP, _COLUMN_BITS = 4, 8, 4, 16
_PALM_WIDTH, _FINGER_WIDTH = PALM_CELLS[1], FINGER_CELLS[1]
_ROW_SHIFT_COUNT, _COLUMN_SHIFT_COUNT = 2 * PALM_SHIFT[0] + 1, 2 * FINGER_SHIFT[1] + 1
_MARGIN = 2 * FINGER_SHIFT[1]
_COLUMN_MASK = 2**_COLUMN_BITS - 1

ExtendedColumns = NDArray[np.int64]  # (strips, 2, columns with margins); axis 1 is (signs, validity mask)


def fuse_samples(samples: WordArray) -> tuple[NDArray[np.bool_], float]:
    """Fuse the coarse codes `samples`, of shape (samples, words), into signs of shape (2, rows, columns).

    Also returns the lowest aligned correlation of any sample with the first, which is 1 for identical codes.
    """
    return _fuse_packed_samples(np.array(samples).view("<u2"))


@kernel
def _fuse_packed_samples(samples: PackedColumns) -> tuple[NDArray[np.bool_], float]:
    extended_samples = [_extend_columns(sample) for sample in samples]
    shifts, min_correlation = np.zeros((_STRIP_COUNT, _BLOCKS_PER_STRIP, 2, len(samples)), np.int64), 1.0
    for sample in range(1, len(samples)):
        agreement = _choose_shifts(
            _compute_agreements(extended_samples[0], extended_samples[sample]), sample, shifts
        )
        min_correlation = min(min_correlation, agreement / (_COLUMN_BITS * samples.shape[1]))
    votes = np.zeros((2, ROW_COUNT + 2, COLUMN_COUNT + 2), np.int8)  # zero-padded by one cell
    for strip, block in np.ndindex(_STRIP_COUNT, _BLOCKS_PER_STRIP):
        dy, dx = shifts[strip, block, 0], shifts[strip, block, 1]
        mean_dy, mean_dx = round(dy.sum() / len(samples)), round(dx.sum() / len(samples))
        top = 1 + strip % _PALM_STRIP_COUNT * _COLUMN_BITS // 2
        left = 1 + strip // _PALM_STRIP_COUNT * _PALM_WIDTH
        for sample, extended_columns in enumerate(extended_samples):
            for column in _get_column_range(strip, block):
                signs, valid_bits = _read_column(
                    extended_columns, strip, column + dx[sample] - mean_dx, dy[sample] - mean_dy
                )
                for bit in range(_COLUMN_BITS):
                    vote = (valid_bits >> bit & 1) * (2 * (signs >> bit & 1) - 1)
                    votes[bit & 1, np.uint64(top + bit // 2), np.uint64(left + column)] += vote
    return _resolve_votes(votes), min_correlation


@kernel_helper
def _resolve_votes(votes: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Return whether each cell of the zero-padded `votes` is positive, with the padding removed.

    A tie, which is common with two samples, is resolved by the sum of the four neighbouring cells.
    """
    signs = np.empty((2, ROW_COUNT, COLUMN_COUNT), np.bool_)
    for channel, y in np.ndindex(2, ROW_COUNT):
        upper_row, centre_row, lower_row = votes[channel, y], votes[channel, y + 1], votes[channel, y + 2]
        for x in range(COLUMN_COUNT):
            signs[channel, y, x] = (
                centre_row[x + 1] or upper_row[x + 1] + centre_row[x] + centre_row[x + 2] + lower_row[x + 1]
            ) > 0
    return signs


@kernel_helper
def _extend_columns(columns: PackedColumns) -> ExtendedColumns:
    """Concatenate each of `columns` with the same column of the adjacent strips, to allow row shifts.

    Only palm strips have adjacent strips. An all-zero strip, which a missing finger produces, is marked
    invalid.
    """
    extended_columns, offset = np.zeros((_STRIP_COUNT, 2, _FINGER_WIDTH + 2 * _MARGIN), np.int64), 0
    for strip in range(_STRIP_COUNT):
        width, is_palm = _get_column_range(strip, _BLOCKS_PER_STRIP - 1).stop, strip < _PALM_STRIP_COUNT
        valid_bits = _COLUMN_MASK if columns[offset : offset + width].any() else 0
        if is_palm:
            neighbour_strips = range(max(strip - 1, 0), min(strip + 2, _PALM_STRIP_COUNT))
        else:
            neighbour_strips = range(strip, strip + 1)
        for neighbour_strip in neighbour_strips:
            bit_offset = _COLUMN_BITS * (1 + strip - neighbour_strip)
            for column in range(width):
                signs = np.int64(columns[offset + column])
                extended_columns[neighbour_strip, 0, _MARGIN + column] |= signs << bit_offset
                extended_columns[neighbour_strip, 1, _MARGIN + column] |= valid_bits << bit_offset
        offset += width
    return extended_columns


@kernel_helper
def _read_column(extended_columns: ExtendedColumns, strip: int, column: int, dy: int) -> tuple[int, int]:
    """Return the 16 sign bits and the validity mask of `column` in `strip` of `extended_columns`.

    The column is read `dy` rows further down.
    """
    offset, bit_offset = np.uint64(_MARGIN + column), _COLUMN_BITS + 2 * dy
    signs = extended_columns[strip, 0, offset] >> bit_offset & _COLUMN_MASK
    valid_bits = extended_columns[strip, 1, offset] >> bit_offset & _COLUMN_MASK
    return signs, valid_bits


@kernel_helper
def _get_column_range(strip: int, block: int) -> range:
    width = (_PALM_WIDTH if strip < _PALM_STRIP_COUNT else _FINGER_WIDTH) // _BLOCKS_PER_STRIP
    return range(block * width, (block + 1) * width)


@kernel_helper
def _compute_agreements(reference: ExtendedColumns, sample: ExtendedColumns) -> Plane:
    """Return the matching minus the mismatching bits of `reference` and `sample`, per block and shift.

    The result has shape (strips, blocks, shifts), and is 0 for a shift outside the block's range.
    """
    agreements = np.zeros(
        (_STRIP_COUNT, _BLOCKS_PER_STRIP, _ROW_SHIFT_COUNT * _COLUMN_SHIFT_COUNT), np.float32
    )
    reference_words = np.empty((2, reference.shape[2]), np.int64)
    sample_words = np.empty((2, reference.shape[2]), np.int64)
    for strip in range(_STRIP_COUNT):
        max_dy, max_dx = PALM_SHIFT if strip < _PALM_STRIP_COUNT else FINGER_SHIFT
        _pack_four_columns(reference, strip, 0, reference_words)
        for dy in range(-max_dy, max_dy + 1):
            _pack_four_columns(sample, strip, dy, sample_words)
            for block in range(_BLOCKS_PER_STRIP):
                column_range = _get_column_range(strip, block)
                for dx in range(-max_dx, max_dx + 1):
                    agreement = 0
                    for offset in range(_MARGIN + column_range.start, _MARGIN + column_range.stop, 4):
                        reference_index, sample_index = np.uint64(offset), np.uint64(offset + dx)
                        valid_bits = reference_words[1, reference_index] & sample_words[1, sample_index]
                        agreement += popcount(valid_bits) - 2 * popcount(
                            (reference_words[0, reference_index] ^ sample_words[0, sample_index]) & valid_bits
                        )
                    agreements[
                        strip,
                        block,
                        (dy + _ROW_SHIFT_COUNT // 2) * _COLUMN_SHIFT_COUNT + dx + _COLUMN_SHIFT_COUNT // 2,
                    ] = agreement
    return agreements


@kernel_helper
def _pack_four_columns(
    extended_columns: ExtendedColumns, strip: int, dy: int, words: NDArray[np.int64]
) -> None:
    """Fill each element of `words`, of shape (2, columns with margins), with the four columns starting there.

    Row 0 holds the signs and row 1 the validity mask, both of `strip` in `extended_columns` at row shift
    `dy`.
    """
    signs = valid_bits = 0
    for column in range(_get_column_range(strip, _BLOCKS_PER_STRIP - 1).stop + _MARGIN - 1, -_MARGIN - 1, -1):
        column_signs, column_valid_bits = _read_column(extended_columns, strip, column, dy)
        signs = signs << _COLUMN_BITS | column_signs
        valid_bits = valid_bits << _COLUMN_BITS | column_valid_bits
        words[0, np.uint64(_MARGIN + column)], words[1, np.uint64(_MARGIN + column)] = signs, valid_bits


@kernel_helper
def _choose_shifts(agreements: Plane, sample: int, shifts: NDArray[np.int64]) -> float:
    """Write each block's best (dy, dx) for `sample` to `shifts`; return the total agreement at those shifts.

    `agreements` has shape (strips, blocks, shifts). A block's agreements are pooled with those of the
    adjacent blocks. The block's shift remains 0 if no pooled agreement is positive.
    """
    total, pooled_agreements = 0.0, np.empty(_ROW_SHIFT_COUNT * _COLUMN_SHIFT_COUNT, np.float32)
    for strip, block in np.ndindex(_STRIP_COUNT, _BLOCKS_PER_STRIP):
        pooled_agreements[:] = agreements[strip, block]
        for neighbour_strip, neighbour_block in (
            (strip, block - 1),
            (strip, block + 1),
            (strip - 1, block),
            (strip + 1, block),
        ):
            if 0 <= neighbour_block < _BLOCKS_PER_STRIP and (
                neighbour_strip == strip
                or (neighbour_strip >= 0 and max(neighbour_strip, strip) < _PALM_STRIP_COUNT)
            ):
                for shift in range(len(pooled_agreements)):
                    pooled_agreements[shift] += (
                        NEIGHBOUR_WEIGHT * agreements[neighbour_strip, neighbour_block, shift]
                    )
        best_shift = pooled_agreements.argmax()
        if pooled_agreements[best_shift] > 0:
            shifts[strip, block, 0, sample] = best_shift // _COLUMN_SHIFT_COUNT - _ROW_SHIFT_COUNT // 2
            shifts[strip, block, 1, sample] = best_shift % _COLUMN_SHIFT_COUNT - _COLUMN_SHIFT_COUNT // 2
            total += agreements[strip, block, best_shift]
    return total
