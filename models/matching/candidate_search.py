"""The in-memory index of template sketches, and the two-stage search that shortlists candidates from it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel, kernel_helper
from models.matching.bit_planes import LANE_COUNT, QueryArray, add_excess_scores, allocate_tiles, write_lanes
from models.matching.bits import WordArray
from models.matching.codes import FeatureCode, Mask
from models.matching.patches import PATCH_COUNT, IntScores, compute_patch_scores, to_patches
from models.matching.sketch import CELL_COUNT, SKETCH_DTYPE, build_queries, compute_confidence
from models.matching.template import MAX_SAMPLES
from models.spc import Plane

# Tuned on the three databases.
AGREEMENT_FLOOR = 40  # of a query's 63 planes; about the count of an impostor's best shift
MIN_LEAD_RATIO = 1.5  # the best score over the second best
FIRST_STAGE_WEIGHT = 4  # relative to the second stage; each stage finds some hands that the other ranks low
# About 0.4 ms of work on a desktop CPU. Dispatching less than this to another core gains nothing.
_TILES_PER_CORE = 2**13 // LANE_COUNT
_EXECUTOR = ThreadPoolExecutor(3, "search")
_NO_SLOT = -1


class SketchIndex:
    """Sketches by integer slot, stored in the layout that each search stage needs.

    A sketch's sample bitmaps are in row `slot` of `_patches`, and its fused bitmap is in one lane of
    `_tiles`. If the sketch's "varied" flag is set, each sample bitmap also has a lane. Unused rows and lanes
    are zero. `models.matching.sketch` defines sketches, and `models.matching.bit_planes` defines lanes and
    tiles.
    """

    def __init__(self, expected_count: int) -> None:
        """Allocate for twice `expected_count` sketches. Pages use no physical memory until written."""
        self._patches = np.zeros((2 * expected_count, MAX_SAMPLES, PATCH_COUNT), np.uint64)
        self._tiles = allocate_tiles(2 * expected_count // LANE_COUNT + 1, CELL_COUNT)
        self._slot_by_lane = np.empty(0, np.int32)  # covers the tiles in use; `_NO_SLOT` marks a free lane
        self._pending_sketches: dict[int, bytes] = {}

    def put(self, slot: int, sketch: bytes) -> None:
        """Store `sketch` in `slot`, which must be free. Raise `ValueError` if `sketch` has the wrong size."""
        if len(sketch) != SKETCH_DTYPE.itemsize:
            raise ValueError(f"sketch must be {SKETCH_DTYPE.itemsize} bytes long, got {len(sketch)}")
        self._pending_sketches[slot] = sketch
        if len(self._pending_sketches) == LANE_COUNT:
            self._flush_pending_sketches()

    def clear(self, slot: int) -> None:
        self._flush_pending_sketches()
        lanes = np.flatnonzero(self._slot_by_lane == slot)
        write_lanes(self._tiles, lanes, np.zeros((len(lanes), CELL_COUNT // 64), np.uint64))
        self._slot_by_lane[lanes], self._patches[slot] = _NO_SLOT, 0

    def iter_shortlists(
        self, feature_code: FeatureCode, rerank_count: int, shortlist_size: int
    ) -> Iterator[list[int]]:
        """Yield up to two lists of candidate slots for `feature_code`.

        The first list holds only the best slot of the first search stage. That list is skipped unless the
        best score exceeds `MIN_LEAD_RATIO` times the second best. The second list holds the best
        `shortlist_size` slots, unordered, after the second stage has rescored the top `rerank_count` slots.
        """
        self._flush_pending_sketches()
        confidence = compute_confidence(feature_code.coarse_sums)
        scores, best_slot = _reduce_lane_scores(
            self._scan_tiles(*build_queries(confidence, feature_code.block_mask)), self._slot_by_lane
        )
        if best_slot != _NO_SLOT:
            yield [best_slot]
        yield _refine_candidates(
            self._patches, scores, confidence, feature_code.block_mask, rerank_count, shortlist_size
        ).tolist()

    def _scan_tiles(self, queries: QueryArray, block_ends: NDArray[np.intp]) -> IntScores:
        """Return the first-stage score of every lane, using up to four cores. Higher is more similar.

        `queries` and `block_ends` are the results of `build_queries`.
        """
        scores = np.zeros((len(self._slot_by_lane) // LANE_COUNT, LANE_COUNT), np.int32)

        def scan_slice(tile_slice: slice) -> None:
            add_excess_scores(
                self._tiles[tile_slice], queries, block_ends, AGREEMENT_FLOOR, scores[tile_slice]
            )

        local_slice, *worker_slices = _partition_tiles(len(scores))
        futures = [_EXECUTOR.submit(scan_slice, tile_slice) for tile_slice in worker_slices]
        scan_slice(local_slice)
        for future in futures:
            future.result()
        return scores.ravel()

    def _flush_pending_sketches(self) -> None:
        """Write the buffered sketches to `_patches` and `_tiles`, growing both if necessary."""
        if not self._pending_sketches:
            return
        slots = np.array(list(self._pending_sketches), np.intp)
        sketches = np.frombuffer(b"".join(self._pending_sketches.values()), SKETCH_DTYPE)
        if (required_count := slots.max() + 1) > len(self._patches):
            old_patches = self._patches
            self._patches = np.zeros((2 * required_count, MAX_SAMPLES, PATCH_COUNT), np.uint64)
            self._patches[: len(old_patches)] = old_patches
        self._patches[slots] = to_patches(sketches["samples"])
        varied_mask = sketches["varied"]
        bitmaps = np.vstack([sketches["blend"], *sketches["samples"][varied_mask]])
        lanes = self._allocate_lanes(len(bitmaps))
        write_lanes(self._tiles, lanes, bitmaps.view(np.uint64))
        self._slot_by_lane[lanes] = np.concatenate([slots, slots[varied_mask].repeat(MAX_SAMPLES)])
        self._pending_sketches.clear()

    def _allocate_lanes(self, lane_count: int) -> NDArray[np.intp]:
        if (missing_count := lane_count - int(np.count_nonzero(self._slot_by_lane == _NO_SLOT))) > 0:
            self._slot_by_lane = np.pad(
                self._slot_by_lane, (0, missing_count + -missing_count % LANE_COUNT), constant_values=_NO_SLOT
            )
        if (required_count := len(self._slot_by_lane) // LANE_COUNT) > len(self._tiles):
            old_tiles, self._tiles = self._tiles, allocate_tiles(2 * required_count, CELL_COUNT)
            self._tiles[: len(old_tiles)] = old_tiles
        return np.flatnonzero(self._slot_by_lane == _NO_SLOT)[:lane_count]


def _partition_tiles(tile_count: int) -> list[slice]:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    slice_count = max(1, min(core_count, 4, tile_count // _TILES_PER_CORE))
    return [
        slice(tile_count * index // slice_count, tile_count * (index + 1) // slice_count)
        for index in range(slice_count)
    ]


@kernel
def _reduce_lane_scores(lane_scores: IntScores, slot_by_lane: NDArray[np.int32]) -> tuple[IntScores, int]:
    """Return the maximum of `lane_scores` for each slot in `slot_by_lane`, and the best slot.

    The best slot is `_NO_SLOT` unless its score exceeds `MIN_LEAD_RATIO` times that of every other slot.
    """
    scores = np.zeros(slot_by_lane.max() + 1, np.int32)
    best_slot, best_score, second_score = _NO_SLOT, 0, 0
    for lane, slot in enumerate(slot_by_lane):
        score = lane_scores[lane]
        if slot != _NO_SLOT:
            scores[np.uint64(slot)] = max(scores[np.uint64(slot)], score)
        if score > second_score:
            if slot != best_slot:
                second_score = min(best_score, score)
            if score > best_score:
                best_slot, best_score = slot, score
    return scores, best_slot if best_score > MIN_LEAD_RATIO * second_score else _NO_SLOT


@kernel
def _refine_candidates(
    patches: WordArray,
    first_stage_scores: IntScores,
    confidence: Plane,
    block_mask: Mask,
    rerank_count: int,
    shortlist_size: int,
) -> NDArray[np.intp]:
    """Rescore the top `rerank_count` slots, and return the best `shortlist_size` slots, unordered.

    The final ranking is a weighted sum of `first_stage_scores` and the second-stage scores, which compare
    `patches` with the probe's `confidence` and `block_mask`.
    """
    slots = _select_top_indices(first_stage_scores, rerank_count)
    scores = compute_patch_scores(patches, slots, confidence, block_mask)
    for index, slot in enumerate(slots):
        scores[index] += FIRST_STAGE_WEIGHT * first_stage_scores[slot]
    top_indices = _select_top_indices(scores, shortlist_size)
    for index in range(len(top_indices)):
        top_indices[index] = slots[top_indices[index]]
    return top_indices


@kernel_helper
def _select_top_indices(scores: IntScores, count: int) -> NDArray[np.intp]:
    """Return the indices of the `count` highest `scores`, unordered, by a histogram selection.

    Scores must be non-negative. A score of 0, which a free slot has, is never selected.
    """
    max_score = 0
    for score in scores:
        max_score = max(max_score, score)
    histogram = np.zeros(max_score + 1, np.int32)
    for score in scores:
        histogram[np.uint64(score)] += 1
    cutoff, remaining_count = len(histogram) - 1, count
    while cutoff > 1 and histogram[cutoff] < remaining_count:
        cutoff, remaining_count = cutoff - 1, remaining_count - histogram[cutoff]
    indices, selected_count = np.empty(count, np.intp), 0
    for i in range(len(scores)):
        if scores[i] >= cutoff > 0 and (scores[i] > cutoff or remaining_count > 0):
            indices[selected_count] = i
            selected_count += 1
            remaining_count -= scores[i] == cutoff
    return indices[:selected_count]
