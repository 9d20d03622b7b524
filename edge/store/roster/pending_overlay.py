"""Roster reads that overlay the unapplied changes: those that are pending, or only in the log."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from edge.clock import Clock
from edge.domain.change_events import iter_entry_changes
from edge.domain.changes import Change, Record, is_follower_revocation
from edge.domain.events import NewEvent
from edge.domain.fields import RULE_SUBJECTS
from edge.errors import SiteDataError
from edge.store.database import Database
from edge.store.log.writer import AuditLog
from edge.store.pending import PendingChangeFile
from edge.store.roster import record_store
from edge.store.roster.log_recovery import LogBacklog, read_backlog
from edge.store.roster.pending_changes import LAST_APPLIED_META_KEY, apply_pending_changes
from edge.store.roster.reader import RULES_ONLY, RosterReader
from edge.store.roster.sources import ChangeSource, merge_sources
from edge.store.roster.transaction import RosterTransaction
from edge.store.roster.vault import Vault

_UNSHADOWED_TABLES = ("templates", "outbox", "spares", "stamps")


class EffectiveRosterReader(RosterReader):
    def __init__(
        self,
        db: Database,
        vault: Vault,
        get_log: Callable[[], AuditLog],
        pending_file: PendingChangeFile,
        get_clock: Callable[[], Clock],
    ) -> None:
        super().__init__(db, vault)
        self._get_log, self._pending_file, self._get_clock = get_log, pending_file, get_clock
        self._is_in_sync = False  # Cached once true: a roster can fall behind its log only while closed.
        self._has_effective_rules = False  # True inside `effective_snapshot`.

    @contextmanager
    def effective_snapshot(self, person_id: str | None = None) -> Iterator[None]:
        """Open a snapshot that includes the unapplied changes, without writing or waiting for a lock.

        If `person_id` is given, the block may read only that person and the rules, and the cost does not
        depend on the size of the roster. With `RULES_ONLY` the block may read only the rules.
        """
        if self._has_effective_rules and person_id == RULES_ONLY:
            yield
        else:
            with self._open_overlay(None if person_id is None else [person_id]):
                yield

    def effective_snapshot_of(self, person_ids: list[str]) -> AbstractContextManager[None]:
        """Return an `effective_snapshot` in which the block may read only `person_ids` and the rules."""
        return self._open_overlay(person_ids)

    @contextmanager
    def _open_overlay(self, person_ids: list[str] | None, is_writable: bool = False) -> Iterator[None]:
        """Open an effective snapshot of the rules and `person_ids` (None means everybody).

        With `is_writable`, the block may write to the snapshot, and its writes are then discarded.
        """
        had_effective_rules = self._has_effective_rules
        while not self.db.has_shadow_tables:
            pending_file_contents = self._pending_file.read()
            with self.open_snapshot():
                last_applied_id = self.db.get_meta(LAST_APPLIED_META_KEY)  # The snapshot begins here.
                if not self._pending_file.starts_with(pending_file_contents):
                    continue  # The file was cleared, so `last_applied_id` may refer to a later change.
                changes = pending_file_contents.decode(last_applied_id, person_ids)
                backlog = self._read_log_backlog(person_ids)
                needs_copy = is_writable or changes or backlog
                with self._overlay_changes(changes, backlog, person_ids) if needs_copy else nullcontext():
                    self._has_effective_rules = True
                    try:
                        yield
                    finally:
                        self._has_effective_rules = had_effective_rules
                return
        yield

    def get_pending_ids(self) -> list[str]:
        """Return the pending change ids. `effective_snapshot` changes only if they or the revision do."""
        return self._pending_file.read().list_ids()

    def get_change_marker(self) -> object:
        """Return a value that differs from every earlier one once `effective_snapshot` has changed."""
        return self.get_pending_ids(), self.get_revision()

    def read_pending_changes(self, person_ids: list[str] | None = None) -> dict[str, list[NewEvent]]:
        """Return the unapplied pending changes by id, limited to the rules and `person_ids` if given."""
        return self._pending_file.read().decode(self.db.get_meta(LAST_APPLIED_META_KEY), person_ids)

    def list_pending_field_changes(self) -> list[tuple[str, Change]]:
        """Return (subject, change) for each change in the pending file that the roster may lack."""
        changes = self.read_pending_changes().values()
        return list(iter_entry_changes(entry for entries in changes for entry in entries))

    def list_follower_revocations(self) -> list[tuple[str, Change]]:
        """Return (person id, change) for each follower's revocation that the station has not confirmed."""
        pending_revocations = [
            item for item in self.list_pending_field_changes() if is_follower_revocation(item[1])
        ]
        return [*record_store.iter_follower_revocations(self.db), *pending_revocations]

    def get_checksum(self) -> int:
        """Return the checksum of the shared records, including the pending changes."""
        with self._open_overlay(sorted({subject for subject, _ in self.list_pending_field_changes()})):
            return record_store.load_state(self.db).checksum

    def _find_log_backlog(self) -> LogBacklog | None:
        # An unreadable log is safe to ignore: the door denies access, and flushing the outbox reports it.
        with suppress(SiteDataError):
            backlog = read_backlog(self, self._get_log())
            self._is_in_sync |= backlog is None
            return backlog
        return None

    def _read_log_backlog(self, person_ids: list[str] | None) -> Mapping[str, Record]:
        if self._is_in_sync or not (backlog := self._find_log_backlog()):
            return {}
        subjects = {*(backlog.records if person_ids is None else person_ids), *RULE_SUBJECTS}
        return {subject: record for subject, record in backlog.records.items() if subject in subjects}

    @contextmanager
    def _overlay_changes(
        self,
        changes: Mapping[str, list[NewEvent]],
        backlog: Mapping[str, Record],
        person_ids: list[str] | None,
    ) -> Iterator[None]:
        """Merge `backlog` and `changes` into in-memory copies of the rules and `person_ids` (None: all)."""
        with self.db.shadow_tables(
            _UNSHADOWED_TABLES, None if person_ids is None else [*person_ids, *RULE_SUBJECTS]
        ):
            change = RosterTransaction(self, self._get_clock(), "")
            merge_sources(change, [ChangeSource.from_records(backlog)])
            apply_pending_changes(change, changes)
            change.records.save()
            yield
