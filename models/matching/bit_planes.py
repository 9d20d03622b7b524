"""Bit-sliced kernels for the first search stage.

A plane is one SIMD vector that holds the same bit of `LANE_COUNT` bitmaps, one per lane. A tile holds all the
planes of those bitmaps. A query lists planes that are expected to be 0 or 1. Agreements are counted by a tree
of full adders, which needs only the AND, OR and XOR instructions that every vector unit has.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import NDArray

from models.intrinsics import CACHE_LINE_BYTES, emit_prefetch
from models.jit import kernel, kernel_helper
from models.matching.bits import WordArray

# 64-bit words per vector. Without AVX-512, more than four overflow both the registers and the L1 cache.
VECTOR_WORDS = 8 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 4
LANE_COUNT = 64 * VECTOR_WORDS
COUNT_BITS = 6
PLANES_PER_QUERY = 2**COUNT_BITS - 1
ZERO_PLANE_COUNT = PLANES_PER_QUERY // 2  # a query expects 0 in this many leading planes, and 1 in the rest
_CACHE_LINE_WORDS = CACHE_LINE_BYTES // 8
# Cache lines prefetched per query, and plane loads between prefetches. A probe's queries cover a whole tile.
_PREFETCH_LINE_COUNT, _PREFETCH_INTERVAL = VECTOR_WORDS // 2, 15
_INT64 = ir.IntType(64)
_VECTOR_TYPE = ir.VectorType(_INT64, VECTOR_WORDS)

ByteArray = NDArray[np.uint8]
QueryArray = NDArray[np.uint16]  # (queries, PLANES_PER_QUERY); each value is a plane index * VECTOR_WORDS


def allocate_tiles(tile_count: int, plane_count: int) -> WordArray:
    """Return zeroed tiles of shape (`tile_count`, `plane_count` * `VECTOR_WORDS`), aligned to a cache line.

    NumPy does not guarantee this alignment, and a SIMD access that spans two cache lines is slow.
    """
    word_count = tile_count * plane_count * VECTOR_WORDS
    words = np.zeros(word_count + _CACHE_LINE_WORDS, np.uint64)
    offset = -words.ctypes.data // 8 % _CACHE_LINE_WORDS
    return words[offset : offset + word_count].reshape(tile_count, plane_count * VECTOR_WORDS)


def _emit_lane_count(builder: ir.IRBuilder, inputs: Iterator[ir.Value], digit_count: int) -> list[ir.Value]:
    """Emit the per-lane sum of the next 2 ** `digit_count` - 1 `inputs`.

    Returns the binary digits of the sum, least significant first.
    """
    if not digit_count:
        return []
    partial_sums = [_emit_lane_count(builder, inputs, digit_count - 1) for _ in range(2)]
    return _emit_adder(builder, partial_sums[0], partial_sums[1], next(inputs))


def _emit_adder(
    builder: ir.IRBuilder, left_digits: list[ir.Value], right_digits: list[ir.Value], carry: ir.Value
) -> list[ir.Value]:
    sum_digits = []
    for a, b in zip(left_digits, right_digits, strict=True):
        half_sum = builder.xor(a, b)
        sum_digits.append(builder.xor(half_sum, carry))
        carry = _emit_select(builder, half_sum, carry, a)
    return [*sum_digits, carry]


def _emit_select(
    builder: ir.IRBuilder, mask: ir.Value, true_value: ir.Value, false_value: ir.Value
) -> ir.Value:
    """Emit a bitwise select: `true_value` where `mask` is set, and `false_value` elsewhere.

    LLVM compiles this form to a single NEON instruction.
    """
    return builder.xor(builder.and_(builder.xor(true_value, false_value), mask), false_value)


def _emit_agreement_count(
    builder: ir.IRBuilder, planes: ir.Value, plane_offsets: ir.Value, prefetch_address: ir.Value
) -> list[ir.Value]:
    """Emit the per-lane count of `planes` that agree with the query `plane_offsets`.

    Returns the count's bits, lowest first. The access pattern is too irregular for the hardware prefetcher,
    so the emitted code also prefetches `_PREFETCH_LINE_COUNT` cache lines from `prefetch_address`.
    """

    def load_plane(position: int) -> ir.Value:
        if position % _PREFETCH_INTERVAL == 0 and position < _PREFETCH_INTERVAL * _PREFETCH_LINE_COUNT:
            emit_prefetch(
                builder,
                builder.gep(prefetch_address, [_INT64(position // _PREFETCH_INTERVAL * _CACHE_LINE_WORDS)]),
            )
        index = builder.zext(builder.load(builder.gep(plane_offsets, [_INT64(position)])), _INT64)
        return builder.load(_emit_vector_pointer(builder, planes, index), align=8)

    inputs = map(load_plane, range(PLANES_PER_QUERY))
    zero_count_digits = [builder.not_(digit) for digit in _emit_lane_count(builder, inputs, COUNT_BITS - 1)]
    return _emit_adder(
        builder, zero_count_digits, _emit_lane_count(builder, inputs, COUNT_BITS - 1), next(inputs)
    )


def _emit_vector_pointer(builder: ir.IRBuilder, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [index]), _VECTOR_TYPE.as_pointer())


def _emit_max_update(builder: ir.IRBuilder, max_pointers: list[ir.Value], new_digits: list[ir.Value]) -> None:
    old_digits, is_greater = [builder.load(pointer) for pointer in max_pointers], _VECTOR_TYPE(None)
    for new_digit, old_digit in zip(new_digits, old_digits, strict=True):
        is_greater = _emit_select(builder, builder.xor(new_digit, old_digit), new_digit, is_greater)
    for pointer, new_digit, old_digit in zip(max_pointers, new_digits, old_digits, strict=True):
        builder.store(_emit_select(builder, is_greater, new_digit, old_digit), pointer)


def _emit_byte_stores(builder: ir.IRBuilder, digits: list[ir.Value], counts: ir.Value) -> None:
    for bit in range(8):
        count = _VECTOR_TYPE(None)
        for power, digit in enumerate(digits):
            lanes = builder.and_(builder.lshr(digit, _VECTOR_TYPE(bit)), _VECTOR_TYPE(0x0101010101010101))
            count = builder.or_(count, builder.shl(lanes, _VECTOR_TYPE(power)))
        builder.store(count, _emit_vector_pointer(builder, counts, _INT64(bit * LANE_COUNT // 8)), align=8)


def _emit_max_agreements(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    planes, queries, counts = (
        context.make_array(array_type)(context, builder, array)
        for array_type, array in zip(signature.args[:3], arguments[:3], strict=True)
    )
    max_pointers = [cgutils.alloca_once_value(builder, _VECTOR_TYPE(None)) for _ in range(COUNT_BITS)]
    with cgutils.for_range(builder, start=arguments[3], count=arguments[4]) as loop:
        prefetch_offset = builder.mul(loop.index, _INT64(_PREFETCH_LINE_COUNT * _CACHE_LINE_WORDS))
        # The prefetch targets the next tile, which follows `planes` in memory.
        prefetch_address = builder.gep(planes.data, [builder.add(planes.nitems, prefetch_offset)])
        plane_offsets = builder.gep(queries.data, [builder.mul(loop.index, _INT64(PLANES_PER_QUERY))])
        _emit_max_update(
            builder,
            max_pointers,
            _emit_agreement_count(builder, planes.data, plane_offsets, prefetch_address),
        )
    _emit_byte_stores(builder, [builder.load(pointer) for pointer in max_pointers], counts.data)


if TYPE_CHECKING:

    def _count_max_agreements(
        planes: WordArray, queries: QueryArray, counts: ByteArray, start: int, end: int
    ) -> None: ...

else:

    @intrinsic
    def _count_max_agreements(
        _context: Any, planes: Any, queries: Any, counts: Any, start: Any, end: Any
    ) -> Any:
        """Write each lane's maximum agreement count of `planes` with `queries[start:end]` to `counts`.

        The count of lane 8 * byte + bit is at index bit * `LANE_COUNT` / 8 + byte. This is an intrinsic
        because numba has no vector type.
        """
        return types.void(planes, queries, counts, types.intp, types.intp), _emit_max_agreements


@kernel
def add_excess_scores(
    tiles: WordArray,
    queries: QueryArray,
    block_ends: NDArray[np.intp],
    count_floor: int,
    scores: NDArray[np.int32],
) -> None:
    """Add each lane's score to `scores`: the sum over blocks of max(best count - `count_floor`, 0) ** 2.

    `tiles` has shape (tiles, planes * `VECTOR_WORDS`), and `scores` (tiles, `LANE_COUNT`). `block_ends` gives
    the exclusive end of each block's range in `queries`. Each sum must be less than 2 ** 16.
    """
    counts, excess = np.empty(LANE_COUNT, np.uint8), np.empty(LANE_COUNT, np.uint16)
    floor_byte = np.uint8(count_floor)
    for tile in range(len(tiles)):
        planes, start = tiles[tile], 0
        excess[:] = 0
        for end in block_ends:
            _count_max_agreements(planes, queries, counts, start, end)
            for k in range(LANE_COUNT):
                margin = np.uint16(max(counts[k], floor_byte) - floor_byte)
                excess[k] += margin * margin
            start = end
        for byte in range(LANE_COUNT // 8):
            for bit in range(8):
                scores[tile, 8 * byte + bit] += excess[bit * (LANE_COUNT // 8) + byte]


@kernel
def write_lanes(tiles: WordArray, lanes: NDArray[np.intp], rows: WordArray) -> None:
    """Write each bitmap in `rows` to `tiles`, at the corresponding lane in `lanes`.

    Consecutive `lanes` within the same 64-bit word are written with a single bit-matrix transpose.
    """
    bit_matrix, start = np.empty(64, np.uint64), 0
    while start < len(lanes):
        end, mask = start, np.uint64(0)
        while end < len(lanes) and lanes[end] // 64 == lanes[start] // 64:
            mask |= np.uint64(1) << np.uint64(lanes[end] % 64)
            end += 1
        planes = tiles[lanes[start] // LANE_COUNT]
        for word in range(rows.shape[1]):
            bit_matrix[:] = 0
            for row in range(start, end):
                bit_matrix[lanes[row] % 64] = rows[row, word]
            _transpose_bits(bit_matrix)
            for bit in range(64):
                offset = (64 * word + bit) * VECTOR_WORDS + lanes[start] // 64 % VECTOR_WORDS
                planes[offset] = planes[offset] & ~mask | bit_matrix[bit]
        start = end


@kernel_helper
def _transpose_bits(bit_matrix: WordArray) -> None:
    """Transpose the 64x64 `bit_matrix` in place, by swapping off-diagonal blocks of halving size."""
    step, mask = 32, np.uint64(0xFFFFFFFF)
    while step:
        for start in range(0, 64, 2 * step):
            for k in range(start, start + step):
                swap_bits = (bit_matrix[k] >> np.uint64(step) ^ bit_matrix[k + step]) & mask
                bit_matrix[k] ^= swap_bits << np.uint64(step)
                bit_matrix[k + step] ^= swap_bits
        step //= 2
        mask ^= mask << np.uint64(step)
