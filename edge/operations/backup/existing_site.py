"""Reading the contents of a data directory before a restore. Any file may be missing or corrupt."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge.clock import Clock
from edge.domain.events import NewEvent
from edge.domain.hash_chain import Signer, TamperingError
from edge.domain.log_extract import LogExtract
from edge.domain.settings.model import Config
from edge.errors import CorruptDataError, SettingsError, SiteDataError
from edge.store.database import Database
from edge.store.keys import KeyFileError, KeyStore
from edge.store.log import schema as audit_schema
from edge.store.log.reader import AuditReader
from edge.store.roster import outbox
from edge.store.roster import schema as roster_schema
from edge.store.roster.migration import migrate_roster
from edge.store.roster.reader import RosterReader
from edge.store.roster.transaction import RosterTransaction
from edge.store.roster.vault import Vault
from edge.store.settings import load
from edge.store.site_paths import SitePaths


@dataclass
class ExistingSite:
    """The readable parts of the site that a restore replaces. A field that cannot be read has its default.

    `log_reader` and `log_extract` come from the audit log. `door_key_name` and `template_key_names` are names
    in the key store. `person_ids` are the people in either the log or the roster.
    """

    config: Config | None = None
    log_reader: AuditReader | None = None
    log_extract: LogExtract | None = None
    door_key: str | None = None  # The public key.
    door_key_name: str | None = None
    roster: RosterReader | None = None
    template_key_names: list[str] = field(default_factory=list)
    revision: int = 0
    person_ids: set[str] = field(default_factory=set)
    queued_entries: list[NewEvent] = field(default_factory=list)  # In the outbox, and not yet in the log.

    def prepare_roster(self, clock: Clock, backup_position: tuple[str, int], backup_revision: int) -> None:
        """Convert `roster` if it has an earlier format, and read its outbox. Drop it if it is unreadable.

        Without a log, a roster of release 0.1.0 is ordered by its revision, just before or after the backup.
        """
        if not self.roster:
            return
        segment, seq = backup_position
        position = segment, seq + (1 if self.revision > backup_revision else -1)
        try:
            migrate_roster(
                change := RosterTransaction(self.roster, clock, "upkeep"), self.log_reader, position
            )
            change.records.save()
            if self.log_reader:
                outbox.delete_logged_batches(self.roster.db, self.log_reader)
            self.queued_entries = outbox.read_queued_entries(self.roster.db)
        except SiteDataError:
            self.roster = None


@contextmanager
def open_existing_site(paths: SitePaths) -> Iterator[ExistingSite]:
    """Yield the readable parts of the site at `paths`. Raise `CorruptDataError` for an unreadable log."""
    existing_site = ExistingSite()
    with suppress(SettingsError, FileNotFoundError):
        existing_site.config = load(paths.config)
    keys = KeyStore(paths.root / (existing_site.config.storage.keys if existing_site.config else "keys"))
    with ExitStack() as exit_stack:
        if _is_nonempty_file(paths.audit):
            try:
                log = AuditReader(
                    exit_stack.enter_context(closing(Database(paths.audit, audit_schema.SCHEMA)))
                )
                _read_log(log, existing_site)
            except SiteDataError as error:
                raise CorruptDataError(
                    error.problem, f"to use the backup's log instead, move {paths.audit} out of the site"
                ) from None
        elif existing_site.config:
            with suppress(KeyFileError):
                _read_door_key(keys, existing_site)
        if _is_nonempty_file(paths.roster):
            with suppress(SiteDataError):
                db = exit_stack.enter_context(closing(Database(paths.roster, roster_schema.SCHEMA)))
                _read_roster(RosterReader(db, Vault(db, lambda: keys)), existing_site)
                exit_stack.enter_context(db.rollback_savepoint())  # Undoes `prepare_roster`.
        yield existing_site


def _is_nonempty_file(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _read_log(log: AuditReader, existing_site: ExistingSite) -> None:
    log.db.check_integrity()
    head = log.get_head()
    if not head.is_signed_by(head.key):
        raise TamperingError("the head of the log is not signed")
    existing_site.door_key, existing_site.door_key_name = head.key, log.db.get_meta("door_key")
    existing_site.log_reader = log
    existing_site.log_extract = replace(
        log.extract_changes(), names=log.get_names(), last_used=log.get_last_grant_times()
    )
    existing_site.person_ids = set(existing_site.log_extract.names)


def _read_door_key(keys: KeyStore, existing_site: ExistingSite) -> None:
    if name := keys.find_door_key_name():
        existing_site.door_key, existing_site.door_key_name = Signer(keys.read(name)).public_key, name


def _read_roster(roster: RosterReader, existing_site: ExistingSite) -> None:
    db = roster.db
    if not db.has_valid_rows(check_indexes=True):
        with db.repair_transaction() as corrupt_rows:
            if not all(row.is_repaired for row in corrupt_rows):
                raise CorruptDataError(f"{db.path} has corrupt rows that cannot be repaired")
    existing_site.template_key_names = [db.get_meta("template_key"), *(db.get_meta("retired_keys") or [])]
    existing_site.revision, existing_site.roster = roster.get_revision(), roster
    existing_site.person_ids |= set(roster.list_person_ids())
