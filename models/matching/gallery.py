"""The searchable set of enrolled hands. Sketches stay in memory, and templates can be fetched on demand."""

from collections.abc import Callable, Iterable, Iterator

from models.matching.candidate_search import SketchIndex
from models.matching.codes import EncodedProbe, FeatureCode
from models.matching.sketch import build_sketch

TemplatesById = dict[str, bytes]  # packed templates by hand id

# The number of hands in the second stage, then in the full comparison, each as (fraction of the gallery,
# minimum, maximum). Tuned on the three databases.
DEFAULT_SEARCH_LIMITS = (1 / 64, 100, 3000), (1 / 4000, 3, 50)
THOROUGH_SEARCH_LIMITS = (1 / 16, 400, 8000), (1 / 400, 16, 256)
BATCH_SIZE = 64


class Gallery:
    """Enrolled hands, keyed by hand id.

    `fetch_templates` loads the templates of hands added by `add_sketch`, and omits hands that no longer
    exist. Memory for `expected_count` hands is allocated up front, because repeated growth would fragment the
    heap.
    """

    def __init__(
        self, fetch_templates: Callable[[list[str]], TemplatesById] = lambda _: {}, expected_count: int = 0
    ) -> None:
        self._fetch_templates = fetch_templates
        self._resident_templates: TemplatesById = {}
        self._sketch_index = SketchIndex(expected_count)
        self._slot_by_id: dict[str, int] = {}
        self._id_by_slot: dict[int, str] = {}
        self._free_slots: list[int] = []

    def __len__(self) -> int:
        return len(self._slot_by_id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._slot_by_id)

    def __contains__(self, hand_id: object) -> bool:
        return hand_id in self._slot_by_id

    def __getitem__(self, hand_id: str) -> bytes:
        return self.get_templates([hand_id])[hand_id]

    def get_templates(self, hand_ids: Iterable[str]) -> TemplatesById:
        """Return the templates of `hand_ids`, omitting hands that are not enrolled or cannot be fetched."""
        enrolled_ids = [hand_id for hand_id in hand_ids if hand_id in self._slot_by_id]
        ids_to_fetch = [hand_id for hand_id in enrolled_ids if hand_id not in self._resident_templates]
        fetched_templates = self._fetch_templates(ids_to_fetch) if ids_to_fetch else {}
        return {
            hand_id: template
            for hand_id in enrolled_ids
            if (template := self._resident_templates.get(hand_id) or fetched_templates.get(hand_id))
        }

    def add(self, hand_id: str, template: bytes) -> None:
        """Add or replace the hand `hand_id`, and store `template` in memory."""
        self.add_sketch(hand_id, build_sketch(template))
        self._resident_templates[hand_id] = template

    def add_sketch(self, hand_id: str, sketch: bytes) -> None:
        self.remove(hand_id)
        slot = self._free_slots.pop() if self._free_slots else len(self)
        self._sketch_index.put(slot, sketch)
        self._slot_by_id[hand_id], self._id_by_slot[slot] = slot, hand_id

    def remove(self, hand_id: str) -> None:
        if (slot := self._slot_by_id.pop(hand_id, None)) is not None:
            del self._id_by_slot[slot]
            self._resident_templates.pop(hand_id, None)
            self._sketch_index.clear(slot)
            self._free_slots.append(slot)

    def iter_shortlists(
        self, probe: EncodedProbe, thorough: bool = False, all_lights: bool = False
    ) -> Iterator[TemplatesById]:
        """Yield batches of at most `BATCH_SIZE` candidate templates for `probe`, with no hand repeated.

        `thorough` selects `THOROUGH_SEARCH_LIMITS`. Only the probe's first light is searched, unless
        `all_lights` is true.
        """
        yielded_ids: set[str] = set()
        for light in probe.lights[: None if all_lights else 1]:
            for hand_ids in self._iter_candidate_ids(probe.get_feature_code(light), thorough):
                new_ids = [hand_id for hand_id in hand_ids if hand_id not in yielded_ids]
                yielded_ids.update(new_ids)
                for start in range(0, len(new_ids), BATCH_SIZE):
                    yield self.get_templates(new_ids[start : start + BATCH_SIZE])

    def _iter_candidate_ids(self, feature_code: FeatureCode, thorough: bool) -> Iterator[list[str]]:
        limits = (
            DEFAULT_SEARCH_LIMITS if feature_code.is_unoccluded and not thorough else THOROUGH_SEARCH_LIMITS
        )
        rerank_count, shortlist_size = (
            min(max(round(fraction * len(self)), min_count), max_count)
            for fraction, min_count, max_count in limits
        )
        is_exhaustive = len(self) <= shortlist_size
        shortlists = (
            [list(self._id_by_slot)]
            if is_exhaustive
            else self._sketch_index.iter_shortlists(feature_code, rerank_count, shortlist_size)
        )
        for slots in shortlists:
            yield [self._id_by_slot[slot] for slot in slots if slot in self._id_by_slot]
