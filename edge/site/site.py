"""Access to one site's data directory: its settings, roster, audit log and keys."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from zoneinfo import ZoneInfo

from edge.clock import Clock
from edge.domain.events import NewEvent
from edge.domain.hash_chain import Signer, TamperingError
from edge.errors import CorruptDataError, InputError, SettingsError, SiteDataError
from edge.site.clone_detection import record_host
from edge.site.revocation_tracking import RevocationTrackingRoster
from edge.store import files
from edge.store.atomic_replace import SiteLock
from edge.store.database import Database, Schema, StorageError
from edge.store.disk import Disk
from edge.store.forwarded_events import SCHEMA as FORWARDED_EVENTS_SCHEMA
from edge.store.forwarded_events import ForwardedEventStore
from edge.store.keys import DOOR_KEY_KIND, CorruptKeyError, KeyFileError, KeyStore
from edge.store.log import schema as audit_schema
from edge.store.log.writer import AuditLog, LogSigningContext
from edge.store.pending import PendingChangeFile
from edge.store.roster import schema as roster_schema
from edge.store.roster.roster import Roster
from edge.store.roster.vault import Vault
from edge.store.site_paths import SitePaths

if TYPE_CHECKING:
    from edge.domain.settings.door import DoorSettings
    from edge.domain.settings.integrity import SettingsSnapshot
    from edge.domain.settings.model import Config

_REPAIR_LOCK = threading.Lock()  # The daemon's threads start together; only one needs to scan for corruption.


class Site:
    """An open data directory, which holds the shared site lock until it is closed. Not thread-safe.

    Each component is opened on first use, so that commands start quickly.

    If config.toml is invalid or unreadable, reading `settings` raises. With `on_settings_fallback`, the site
    instead uses the last active settings and passes a warning to that callback, so that access can still be
    revoked. Never open the box with those settings: they may predate the current wiring.
    """

    def __init__(
        self,
        path: Path,
        clock: Clock | None = None,
        *,
        on_settings_fallback: Callable[[str], None] | None = None,
    ) -> None:
        self.path = path
        self.paths = SitePaths(path)
        self.disk = Disk(path)
        self.pending_changes = PendingChangeFile(self.paths.pending)
        self._clock, self._on_settings_fallback = clock, on_settings_fallback
        with ExitStack() as exit_stack:
            exit_stack.enter_context(closing(SiteLock(self.paths))).acquire_shared()
            self.paths.require_site()
            self._exit_stack = exit_stack.pop_all()

    def close(self) -> None:
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def create(
        cls,
        path: Path,
        *,
        simulated: bool = False,
        settings: Mapping[str, object] | None = None,
        actor: str | None = None,
    ) -> Self:
        """Create and open a site at `path`, with a simulated box if `simulated` is true.

        `settings` has dotted keys: {"door.unlock_seconds": 1}.
        """
        from edge.site.create import create_site

        create_site(SitePaths(path), simulated, settings or {}, actor)
        site = cls(path)
        site.pending_changes.preallocate_file()
        site.log_settings()
        record_host(site.paths, site.audit.db, site.config.door.name)
        return site

    @cached_property
    def settings(self) -> tuple["Config", "SettingsSnapshot"]:
        from edge.domain.settings.parser import parse_settings
        from edge.store.settings import load_with_snapshot, read_last_active_snapshot

        try:
            return load_with_snapshot(self.paths.config)
        except (SettingsError, OSError) as error:
            snapshot = read_last_active_snapshot(self.paths)
            if not (self._on_settings_fallback and snapshot and snapshot.text):
                raise
            config = parse_settings(snapshot.text, "the settings last in use")
            self._on_settings_fallback(
                f"{error}. Using the last valid settings. The daemon cannot restart until this is corrected."
            )
            return config, snapshot

    @property
    def config(self) -> "Config":
        return self.settings[0]

    def read_door_settings(self) -> "DoorSettings":
        """Return the door settings for access decisions. On a follower, the time zone is the station's.

        Raise `SiteDataError` if the roster cannot be read or the station's time zone is unknown.
        """
        from edge.site.time_zone import apply_station_time_zone

        return apply_station_time_zone(self.config.door, self.roster)

    @property
    def zone(self) -> ZoneInfo:
        """The time zone in which to display and parse times. It is read from the roster on each access.

        If `read_door_settings` fails, this is the local `door.time_zone`, so that the log remains readable.
        """
        with suppress(SiteDataError, ValueError):  # ValueError: a corrupt rule is not valid JSON.
            return self.read_door_settings().zone
        return self.config.door.zone

    @cached_property
    def clock(self) -> Clock:
        return self._clock or Clock(always_trusted=self.config.box.simulated)

    @cached_property
    def keys(self) -> KeyStore:
        return KeyStore(self.path / self.config.storage.keys)

    @cached_property
    def _log(self) -> AuditLog:
        return AuditLog(
            self._open_database(self.paths.audit, audit_schema.SCHEMA), self._build_signing_context
        )

    @cached_property
    def roster(self) -> Roster:
        db = self._open_database(self.paths.roster, roster_schema.SCHEMA)
        roster = RevocationTrackingRoster(
            db, Vault(db, lambda: self.keys), lambda: self._log, self.pending_changes, lambda: self.clock
        )
        with _REPAIR_LOCK:
            roster.prepare()
        roster.try_flush_changes()
        return roster

    def pop_revocation_recipients(self) -> Sequence[str]:
        """Return the doors that must confirm the revocations made through this instance since the last call.

        This never opens the roster.
        """
        roster: RevocationTrackingRoster | None = vars(self).get("roster")
        if roster is None:
            return ()
        recipients, roster.revocation_recipients = roster.revocation_recipients, ()
        return recipients

    @cached_property
    def audit(self) -> AuditLog:
        with suppress(SiteDataError):  # A corrupt roster must not prevent its fault from being logged.
            _ = self.roster
        return self._log

    @cached_property
    def forwarded_events(self) -> ForwardedEventStore:
        files.ensure_file(self.paths.forwarded_events, files.PRIVATE_MODE)
        db = Database(self.paths.forwarded_events, FORWARDED_EVENTS_SCHEMA)
        return ForwardedEventStore(self._exit_stack.enter_context(closing(db)))

    def discard_forwarded_events(self) -> None:
        if event_store := vars(self).pop("forwarded_events", None):
            event_store.close()
        for suffix in ("-shm", "-wal", ""):
            Path(f"{self.paths.forwarded_events}{suffix}").unlink(missing_ok=True)

    def _open_database(self, path: Path, schema: Schema) -> Database:
        if not path.exists() or not path.stat().st_size:
            raise CorruptDataError(f"{path} is missing or empty", "restore a backup")
        # SQLite deletes the WAL and WAL index files when the last writer closes. The audit server has no
        # permission to recreate those files, and no process can recreate them on a full disk. Closing a
        # read-only connection last preserves both files.
        self._exit_stack.push(read_only_stack := ExitStack())
        db = self._exit_stack.enter_context(closing(self._connect_database(path, schema)))
        read_only_stack.enter_context(closing(Database(path, schema, read_only=True)))
        self._exit_stack.callback(_try_truncate_wal, db)
        return db

    def _connect_database(self, path: Path, schema: Schema) -> Database:
        """Open the database at `path` with `schema`.

        If the disk is full, release the disk reserve and retry once.
        """
        try:
            return Database(path, schema)
        except StorageError as error:
            if not (error.is_disk_full and self.disk.release_reserve()):
                raise
            return Database(path, schema)

    def read_door_key(self) -> bytes:
        """Return the private key that signs the log. Raise KeyFileError if it is missing or corrupt."""
        key_name = self._log.db.get_meta("door_key") or DOOR_KEY_KIND
        secret, path = self.keys.read(key_name), self.keys.get_path(key_name)
        # Without a checksum, validate the key against the public key in the log's head.
        if not self.keys.has_checksum(path):
            with suppress(TamperingError):
                head = self._log.get_head()
                if head.key != Signer(secret).public_key and head.is_signed_by(head.key):
                    raise CorruptKeyError(path)
        return secret

    def _build_signing_context(self) -> LogSigningContext:
        return LogSigningContext(self.config.door.name, self.clock, Signer(self.read_door_key()))

    def check_integrity(self) -> None:
        """Raise SiteDataError if a database is corrupt or a key is missing or invalid.

        This reads every database page, repairs corrupt roster rows and adds missing key checksums.
        """
        try:
            self.roster.repair_rows(check_indexes=True)
        except StorageError as error:
            # If a person's corrupt row cannot be repaired yet, the door denies only that person.
            if error.is_corrupt or not self.roster.db.has_valid_rows([], check_indexes=True):
                raise
        self.roster.db.check_integrity()
        self.audit.db.check_integrity()
        with self.roster.open_snapshot():
            self.roster.vault.get_code_key()
            verified_key_names = [
                self.roster.db.get_meta("template_key"),
                self._log.db.get_meta("door_key") or DOOR_KEY_KIND,
            ]
        self.read_door_key()
        for path in (*map(self.keys.get_path, verified_key_names), *self.keys.list_other_secrets()):
            # The key directory may be full or read-only. InputError: the checksum is not a regular file.
            with suppress(KeyFileError, InputError, OSError):
                self.keys.add_checksum(path)

    def run_maintenance(self) -> None:
        """Reallocate the disk reserve and, if the clock is trusted, purge unused templates and old events."""
        from edge.store.log.expiry import find_expiry_cutoff, log_heartbeat_if_idle
        from edge.store.log.retention import prune_events
        from edge.store.roster.purge import purge_unused_hands

        with suppress(OSError):  # A full disk is reported as a separate fault.
            self.pending_changes.preallocate_file(self.roster.count_people())
        self.disk.allocate_reserve()
        self.roster.flush_changes()
        if self.clock.is_trusted():
            now, storage_settings = self.clock.now(), self.config.storage
            log_heartbeat_if_idle(self.audit, now.astimezone(UTC).date())
            last_grants = self.audit.get_last_grant_times()
            # Add the last-use times that were not recorded while the roster was busy or the disk was full.
            with self.roster.db.write_transaction():
                self.roster.record_uses(last_grants)
            retention_days = storage_settings.keep_unused_hands_days
            purge_unused_hands(
                self.roster, now, retention_days, find_expiry_cutoff(self.audit, retention_days)
            )
            if expired_range := find_expiry_cutoff(self.audit, storage_settings.keep_events_days):
                prune_events(self.audit, expired_range.last_seq)

    def change_settings(self, settings: Mapping[str, object], actor: str | None = None) -> None:
        """Write `settings` (by dotted key) to config.toml, preserving its comments, and log the change.

        If a value is invalid, raise SettingsError and leave the file unchanged.
        """
        from edge.domain.settings.parser import parse_settings
        from edge.domain.settings.serializer import update_settings_text
        from edge.store.settings import build_snapshot, load_with_snapshot

        path = self.paths.config
        text = update_settings_text(load_with_snapshot(path)[1].text, settings)
        config = parse_settings(text, path)
        files.write(path, text.encode(), files.GROUP_READABLE_MODE)
        self.settings = config, build_snapshot(path, text, config)
        vars(self._log).pop("signing_context", None)
        self.log_settings(actor)

    def log_settings(self, actor: str | None = None) -> None:
        """Log the settings that differ from those last logged, including manual edits to config.toml."""
        from edge.store.settings import record_active_snapshot

        snapshot = self.settings[1]
        with self.audit.db.write_transaction():
            if changes := record_active_snapshot(self.audit.db, snapshot):
                self.audit.insert_entries([NewEvent("settings_changed", actor=actor, detail=changes)])


def _try_truncate_wal(db: Database) -> None:
    with suppress(StorageError):
        db.truncate_wal()
