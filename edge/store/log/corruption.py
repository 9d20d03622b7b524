"""Verification of the hash chain across events that no longer match their hashes.

The door leaves a corrupt row unchanged, and logs a corruption record (`event_damaged`) with the chain's
hashes before and after that row. Verifiers then use a placeholder event instead of the row. The record is
part of the signed chain, so a later edit of the events before the corrupt row is still detected.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

from edge.domain.events import CHANGE_TYPES, EVENT_CORRUPT, RESTORED, UNREADABLE, NewEvent, StoredEvent
from edge.domain.hash_chain import ChainPosition, TamperingError, compute_event_hash, verify_chain
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.store.log.reader import PAGE_SIZE, AuditReader
from edge.store.log.writer import AuditLog

MAX_CORRUPT_EVENTS = 100  # Per scan. Isolated bit flips do not explain more than this.


class CorruptionRecord(NamedTuple):
    """The detail of an `event_damaged` event. The log stores the field names, so they must not change.

    `seq`, `stretch` and `time` are the corrupt event's sequence number, log segment and approximate time.
    """

    seq: int
    previous: str  # The hash of the event that precedes the corrupt event.
    hash: str  # The hash that the next event chains from.
    stretch: str
    time: str
    type: str | None  # The corrupt event's type if it is in CHANGE_TYPES, otherwise None.

    def require_previous_hash(self, *hashes: str) -> None:
        if self.previous not in hashes:
            raise TamperingError(f"an event before {self.seq} was edited, inserted or moved")


def parse_corruption_records(events: Iterable[StoredEvent]) -> dict[int, CorruptionRecord]:
    """Return the corruption records in `events`, keyed by the corrupt event's sequence number.

    A record is valid only if it was logged after the corrupt event, because the signed head authenticates
    only the events after a corrupt event.
    """
    records = {}
    for event in events:
        with suppress(TypeError):
            if (record := CorruptionRecord(**event.details)).seq < event.seq:
                records[record.seq] = record
    return records


class EventPlaceholders(dict[int, StoredEvent]):
    """A placeholder event for each event that has a corruption record, keyed by sequence number."""

    def __init__(self, log: AuditReader) -> None:
        events = [event for event, is_valid in log.fetch_with_validity([EVENT_CORRUPT]) if is_valid]
        self.corruption_records = parse_corruption_records(events)
        for seq, record in self.corruption_records.items():
            fields = {"seq": seq, "stretch": record.stretch, "time": record.time, "hash": record.hash}
            fields |= {"clock_trusted": 0, "door": events[-1].door, "type": UNREADABLE, "reason": record.type}
            self[seq] = StoredEvent._make(map(fields.get, StoredEvent._fields))

    def replace_corrupt_rows(self, rows: list[Any]) -> list[Any]:
        return [self.get(row[0], row) for row in rows] if self else rows

    def verify_chain(self, start: ChainPosition, rows: list[Any], break_seqs: list[int]) -> ChainPosition:
        """Run `hash_chain.verify_chain` on `rows` from the position `start`, and return the last position.

        Each row that has a corruption record is first replaced by its placeholder. The sequence number of
        each LOG_BROKEN event is appended to `break_seqs`.
        """
        rows = self.replace_corrupt_rows(rows)
        end = verify_chain(start, rows, break_seqs, self)
        for seq, record in self.corruption_records.items():
            if start.seq < seq <= end.seq:
                record.require_previous_hash((start, *rows)[seq - start.seq - 1][-1])
        return end


def record_corrupt_events(log: AuditLog, progress: ProgressCallback = ignore_progress) -> bool:
    """Append a corruption record to `log` for each newly corrupt event, and return whether any was logged.

    Nothing is logged unless all other events are present and chain to the signed head. `progress` wraps the
    iteration over the pages.
    """
    head, first_seq, last_seq = log.get_head_and_seq_range()
    head.require_signed_by(log.signing_context.signer.public_key)
    head.require_seq_range(first_seq, last_seq)
    pages = progress(
        log.iter_pages(head.base_seq, head.seq), "Searching", (head.seq - head.base_seq) // PAGE_SIZE + 1
    )
    placeholders = EventPlaceholders(log)
    rows = chain.from_iterable(map(placeholders.replace_corrupt_rows, pages))
    corruption_entries: list[NewEvent] = []
    (seq, previous_hash), previous_event = head.base, None
    for row, next_event in pairwise(chain(map(StoredEvent._make, rows), [None])):
        if not row or row.seq != (seq := seq + 1) or len(corruption_entries) > MAX_CORRUPT_EVENTS:
            return False
        digest = row.hash if isinstance(row.hash, str) else ""
        if row.seq in placeholders:
            if previous_hash != placeholders.corruption_records[row.seq].previous:
                return False
        elif (computed_hash := compute_event_hash(previous_hash, row[:-1])) != digest:
            # Either the stored hash or another field is corrupt. If the chain continues from the computed
            # hash, the stored hash is the corrupt field.
            if next_event:
                is_stored_hash_corrupt = _is_previous_hash(computed_hash, next_event, placeholders)
            else:
                is_stored_hash_corrupt = computed_hash == head.hash
            if is_stored_hash_corrupt:
                digest = computed_hash
            adjacent_events = [event for event in (previous_event, next_event) if event] or [row]
            corruption_entries.append(_build_corruption_entry(row, previous_hash, digest, adjacent_events))
        previous_hash, previous_event = digest, row
    if not corruption_entries or (seq, previous_hash) != head.tip:
        return False
    log.append_under_lock(
        lambda: [entry for entry in corruption_entries if entry.detail["seq"] not in EventPlaceholders(log)]
    )
    return True


def _is_previous_hash(digest: str, event: StoredEvent, placeholders: EventPlaceholders) -> bool:
    if record := placeholders.corruption_records.get(event.seq):
        return record.previous == digest
    return compute_event_hash(digest, event[:-1]) == event.hash


def _build_corruption_entry(
    row: StoredEvent, previous_hash: str, digest: str, adjacent_events: Sequence[StoredEvent]
) -> NewEvent:
    """Build the corruption record for `row`, whose time and segment are taken from `adjacent_events`.

    `previous_hash` and `digest` are the chain's hashes before and after `row`. The fields of `row` itself
    cannot be trusted, because any of those fields may be corrupt.
    """
    log_segments = [event.stretch for event in adjacent_events]
    log_segment = (
        row.stretch if row.stretch in log_segments else log_segments[-1 if row.type == RESTORED else 0]
    )
    event_type = row.type if row.type in CHANGE_TYPES else None
    record = CorruptionRecord(
        row.seq, previous_hash, digest, str(log_segment), str(adjacent_events[0].time), event_type
    )
    return NewEvent(EVENT_CORRUPT, actor="upkeep", detail=record._asdict())
