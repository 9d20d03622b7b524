"""Cached computation of per-hand sketches, which is slow for a whole roster."""

import json
from collections.abc import Callable, Iterator

from edge.domain.people import StoredHand
from edge.store.cache import Cache
from edge.store.roster.reader import RosterReader
from edge.store.site_paths import SitePaths

_BATCH_SIZE = 500
_JSON_LIST_SQL = "(SELECT value FROM json_each(?))"
_HAND_KEYS_SQL = f"SELECT id, person, format, sealed_key FROM hands WHERE rowid IN {_JSON_LIST_SQL}"


def iter_sketches(
    roster: RosterReader, since_revision: int, kind: str, compute_sketch: Callable[[StoredHand], bytes]
) -> Iterator[tuple[str, bytes]]:
    """Yield (hand id, sketch) for the hands added after `since_revision`. Call in a snapshot.

    On a cache miss, `compute_sketch` derives the sketch from the template; a corrupt template is skipped. A
    sketch is encrypted with its hand's key, so destroying that key destroys both template and sketch. `kind`
    is part of the encryption label, so a sketch that was cached with a different `kind` is a miss.
    """
    cache = Cache(SitePaths(roster.db.path.parent))
    unseal_sketch, seal_sketch = roster.vault.make_hand_unsealer(kind), roster.vault.make_hand_sealer(kind)
    rowids = roster.db.fetch_all("SELECT rowid FROM hands WHERE revision > ?", [since_revision])
    for start in range(0, len(rowids), _BATCH_SIZE):
        batch_json = json.dumps([rowid for (rowid,) in rowids[start : start + _BATCH_SIZE]])
        hand_rows = {row[0]: row for row in roster.db.fetch_all(_HAND_KEYS_SQL, [batch_json])}
        cached_sketches, missing_ids = cache.read(list(hand_rows)), list[str]()
        for hand_id, person_id, template_format, sealed_key in hand_rows.values():
            sealed_sketch = cached_sketches.get(hand_id)
            if sealed_sketch and (
                sketch := unseal_sketch(hand_id, person_id, template_format, sealed_key, sealed_sketch)
            ):
                yield hand_id, sketch
            else:
                missing_ids.append(hand_id)
        if missing_ids:
            new_sketches = {
                hand.id: compute_sketch(hand)
                for hand in list(roster.iter_templates(missing_ids))
                if hand.template
            }
            sealed_sketches = {}
            for hand_id, sketch in new_sketches.items():
                _, person_id, template_format, sealed_key = hand_rows[hand_id]
                sealed_sketches[hand_id] = seal_sketch(
                    hand_id, person_id, template_format, sealed_key, sketch
                )
            cache.write(sealed_sketches)
            yield from new_sketches.items()
