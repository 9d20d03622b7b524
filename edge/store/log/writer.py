"""Appending to the audit log. Appends are durable on return, and safe across concurrent processes."""

import json
import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from edge.clock import Clock, format_timestamp
from edge.domain.events import LOG_BROKEN, RESTORED, NewEvent, StoredEvent, build_segment_name
from edge.domain.hash_chain import (
    GENESIS_HASH,
    ChainPosition,
    Head,
    Signer,
    TamperingError,
    compute_event_hash,
)
from edge.store.database import Database, StorageError
from edge.store.disk import Disk
from edge.store.log.alarms import AlarmStore
from edge.store.log.columns import PLACEHOLDERS
from edge.store.log.reader import AuditReader


@dataclass(frozen=True)
class LogSigningContext:
    """The door name, clock and signing key with which events are written."""

    door: str
    clock: Clock
    signer: Signer


def _normalise_number(value: float | None) -> float | None:
    # Return the value as SQLite reads it back, or the hash would differ. SQLite stores NaN as NULL, and drops
    # the sign of zero.
    return round(float(value), 4) + 0.0 if value is not None and math.isfinite(value) else None


def _normalise_text(value: object) -> str | None:
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


class AuditLog(AuditReader):
    def __init__(self, db: Database, load_signing_context: Callable[[], LogSigningContext]) -> None:
        """Defer `load_signing_context` to the first write, so that reading needs no settings or keys."""
        super().__init__(db)
        self.alarms = AlarmStore(db)
        self._load_signing_context = load_signing_context
        self._last_signed_head: Head | None = None

    @cached_property
    def signing_context(self) -> LogSigningContext:
        return self._load_signing_context()

    def append(self, event_type: str, **fields: Any) -> int:
        """Commit `NewEvent(event_type, **fields)`, and return its sequence number.

        Raise `SiteDataError` on failure.
        """
        return self.append_all([NewEvent(event_type, **fields)])

    def append_all(self, entries: Sequence[NewEvent]) -> int:
        """Commit `entries` in one transaction, and return the last sequence number."""
        return self.append_under_lock(lambda: entries)

    def append_under_lock(self, build_entries: Callable[[], Sequence[NewEvent]]) -> int:
        """Commit the result of `build_entries`, which runs under the write lock, and return the last seq.

        If the disk is full, release the disk reserve. If SQLite reports corruption, rebuild the alarms'
        indexes. In both cases retry once, which calls `build_entries` again.
        """
        try:
            return self._commit_entries(build_entries)
        except StorageError as error:
            if error.is_corrupt:
                self.alarms.rebuild_indexes()
                return self._commit_entries(build_entries)
            disk = Disk(self.db.path.parent)
            if not (error.is_disk_full and disk.release_reserve()):
                raise
            return self._commit_entries(
                lambda: [NewEvent("fault", reason="disk_reserve_spent"), *build_entries()]
            )

    def probe_disk(self) -> None:
        """Commit a dummy value, so that a stalled disk delays this call and not the next event."""
        # Errors are ignored, because the next append reports them.
        with suppress(StorageError), self.db.busy_timeout(0):
            self.db.set_meta("disk_tried", secrets.token_hex(4))

    def _commit_entries(self, build_entries: Callable[[], Sequence[NewEvent]]) -> int:
        with self.db.write_transaction():
            return self.insert_entries(build_entries())

    def insert_entries(self, entries: Iterable[NewEvent]) -> int:
        """Insert `entries` within the caller's `db.write_transaction()`, and return the last seq."""
        base, tip, log_segment, fault_entries = self._read_chain_state()
        events = []
        for entry in (*fault_entries, *entries):
            if entry.type == RESTORED:
                timestamp = entry.time or format_timestamp(self.signing_context.clock.now())
                log_segment = build_segment_name(timestamp, secrets.token_hex(2))
            fields = self._build_fields(tip.seq + 1, log_segment, entry)
            tip = ChainPosition(tip.seq + 1, compute_event_hash(tip.hash, fields))
            events.append(StoredEvent._make((*fields, tip.hash)))
        self.db.execute_many(f"INSERT INTO events VALUES ({PLACEHOLDERS})", events)
        self.alarms.record_occurrences(events)
        self.sign_head(base, tip, log_segment)
        return tip.seq

    def sign_head(self, base: ChainPosition, tip: ChainPosition, log_segment: str) -> None:
        self._last_signed_head = self.signing_context.signer.sign(base, tip, log_segment)
        self.db.set_meta("head", self._last_signed_head)

    def initialise_chain(self, names: Mapping[str, str]) -> None:
        """Insert `names`, by person id, into a new log, and sign the head of its empty chain."""
        self.db.execute_many("INSERT INTO names VALUES (?, ?)", names.items())
        self.sign_head(ChainPosition(0, GENESIS_HASH), ChainPosition(0, GENESIS_HASH), secrets.token_hex(4))

    def _read_chain_state(self) -> tuple[ChainPosition, ChainPosition, str, list[NewEvent]]:
        """Return (base, tip, log segment, fault entries) for the next append.

        If the head is not validly signed, or rows follow it, the fault entries contain a `LOG_BROKEN` event.
        Signing a new head would otherwise conceal the tampering.
        """
        last_rows = self.db.fetch_all("SELECT seq, hash, stretch FROM events ORDER BY seq DESC LIMIT 1")
        seq, digest, log_segment = last_rows[0] if last_rows else (0, GENESIS_HASH, secrets.token_hex(4))
        try:
            head = self.get_head()
            if head != self._last_signed_head:
                head.require_signed_by(self.signing_context.signer.public_key)
        except TamperingError:
            first_rows = self.db.fetch_all(
                "SELECT seq, hash FROM events WHERE seq = (SELECT min(seq) FROM events)"
            )
            base = (
                ChainPosition(*first_rows[0])
                if first_rows and first_rows[0][0] > 1
                else ChainPosition(0, GENESIS_HASH)
            )
            fault_entry = NewEvent(LOG_BROKEN, reason="head_not_signed")
            return base, ChainPosition(seq, str(digest)), log_segment, [fault_entry]
        if seq > head.seq:
            fault_entry = NewEvent(LOG_BROKEN, reason="rows_past_head")
            return head.base, ChainPosition(seq, str(digest)), head.stretch, [fault_entry]
        return head.base, head.tip, head.stretch, []

    def _build_fields(self, seq: int, log_segment: str, entry: NewEvent) -> tuple[Any, ...]:
        clock = self.signing_context.clock
        time, is_clock_trusted = (
            (entry.time, entry.clock_trusted)
            if entry.time
            else (format_timestamp(clock.now()), clock.is_trusted())
        )
        return (
            seq,
            log_segment,
            time,
            int(is_clock_trusted),
            self.signing_context.door,
            *map(_normalise_text, (entry.type, entry.person, entry.reason, entry.spectrum)),
            _normalise_number(entry.score),
            _normalise_number(entry.ms),
            _normalise_text(entry.actor),
            json.dumps(entry.detail, default=str) if entry.detail else None,
        )

    def report_health(self, status: Mapping[str, object] | None) -> None:
        """Store the daemon's `status` for the audit server to read. None means that the daemon stopped."""
        self.db.set_meta(
            "health",
            status and {"time": format_timestamp(self.signing_context.clock.now()), "status": status},
        )
