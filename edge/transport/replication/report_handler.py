"""Validates and stores the followers' reports at the station, and builds the replies."""

import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from edge.clock import format_timestamp
from edge.domain.people import Document
from edge.errors import SiteDataError
from edge.site import Site
from edge.store.database import StorageError
from edge.store.roster import record_store
from edge.store.roster.replication_state import REPORT_META_PREFIX, get_follower_names
from edge.store.roster.report_times import flatten_time_shards, read_time_shards, select_shard_key
from edge.store.roster.roster import SHORT_TIMEOUT_SECONDS
from edge.transport.replication.alarm_exchange import AlarmExchange
from edge.transport.replication.event_forwarding import get_forwarding_cursor, store_forwarded_events
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.replica_status import DISCONNECTED_KEY, REPORT_INTERVAL_SECONDS
from edge.transport.replication.reports import generate_nonce
from edge.transport.replication.station_recovery import CONFIRMED_VERSION_META_KEY
from edge.transport.replication.wire import seal_document, unseal_document

_STORED_FIELDS = (
    *("name", "checksum", "position", "lacking", "people"),
    *("condition", "site_lockdown", "own_lockdown", "open_hours", "unattended", "method"),
)
_ALARM_CHECK_SECONDS = 0.5
_RETRY_STORE_SECONDS = 0.5  # After a failed write, so that many reports do not each wait for a locked roster.
# The times of all doors in a shard are stored together, once one door's stored time is this old.
_MAX_TIME_LAG_SECONDS = 1.5 * REPORT_INTERVAL_SECONDS


class _ReportSchema(BaseModel, strict=True):
    """The fields of a report that the station uses. `records` are the changes that the door returns."""

    nonce: str
    echo: str
    name: str
    checksum: int
    position: list[str | int]
    lacking: bool
    people: int
    records: dict[str, dict[str, Annotated[list[Any], Field(min_length=4, max_length=4)]]]
    missing_pages: list[int]
    needs_keys: bool
    condition: Document
    site_lockdown: Document
    own_lockdown: bool
    open_hours: str | None
    unattended: bool = False
    method: str
    uses: dict[str, str] = {}
    events: list[Any] = []
    alarms: list[Any] = []
    mark: list[str | int] = []


class Report(NamedTuple):
    """A decrypted report. `is_fresh` means that it echoes the station's latest nonce, so it is no replay."""

    door_key: str
    fields: Document
    is_fresh: bool


class ReportHandler:
    def __init__(self, site: Site, keys: NodeKeys) -> None:
        self._site, self._db, self._derive_pair_key = site, site.roster.db, cache(keys.derive_pair_key)
        self._nonces: dict[str, str] = defaultdict(generate_nonce)
        self._stored_shards = read_time_shards(self._db)
        self._latest_times = flatten_time_shards(self._stored_shards)
        self._store_due_at = self._alarm_check_due_at = 0.0
        self._unstored_disconnections: set[str] = set()  # Door keys.
        self._alarm_exchanges: dict[str, AlarmExchange] = {}  # By door key.

    def accept_report(self, door_key: str, payload: bytes) -> Report | None:
        """Return the report in `payload`, or None if it cannot be decrypted or is not well formed."""
        fields = unseal_document(self._derive_pair_key(door_key), "report", payload) or {}
        try:
            _ReportSchema.model_validate(fields)
        except ValidationError:
            return None
        if is_fresh := fields["echo"] == self._nonces[door_key]:
            del self._nonces[door_key]
        return Report(door_key, fields, is_fresh)

    def build_reply(self, report: Report, is_stored: bool, reply_fields: Document) -> bytes:
        """Return the encrypted reply, with `reply_fields`. Unless `is_stored`, the door reports again."""
        reply = reply_fields | {
            "echo": report.fields["nonce"],
            "nonce": self._nonces[report.door_key],
            "is_fresh": report.is_fresh,
            "stored": is_stored,
        }
        if exchange := self._alarm_exchanges.get(report.door_key):
            reply["alarms"] = exchange.export_alarms()
        with suppress(SiteDataError):  # A failure of the event store must not stop replication.
            reply["mark"] = get_forwarding_cursor(self._site, report.door_key)
        return seal_document(self._derive_pair_key(report.door_key), "reply", reply)

    def merge_alarms(self, report: Report) -> None:
        """Merge the alarms in `report`. They are stored in audit.db, so a locked roster delays none."""
        if door_name := get_follower_names(self._site.roster).get(report.door_key):
            self._alarm_exchanges[report.door_key] = exchange = AlarmExchange(self._site, door_name)
            exchange.merge_alarms(report.fields.get("alarms", []))

    def pop_outdated_doors(self) -> list[str]:
        """Return, once, the key of each door whose open alarms have changed here, or could not be merged."""
        if time.monotonic() < self._alarm_check_due_at:
            return []
        self._alarm_check_due_at = time.monotonic() + _ALARM_CHECK_SECONDS
        door_keys = []
        with suppress(SiteDataError):
            open_alarms = set(self._site.audit.alarms.list_open())
            door_keys = [
                door_key
                for door_key, exchange in self._alarm_exchanges.items()
                if exchange.has_merge_failed or exchange.exported_open - open_alarms
            ]
        for door_key in door_keys:
            del self._alarm_exchanges[door_key]  # The door's next report creates a new one.
        return door_keys

    def store_report(self, report: Report) -> bool:
        """Store what `report` changes. Return False if the roster cannot be written now."""
        door_key, fields, _ = report
        roster, now = self._site.roster, format_timestamp(self._site.clock.now())
        times = self._latest_times.get(door_key, {}) | {"heard": now}
        times.pop(DISCONNECTED_KEY, None)
        if fields.get("more_uses") is False and self._site.clock.is_trusted():
            times["uses_until"] = now
        with suppress(SiteDataError):
            if "events" in fields and len(fields.get("mark", ())) == 2:
                door_name = get_follower_names(roster).get(door_key) or fields["name"]
                store_forwarded_events(self._site, door_key, door_name, fields)
            if fields.get("more_events") is False:
                times["events_until"] = now
        stored_fields = {field: fields.get(field) for field in _STORED_FIELDS}
        has_changed = stored_fields != self._db.get_meta(REPORT_META_PREFIX + door_key)
        shard_key = select_shard_key(self._stored_shards, door_key)
        stored_shard = self._stored_shards.get(shard_key, {})
        latest_shard = {key: self._latest_times[key] for key in stored_shard} | {door_key: times}
        are_times_due = _are_times_due(stored_shard.get(door_key, {}), times)
        needs_write = has_changed or are_times_due or fields.get("uses")
        if needs_write and time.monotonic() < self._store_due_at:
            return False
        try:
            if needs_write:
                with self._db.busy_timeout(SHORT_TIMEOUT_SECONDS), self._db.write_transaction():
                    roster.record_uses(
                        {id: min(used_at, now) for id, used_at in fields.get("uses", {}).items()}
                    )
                    if has_changed:
                        self._store_fields(door_key, stored_fields)
                    if are_times_due:
                        self._db.set_meta(shard_key, latest_shard)
        except StorageError:
            self._store_due_at = time.monotonic() + _RETRY_STORE_SECONDS
            return False
        self._latest_times[door_key] = times
        if are_times_due:
            self._stored_shards[shard_key] = latest_shard
        return True

    def record_disconnections(self, door_keys: list[str]) -> None:
        """Mark `door_keys` as offline until their next reports. A later call retries a failed write."""
        for door_key in self._latest_times.keys() & door_keys:
            now = format_timestamp(self._site.clock.now())
            self._latest_times[door_key] = {DISCONNECTED_KEY: now} | self._latest_times[door_key]
            self._unstored_disconnections.add(door_key)
        while self._unstored_disconnections and time.monotonic() >= self._store_due_at:
            door_key = min(self._unstored_disconnections)
            shard_key = select_shard_key(self._stored_shards, door_key)
            shard = {key: self._latest_times[key] for key in self._stored_shards[shard_key]}
            try:
                with self._db.busy_timeout(SHORT_TIMEOUT_SECONDS), self._db.write_transaction():
                    self._db.set_meta(shard_key, shard)
            except StorageError:
                self._store_due_at = time.monotonic() + _RETRY_STORE_SECONDS
            else:
                self._stored_shards[shard_key] = shard
                self._unstored_disconnections -= shard.keys()

    def _store_fields(self, door_key: str, stored_fields: Document) -> None:
        self._db.set_meta(REPORT_META_PREFIX + door_key, stored_fields)
        state = record_store.load_state(self._db)
        if stored_fields["checksum"] == state.checksum:
            self._db.set_meta(CONFIRMED_VERSION_META_KEY, state.version)


def _are_times_due(stored_times: Document, times: Document) -> bool:
    """Return whether `stored_times` differ enough from the current `times` to mislead a reader."""
    if stored_times.keys() != times.keys():
        return True
    lag_seconds = (
        abs((datetime.fromisoformat(times[key]) - datetime.fromisoformat(stored_times[key])).total_seconds())
        for key in times
    )
    was_complete, is_complete = (item.get("events_until") == item["heard"] for item in (stored_times, times))
    return was_complete != is_complete or max(lag_seconds) > _MAX_TIME_LAG_SECONDS
