"""Roster transactions. Every change is logged, and a revocation can be made without waiting for a lock."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from edge.domain.events import ERASED
from edge.domain.fields import RULE_SUBJECTS
from edge.errors import SiteDataError
from edge.store.database import StorageError
from edge.store.disk import Disk
from edge.store.roster import last_used, outbox, record_store
from edge.store.roster.log_recovery import read_backlog, recover_from_log
from edge.store.roster.pending_changes import LAST_APPLIED_META_KEY, apply_pending_changes
from edge.store.roster.pending_overlay import EffectiveRosterReader
from edge.store.roster.repair import record_corrupt_hands, record_row_repairs
from edge.store.roster.secure_erase import erase_deleted_data
from edge.store.roster.transaction import RosterTransaction

SHORT_TIMEOUT_SECONDS = 0.05  # The busy timeout for operations that have a fallback or are retried later.
ERASE_TIMEOUT_SECONDS = 2.0
_MAX_PROMPTLY_APPLIED_BYTES = 25_000  # About 500 suspensions.
_SLOW_SCAN_SECONDS = 0.02
_MAX_PEOPLE_SCANNED_ON_OPEN = 2000
_next_scan_times: dict[Path, float] = {}


class PostCommitError(SiteDataError):
    """The change is committed and in effect, but logging it or securely erasing its data failed."""

    def __init__(self, cause: SiteDataError) -> None:
        super().__init__(f"the change is made, and the door or the next command will finish it: {cause}")
        self.cause = cause


class Roster(EffectiveRosterReader):
    _preconditions: tuple[Callable[[], object], ...] = ()
    # Whether this instance neither runs a secure erase nor waits for one to release the log. On a large
    # roster it takes many seconds.
    defers_secure_erase = False

    @contextmanager
    def precondition(self, condition: Callable[[], object]) -> Iterator[None]:
        """Call `condition` now, and again at the start of each `change` transaction in the block.

        `condition` raises an exception to reject the change.
        """
        condition()
        self._preconditions += (condition,)
        try:
            yield
        finally:
            self._preconditions = self._preconditions[:-1]

    def prepare(self) -> None:
        """Convert a roster of an earlier format, and repair the corrupt rows of a small roster.

        A large roster is scanned by the daemon and by backups, so that opening it takes constant time.
        """
        if (self.db.fetch_value("SELECT max(rowid) FROM people") or 0) <= _MAX_PEOPLE_SCANNED_ON_OPEN:
            self.try_repair_rows()
        if not record_store.has_records(self.db):
            from edge.store.roster.migration import migrate_roster

            self.repair_rows()
            try:
                log = self._get_log()
            except SiteDataError:
                log = None
            with self.db.write_transaction():
                migrate_roster(change := RosterTransaction(self, self._get_clock(), "upkeep"), log)
                outbox.commit_change(change)

    @contextmanager
    def change(
        self,
        actor: str,
        *,
        person_ids: list[str] | None = None,
        is_replication: bool = False,
        nonblocking: bool = False,
        short_timeout: bool = False,
    ) -> Iterator[RosterTransaction]:
        """Yield an atomic roster transaction that holds the write lock, and log its events as `actor`.

        If `person_ids` is given, the block may use only those people and the rules, and the cost does not
        depend on the size of the roster. See `RosterTransaction` for `is_replication`.

        With `nonblocking`, the change is written to the pending file if the roster is locked or the disk is
        full. That requires it to add no name or credential. With `short_timeout`, a locked roster raises
        `StorageError` after `SHORT_TIMEOUT_SECONDS`. A failure after the commit raises `PostCommitError`.
        """
        # Repair corrupt rows first: an UPDATE would copy the corrupt values to the mirror with a valid CRC.
        self.try_repair_rows(None if person_ids is None else [*person_ids, *RULE_SUBJECTS])
        begin_change = partial(RosterTransaction, self, self._get_clock(), actor, is_replication)
        if nonblocking:
            transaction = self._nonblocking_transaction(begin_change, person_ids)
        else:
            transaction = self._blocking_transaction(begin_change, short_timeout)
        with transaction as change:
            for condition in self._preconditions:
                condition()
            yield change
        try:
            if nonblocking or self.defers_secure_erase:
                self.try_flush_changes()
            else:
                self.flush_changes()
            if not is_replication and any(entry.type in (ERASED, "key_rotated") for entry in change.entries):
                self._wait_for_secure_erase()
        except SiteDataError as error:
            raise PostCommitError(error) from error

    @contextmanager
    def _blocking_transaction(
        self, begin_change: Callable[[], RosterTransaction], short_timeout: bool
    ) -> Iterator[RosterTransaction]:
        if short_timeout:
            self.try_flush_changes()
        else:
            self.flush_changes()
        with (
            self.db.busy_timeout(SHORT_TIMEOUT_SECONDS) if short_timeout else nullcontext(),
            self.db.enlarge_cache(),
            self.db.write_transaction(),
        ):
            self._recover_roster()
            yield (change := begin_change())
            outbox.commit_change(change)

    @contextmanager
    def _nonblocking_transaction(
        self, begin_change: Callable[[], RosterTransaction], person_ids: list[str] | None
    ) -> Iterator[RosterTransaction]:
        """Yield a transaction on the roster or, if that fails, on shadow tables for the pending file."""
        with ExitStack() as transaction_stack:
            if not self.has_bulk_pending_changes():  # Applying those first would delay this change.
                with suppress(StorageError), ExitStack() as attempt_stack:
                    for context in (
                        self.db.busy_timeout(SHORT_TIMEOUT_SECONDS),
                        self.db.enlarge_cache(),
                        self.db.disable_cache_spill(),
                        self.db.write_transaction(),
                    ):
                        attempt_stack.enter_context(context)
                    self._recover_roster()
                    transaction_stack.enter_context(attempt_stack.pop_all())
            if not self.db.in_transaction:
                transaction_stack.enter_context(self._open_overlay(person_ids, is_writable=True))
            yield (change := begin_change())
            failure = SiteDataError(f"{self.db.path} cannot be written now: try again")
            if not self.db.has_shadow_tables:
                outbox.commit_change(change)
                try:
                    return transaction_stack.close()
                except StorageError as error:
                    failure = error
        if change.has_private_data:
            raise failure
        if change.entries:
            self._pending_file.add_change(change.entries)

    def _recover_roster(self) -> None:
        """Merge the changes that are only in the log or in the pending file. Hold the write lock."""
        change = RosterTransaction(self, self._get_clock(), "upkeep")
        if backlog := self._find_log_backlog():
            recover_from_log(change, self._get_log(), backlog)
        apply_pending_changes(change, self.read_pending_changes())
        outbox.commit_change(change)

    def record_use(self, person_id: str) -> None:
        last_used.record_use(self.db, self._get_clock(), person_id)

    def record_uses(self, last_used_times: Mapping[str, str]) -> None:
        last_used.record_uses(self.db, last_used_times)

    def repair_rows(self, owner_ids: list[str] | None = None, check_indexes: bool = False) -> bool:
        """Repair all tables if a checked row is corrupt. Return True if no repair was needed.

        `owner_ids` and `check_indexes` select what is checked, as in `Database.has_valid_rows`.
        """
        if not (is_valid := self.db.has_valid_rows(owner_ids, check_indexes, check_meta=bool(owner_ids))):
            with self.db.repair_transaction() as corrupt_rows:
                change = RosterTransaction(self, self._get_clock(), "upkeep")
                record_row_repairs(change, corrupt_rows)
                outbox.commit_change(change)
            if record_store.has_records(self.db):
                self.try_flush_changes()
        return is_valid

    def try_repair_rows(self, owner_ids: list[str] | None = None) -> None:
        """Call `repair_rows` for `owner_ids` with a short timeout, and suppress `SiteDataError`.

        After a slow scan of all rows that finds no corruption, further such scans are skipped for ten times
        its CPU time.
        """
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        if owner_ids is not None or start_time >= _next_scan_times.get(self.db.path, 0):
            with suppress(SiteDataError), self.db.busy_timeout(SHORT_TIMEOUT_SECONDS):
                is_valid_scan = self.repair_rows(owner_ids) and owner_ids is None
                if (
                    is_valid_scan
                    and (cpu_seconds := time.thread_time() - start_cpu_time) > _SLOW_SCAN_SECONDS
                ):
                    _next_scan_times[self.db.path] = start_time + 10 * cpu_seconds

    def record_corrupt_hands(self, hand_ids: list[str]) -> None:
        with self.change("upkeep", is_replication=True) as change:
            record_corrupt_hands(change, hand_ids)

    def has_bulk_pending_changes(self) -> bool:
        return len(self._pending_file.read().content) > _MAX_PROMPTLY_APPLIED_BYTES

    def try_flush_changes(self, include_bulk: bool = False) -> None:
        """Call `flush_changes` with a short timeout, and suppress `SiteDataError`. Reads remain correct.

        A large pending file takes seconds to apply, so it is left alone unless `include_bulk` is true and
        the disk has space for it.
        """
        if self.has_bulk_pending_changes() and not (
            include_bulk and Disk(self.db.path.parent).has_space_for_bulk_change()
        ):
            return
        with (
            suppress(SiteDataError),
            self.db.busy_timeout(SHORT_TIMEOUT_SECONDS),
            self._get_log().db.busy_timeout(SHORT_TIMEOUT_SECONDS),
        ):
            self.flush_changes()

    def flush_changes(self) -> None:
        """Apply the pending changes, flush the outbox to the log, then securely erase deleted data."""
        try:
            self._flush_once()
        except StorageError as error:
            if not (error.is_disk_full and Disk(self.db.path.parent).release_reserve()):
                raise
            self._get_log().append("fault", reason="disk_reserve_spent")
            self._flush_once()

    def _flush_once(self) -> None:
        erase_revision, pending_ids = self.db.get_meta("unwiped"), self.get_pending_ids()
        if (
            pending_ids
            or outbox.list_batch_ids(self.db)
            or (not self._is_in_sync and self._find_log_backlog())
        ):
            log = self._get_log()
            # The first transaction makes the changes durable in the roster before they are logged.
            with self.db.write_transaction():
                self._recover_roster()
            with self.db.write_transaction():
                if backlog := read_backlog(self, log):  # Another process crashed while flushing the outbox.
                    recover_from_log(
                        change := RosterTransaction(self, self._get_clock(), "upkeep"), log, backlog
                    )
                    outbox.commit_change(change)
                outbox.flush_outbox(self, log)
                erase_revision = self.db.get_meta("unwiped")
                last_applied_id = self.db.get_meta(LAST_APPLIED_META_KEY)
            self._is_in_sync = True
            if pending_ids:
                self._pending_file.clear(last_applied_id)
        if erase_revision and not self.defers_secure_erase:
            erase_deleted_data(self, self._get_log(), erase_revision)

    def _wait_for_secure_erase(self) -> None:
        deadline = time.monotonic() + ERASE_TIMEOUT_SECONDS
        while self.db.get_meta("unwiped") or self.read_pending_changes():
            if time.monotonic() > deadline:
                raise SiteDataError(
                    "the deleted data is not yet wiped from the files, because another program is using "
                    "them or the disk is full"
                )
            time.sleep(0.05)
            self.try_flush_changes(include_bulk=True)
