"""The second search stage, which rescores the sketches that the first stage selected.

A patch is 8x8 cells of a sketch, packed in one word. This stage has the block sizes and shift ranges of the
full comparison, so it tolerates changes of pose. The stage compares only the more confident half of the
probe's cells.
"""

import numpy as np
from numpy.typing import NDArray

from models.intrinsics import CACHE_LINE_BYTES, popcount, prefetch
from models.jit import inline_kernel_helper, kernel, kernel_helper
from models.matching.bits import WordArray
from models.matching.coarse import COLUMN_COUNT, PALM_CELLS, ROW_COUNT
from models.matching.codes import Mask
from models.matching.layout import FINGER_BLOCKS
from models.spc import Plane

IntScores = NDArray[np.int32]

# Tuned on the three databases.
PALM_SHIFT, FINGER_SHIFT = (3, 3), (2, 5)  # maximum shifts in cells, as (rows, columns)
MIN_CONFIDENCE_RATIO = 0.85  # relative to the mean confidence of the patch
Z_SCORE_FLOOR = 2.0  # about the z-score of an impostor's best shift

UNITS_PER_STD = 4  # fixed-point scale of the z-scores
_PATCH_ROWS, _PATCH_COLUMNS, _PALM_PATCH_COLUMNS = ROW_COUNT // 8, COLUMN_COUNT // 8, PALM_CELLS[1] // 8
PATCH_COUNT = _PATCH_ROWS * _PATCH_COLUMNS
_FIRST_FINGER_BLOCK = FINGER_BLOCKS.start
_FIRST_CHANNEL_MASK = np.uint64(0xAA55AA55AA55AA55)  # the checkerboard of cells that hold the vertical sum
_BYTE_BROADCAST = np.uint64(0x0101010101010101)
_MAX_DY, _MAX_DX = max(PALM_SHIFT[0], FINGER_SHIFT[0]), max(PALM_SHIFT[1], FINGER_SHIFT[1])
_BATCH_SAMPLES = 384  # keeps one block's words for a whole batch in the L1 cache


def to_patches(samples: NDArray[np.uint8]) -> WordArray:
    """Repack the row-major bitmaps `samples` from (hands, samples, bytes) to (hands, samples, patches)."""
    patch_rows = samples.reshape(*samples.shape[:2], _PATCH_ROWS, 8, _PATCH_COLUMNS)
    return (
        np.ascontiguousarray(patch_rows.swapaxes(3, 4)).view("<u8").reshape(*samples.shape[:2], PATCH_COUNT)
    )


@kernel
def compute_patch_scores(
    patches: WordArray, slots: NDArray[np.intp], confidence: Plane, block_mask: Mask
) -> IntScores:
    """Return the second-stage score of the probe `confidence` against each sketch in `slots`.

    `patches` has shape (hands, samples, patches), and `slots` indexes its first axis. Scores are
    non-negative, and higher is more similar. Finger blocks that `block_mask` excludes are skipped.
    """
    sample_count, scores = patches.shape[1], np.zeros(len(slots), np.int32)
    # Transposed, so a SIMD vector holds several hands. Padding rows by a cache line avoids conflict misses.
    gallery_words = np.empty((PATCH_COUNT, _BATCH_SAMPLES + 8), np.uint64)
    best_agreements = np.empty(_BATCH_SAMPLES, np.int64)
    batch_size = _BATCH_SAMPLES // sample_count
    _prefetch_patches(patches, slots[:batch_size])
    probe_words = _build_shifted_probe(confidence)
    for batch_start in range(0, len(slots), batch_size):
        hand_count = min(batch_size, len(slots) - batch_start)
        next_slots = slots[batch_start + batch_size : batch_start + 2 * batch_size]
        for hand_index in range(hand_count):
            for sample in range(sample_count):
                for patch in range(PATCH_COUNT):
                    gallery_words[patch, sample * hand_count + hand_index] = patches[
                        slots[batch_start + hand_index], sample, patch
                    ]
        for patch in range(PATCH_COUNT):
            _prefetch_patches(
                patches,
                next_slots[patch * batch_size // PATCH_COUNT : (patch + 1) * batch_size // PATCH_COUNT],
            )
            strip, column = divmod(patch, _PATCH_COLUMNS)
            block, is_second_patch = divmod(column - _PALM_PATCH_COLUMNS, 2)
            if block < 0 or (not is_second_patch and block_mask[_FIRST_FINGER_BLOCK + 4 * strip + block]):
                cell_count = _find_best_shifts(
                    probe_words,
                    gallery_words,
                    patch,
                    block >= 0,
                    best_agreements[: sample_count * hand_count],
                )
                _add_block_scores(
                    scores[batch_start : batch_start + hand_count],
                    best_agreements[: sample_count * hand_count].reshape(sample_count, hand_count),
                    cell_count,
                )
    return scores


@kernel_helper
def _prefetch_patches(patches: WordArray, slots: NDArray[np.intp]) -> None:
    words_per_hand = patches.shape[1] * PATCH_COUNT
    for slot in slots:
        for word in range(0, words_per_hand, CACHE_LINE_BYTES // 8):
            prefetch(patches, slot * words_per_hand + word)


@kernel_helper
def _add_block_scores(scores: IntScores, best_agreements: NDArray[np.int64], cell_count: int) -> None:
    """Add one block's squared z-score excess to `scores`. `best_agreements` has shape (samples, hands).

    `cell_count` is the block's number of confident cells, which scales the z-score. Each hand's score
    increases by the sum of its samples' excesses, plus the largest of those excesses times the sample count.
    """
    max_excess, scale = np.zeros(len(scores), np.int32), np.float32(UNITS_PER_STD / np.sqrt(cell_count + 1))
    for sample in range(len(best_agreements)):
        for i in range(len(scores)):
            margin = np.int32(
                np.float32(np.int32(best_agreements[sample, i])) * scale
                - np.float32(UNITS_PER_STD * Z_SCORE_FLOOR - 0.5)
            )
            excess = np.int32(max(margin, np.int32(0)) * margin)
            scores[i], max_excess[i] = scores[i] + excess, max(max_excess[i], excess)
    for i in range(len(scores)):
        scores[i] += len(best_agreements) * max_excess[i]


@kernel_helper
def _find_best_shifts(
    probe_words: WordArray,
    gallery_words: WordArray,
    patch: int,
    is_finger: bool,
    best_agreements: NDArray[np.int64],
) -> int:
    """Fill `best_agreements` with the maximum over shifts of (matching - mismatching cells) for one block.

    `probe_words` is compared with `gallery_words`. The block starts at `patch`, and spans two patches if
    `is_finger`, or else one. Returns the maximum number of confident cells at any shift.
    """
    (max_dy, max_dx), max_cell_count = FINGER_SHIFT if is_finger else PALM_SHIFT, 0
    for i in range(len(best_agreements)):
        best_agreements[i] = 0
    for dx in range(_MAX_DX - max_dx, _MAX_DX + max_dx + 1):
        if is_finger:
            _scan_row_shifts(probe_words, gallery_words, patch, 2, FINGER_SHIFT[0], dx, best_agreements)
        else:
            _scan_row_shifts(probe_words, gallery_words, patch, 1, PALM_SHIFT[0], dx, best_agreements)
        for dy in range(_MAX_DY - max_dy, _MAX_DY + max_dy + 1):
            cell_count = popcount(probe_words[dy, dx, 1, patch])
            max_cell_count = max(
                max_cell_count,
                int(cell_count + popcount(probe_words[dy, dx, 1, patch + 1]) if is_finger else cell_count),
            )
    return max_cell_count


@inline_kernel_helper
def _scan_row_shifts(
    probe_words: WordArray,
    gallery_words: WordArray,
    first_patch: int,
    patch_count: int,
    max_dy: int,
    dx: int,
    best_agreements: NDArray[np.int64],
) -> None:
    """Update `best_agreements` with the maximum over all row shifts at column shift `dx`.

    `probe_words` is compared with `gallery_words` from `first_patch` onwards. `patch_count` and `max_dy` must
    be constants, so that a vector of hands stays in a register throughout.
    """
    for i in range(len(best_agreements)):
        max_agreement = best_agreements[i]
        for dy in range(_MAX_DY - max_dy, _MAX_DY + max_dy + 1):
            cell_count = mismatch_count = np.int64(0)
            for patch_offset in range(patch_count):
                patch = np.uint64(first_patch + patch_offset)
                signs = probe_words[dy, np.uint64(dx), 0, patch]
                confident_bits = probe_words[dy, np.uint64(dx), 1, patch]
                cell_count += np.int64(popcount(confident_bits))
                mismatch_count += np.int64(popcount((gallery_words[patch, i] ^ signs) & confident_bits))
            max_agreement = max(max_agreement, cell_count - 2 * mismatch_count)
        best_agreements[i] = max_agreement


@kernel_helper
def _build_shifted_probe(confidence: Plane) -> WordArray:
    """Return the patches of `confidence` at every shift, as (row shifts, column shifts, 2, patches).

    The third axis is (sign bits, confidence mask). Cells that shift out of their region are dropped.
    """
    probe_words, row_shifted_words = _pack_probe(confidence), np.empty((2, PATCH_COUNT), np.uint64)
    shifted_words = np.empty((2 * _MAX_DY + 1, 2 * _MAX_DX + 1, 2, PATCH_COUNT), np.uint64)
    for dy in range(-_MAX_DY, _MAX_DY + 1):
        for layer in range(2):
            for parity in range(2):
                _shift_patches(probe_words[parity, layer], dy, 0, row_shifted_words[parity])
            for dx in range(-_MAX_DX, _MAX_DX + 1):
                out = shifted_words[_MAX_DY + dy, _MAX_DX + dx, layer]
                _shift_patches(row_shifted_words[(dy + dx) & 1], 0, dx, out)
    return shifted_words


@kernel_helper
def _shift_patches(words: WordArray, dy: int, dx: int, out: WordArray) -> None:
    """Shift the bitmap `words` by `dy` or by `dx` into `out`, carrying bits between patches of one region."""
    sign_y, sign_x = np.sign(dy), np.sign(dx)
    for strip in range(_PATCH_ROWS):
        for column in range(_PATCH_COLUMNS):
            y, x, is_palm = strip - sign_y, column - sign_x, column < _PALM_PATCH_COLUMNS
            word = _shift_word(words[np.uint64(strip * _PATCH_COLUMNS + column)], dy, dx)
            if (
                (0 <= y < _PATCH_ROWS and 0 <= x < _PALM_PATCH_COLUMNS)
                if is_palm
                else (y == strip and _PALM_PATCH_COLUMNS <= x < _PATCH_COLUMNS)
            ):
                word |= _shift_word(
                    words[np.uint64(y * _PATCH_COLUMNS + x)], dy - 8 * sign_y, dx - 8 * sign_x
                )
            out[strip * _PATCH_COLUMNS + column] = word


@kernel_helper
def _shift_word(word: np.uint64, dy: int, dx: int) -> np.uint64:
    if dx >= 0:
        word = word << np.uint64(dx) & _BYTE_BROADCAST * np.uint64(255 << dx & 255)
    else:
        word = word >> np.uint64(-dx) & _BYTE_BROADCAST * np.uint64(255 >> -dx)
    return word << np.uint64(8 * dy) if dy >= 0 else word >> np.uint64(-8 * dy)


@kernel_helper
def _pack_probe(confidence: Plane) -> WordArray:
    """Pack `confidence` into words of shape (shift parity, 2, patches); axis 1 is (signs, confidence mask).

    An odd shift inverts the checkerboard, so each parity uses a different SPC sum of each cell.
    """
    probe_words = np.zeros((2, 2, PATCH_COUNT), np.uint64)
    for strip, column in np.ndindex(_PATCH_ROWS, _PATCH_COLUMNS):
        total = np.float32(0)
        for channel in range(2):
            for y in range(8):
                for x in range(8):
                    total += abs(confidence[channel, 8 * strip + y, 8 * column + x])
        for channel in range(2):
            signs = confident_bits = np.uint64(0)
            for y in range(8):
                for x in range(8):
                    value, bit = confidence[channel, 8 * strip + y, 8 * column + x], np.uint64(8 * y + x)
                    signs |= np.uint64(value > 0) << bit
                    confident_bits |= (
                        np.uint64(abs(value) > total * np.float32(MIN_CONFIDENCE_RATIO / 128)) << bit
                    )
            for parity in range(2):
                channel_mask = _FIRST_CHANNEL_MASK if channel == parity else ~_FIRST_CHANNEL_MASK
                probe_words[parity, 0, strip * _PATCH_COLUMNS + column] |= signs & channel_mask
                probe_words[parity, 1, strip * _PATCH_COLUMNS + column] |= confident_bits & channel_mask
    return probe_words
