"""The times of the followers' last reports, which a station stores in shards of `SHARD_DOOR_COUNT` doors.

Each shard is a `meta` row that fits in one database page. A write therefore costs the same for any number of
doors, and it covers the reports of all idle doors in the shard.
"""

from edge.domain.people import Document
from edge.store.database import Database

SHARD_DOOR_COUNT = 16  # Each door takes about 210 bytes of the shard's mirror row.
_META_PREFIX = "door_report_times/"  # Followed by the public key of the shard's first door.

TimeShards = dict[str, dict[str, Document]]  # `meta` key -> a door's public key -> its times.


def read_time_shards(db: Database) -> TimeShards:
    rows = db.fetch_all("SELECT key FROM meta WHERE key GLOB ?", [f"{_META_PREFIX}*"])
    return {shard_key: db.get_meta(shard_key) or {} for (shard_key,) in rows}


def flatten_time_shards(shards: TimeShards) -> dict[str, Document]:
    """Return the times in `shards` by public key."""
    return {door_key: times for shard in shards.values() for door_key, times in shard.items()}


def select_shard_key(shards: TimeShards, door_key: str) -> str:
    """Return the key of the shard that has `door_key`, else of one that is not full, else of a new shard."""
    shard_keys = [key for key, shard in shards.items() if door_key in shard]
    shard_keys += [key for key, shard in shards.items() if len(shard) < SHARD_DOOR_COUNT]
    return shard_keys[0] if shard_keys else _META_PREFIX + door_key
