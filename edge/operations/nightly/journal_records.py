"""Building the journal records for the change events that follow a checkpoint.

An event moves from the pending file to the roster's outbox, and then to the log. It may be journaled from
each of them, because merging a change is idempotent.
"""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date, timedelta
from hashlib import sha256
from itertools import islice
from typing import Any

from edge.domain.events import CHANGE_TYPES, NewEvent, StoredEvent
from edge.domain.hash_chain import is_hash_valid
from edge.errors import CorruptDataError, SiteDataError
from edge.operations.backup.journal import JournalRecord
from edge.site import Site
from edge.store.database import Database
from edge.store.log.reader import AuditReader, EventFilter
from edge.store.roster import outbox
from edge.store.roster import schema as roster_schema

MAX_RECORD_ENTRIES = 200


def iter_new_records(
    site: Site, log: AuditReader | None, checkpoint: dict[str, Any], first_day: date
) -> Iterator[JournalRecord]:
    """Yield the records that follow `checkpoint`, or none if nothing has changed.

    `checkpoint["log"]` is [seq, hash] of the last journaled log event. If it is absent or `log` does not
    contain that event, start at the events of `first_day`. `checkpoint["outbox"]` and `checkpoint["pending"]`
    are [entry count, digest] of the journaled prefix of each queue.

    If `log` is None or unreadable, yield the records of the queues, then raise `SiteDataError`.
    """
    # Read the sources in the order in which an event moves, so that a concurrent flush cannot hide an event.
    pending_entries = [entry for entries in site.pending_changes.read_changes().values() for entry in entries]
    queues = {"outbox": _read_outbox(site), "pending": pending_entries}
    log_error: SiteDataError | None = (
        None if log else CorruptDataError(f"{site.paths.audit} cannot be read", "restore a backup")
    )
    try:
        for entries, log_cursor in _iter_log_batches(log, checkpoint.get("log"), first_day) if log else ():
            yield JournalRecord(entries, checkpoint := checkpoint | {"log": log_cursor})
    except SiteDataError as error:
        log_error = error
    for queue_name, queued_entries in queues.items():
        entries = [entry for entry in queued_entries if entry.type in CHANGE_TYPES]
        journaled_count, digest = checkpoint.get(queue_name, (0, None))
        first_index = journaled_count if _compute_digest(entries[:journaled_count]) == digest else 0
        for start in range(first_index, len(entries), MAX_RECORD_ENTRIES):
            if start + MAX_RECORD_ENTRIES >= len(entries):
                checkpoint = checkpoint | {queue_name: [len(entries), _compute_digest(entries)]}
            yield JournalRecord(entries[start : start + MAX_RECORD_ENTRIES], checkpoint)
    if log_error:
        raise log_error


def _read_outbox(site: Site) -> list[NewEvent]:
    """Return the entries of the outbox, or [] if the roster is unreadable, which is a separate fault."""
    # Not `site.roster`: opening that scans every row.
    with (
        suppress(SiteDataError),
        closing(Database(site.paths.roster, roster_schema.SCHEMA, read_only=True)) as db,
    ):
        return outbox.read_queued_entries(db)
    return []


def _iter_log_batches(
    log: AuditReader, cursor: list[Any] | None, first_day: date
) -> Iterator[tuple[list[NewEvent], list[Any]]]:
    """Yield (entries, new cursor) for each batch of change events after `cursor`, except corrupt events."""
    tip = log.get_head().tip
    is_cursor_valid = bool(cursor and log.contains_or_pruned(*cursor))
    if cursor and is_cursor_valid:
        after_seq = cursor[0]
    else:  # `first_day` is a local date, and the log has UTC dates.
        after_seq = log.find_last_seq_before(str(first_day - timedelta(days=1)))
    change_filter = EventFilter(types=tuple(CHANGE_TYPES))
    events = (event for event in log.iter_events(change_filter, after_seq) if event.seq <= tip.seq)
    batch = list(islice(events, MAX_RECORD_ENTRIES))
    while next_batch := list(islice(events, MAX_RECORD_ENTRIES)):
        yield _build_valid_entries(log, batch), [batch[-1].seq, batch[-1].hash]
        batch = next_batch
    if batch or not is_cursor_valid:
        yield _build_valid_entries(log, batch), list(tip)


def _build_valid_entries(log: AuditReader, events: list[StoredEvent]) -> list[NewEvent]:
    return [event.to_entry() for event in events if is_hash_valid(_get_previous_hash(log, event), event)]


def _get_previous_hash(log: AuditReader, event: StoredEvent) -> str:
    rows = log.fetch_page(event.seq - 2, through_seq=event.seq - 1)
    return StoredEvent._make(rows[0]).hash if rows else log.get_head().base_hash


def _compute_digest(entries: list[NewEvent]) -> str:
    return sha256(json.dumps(list(map(vars, entries)), default=str).encode()).hexdigest()
