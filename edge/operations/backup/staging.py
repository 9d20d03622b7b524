"""Writing the files of a restored site to a staging directory."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from edge.clock import Clock
from edge.domain.alarms import AlarmRecord
from edge.domain.events import BACKUP_STARTED, CHANGE_TYPES, RESTORED, NewEvent, StoredEvent
from edge.domain.hash_chain import is_hash_valid
from edge.domain.log_extract import LogExtract
from edge.domain.progress import ProgressCallback
from edge.domain.settings.parser import parse_settings
from edge.operations.backup import roster_loader
from edge.operations.backup.archive import BackupPart
from edge.operations.backup.existing_site import ExistingSite
from edge.operations.backup.report import RestoreReport, populate_report
from edge.operations.backup.roll_forward import RecoverySources, roll_forward_roster
from edge.operations.backup.settings import restore_broker_certificate
from edge.site.create import create_key_directory
from edge.store import files, staging
from edge.store.database import Database
from edge.store.keys import DOOR_KEY_KIND, KeyStore
from edge.store.log import schema as audit_schema
from edge.store.log.alarms import AlarmStore
from edge.store.log.reader import AuditReader
from edge.store.pending import PendingChangeFile
from edge.store.roster import outbox
from edge.store.roster import schema as roster_schema
from edge.store.roster.reader import RosterReader
from edge.store.roster.rules import LOCKDOWN, is_in_lockdown
from edge.store.roster.transaction import RosterTransaction
from edge.store.roster.vault import Vault
from edge.store.site_paths import SitePaths

_RELEVANT_EVENT_TYPES = frozenset((*CHANGE_TYPES, BACKUP_STARTED))
_TYPE_COLUMN = StoredEvent._fields.index("type")


class RestoreStager:
    """A writer of the restored databases and files to a staging directory. `write` also fills `report`."""

    def __init__(
        self,
        paths: SitePaths,
        metadata: BackupPart,
        existing_site: ExistingSite,
        settings_text: str,
        auditor_log: LogExtract,
        journal: list[NewEvent],
        report: RestoreReport,
        actor: str,
    ) -> None:
        self._paths, self._metadata = paths, metadata
        self._existing_site, self._settings_text = existing_site, settings_text
        self._config = parse_settings(settings_text, "the backup's settings")
        self._keys: KeyStore = create_key_directory(paths, self._config)
        self._auditor_log, self.report, self._actor = auditor_log, report, actor
        self._events: list[StoredEvent] = []  # The backup's valid events of `_RELEVANT_EVENT_TYPES`.
        self._backup_first_seq = self._backup_last_seq = 0
        self._journal, self._clock = journal, Clock(always_trusted=self._config.box.simulated)

    def write(self, staging_paths: SitePaths, parts: Iterator[BackupPart], track: ProgressCallback) -> None:
        """Write the site to `staging_paths`. On failure, destroy the new template key and door key."""
        with ExitStack() as rollback_stack:
            with staging.bulk_load_transaction(
                staging_paths.roster, roster_schema.SCHEMA, files.PRIVATE_MODE
            ) as db:
                change = self._begin_roster(db, rollback_stack)
                part_count = roster_loader.count_roster_parts(self._metadata)
                roster_loader.load_roster(
                    change, self._metadata, track(islice(parts, part_count), "People", part_count)
                )
                self._write_log(staging_paths, db, self._collect_events(parts), rollback_stack)
                self._write_files(staging_paths)
                self._finish_roster(change)
            rollback_stack.pop_all()

    def _begin_roster(self, db: Database, rollback_stack: ExitStack) -> RosterTransaction:
        vault, metadata = Vault(db, lambda: self._keys), self._metadata
        vault.create_keys()
        rollback_stack.callback(self._keys.destroy_key, db.get_meta("template_key"))
        vault.set_code_key(bytes.fromhex(metadata["code_key"]))
        db.set_meta("revision", max(metadata["revision"], self._existing_site.revision))
        change = RosterTransaction(RosterReader(db, vault), self._clock, self._actor)
        change.log_event(
            RESTORED,
            reason="same_log" if self.report.kept_log else "log_from_backup",
            backup=metadata["made"],
        )
        return change

    def _collect_events(self, parts: Iterator[BackupPart]) -> Iterator[BackupPart]:
        """Yield `parts` unchanged, and append their valid change and backup events to `self._events`."""
        previous_hash = None
        for part in parts:
            for row in part.get("events", ()):
                if row[_TYPE_COLUMN] in _RELEVANT_EVENT_TYPES and is_hash_valid(previous_hash, row):
                    self._events.append(StoredEvent._make(row))
                self._backup_first_seq = self._backup_first_seq or row[0]
                self._backup_last_seq, previous_hash = row[0], row[-1]
            yield part

    def _write_log(
        self,
        staging_paths: SitePaths,
        roster_db: Database,
        parts: Iterator[BackupPart],
        rollback_stack: ExitStack,
    ) -> None:
        door_key = bytes.fromhex(self._metadata["door_key"])
        if self.report.kept_log and self._existing_site.log_reader:
            outbox.move_cursor_to_end(roster_db, self._existing_site.log_reader)
            for _ in parts:  # Read to the end, to detect a truncated or corrupt backup.
                pass
            # The loss of the door key may be the reason for this restore.
            self._keys.write(str(self._existing_site.door_key_name), door_key)
            return
        with staging.bulk_load_transaction(
            staging_paths.audit, audit_schema.SCHEMA, files.GROUP_READABLE_MODE
        ) as db:
            db.set_meta("door_key", self._keys.add_key(DOOR_KEY_KIND, door_key))
            rollback_stack.callback(self._keys.destroy_key, db.get_meta("door_key"))
            for part in parts:
                staging.insert_events(db, part.get("events", []))
                for key, value in part.get("log", {}).items():
                    db.set_meta(key, value)
                for fields in part.get("alarms", ()):
                    AlarmStore(db).save_record(AlarmRecord(**fields))
            outbox.move_cursor_to_end(roster_db, AuditReader(db))

    def _finish_roster(self, change: RosterTransaction) -> None:
        roster, existing_site, report = change.roster, self._existing_site, self.report
        position = roster_loader.find_backup_position(self._metadata, self._events)
        roster_loader.add_missing_versions(change, self._metadata, position)
        is_trusted = report.same_site or not existing_site.door_key
        trusted_site = existing_site if is_trusted else ExistingSite()
        trusted_site.prepare_roster(self._clock, position, self._metadata["revision"])
        change_events = [(event, True) for event in self._events if event.type != BACKUP_STARTED]
        sources = RecoverySources(
            LogExtract(change_events, roster.get_names(), pruned_through=self._backup_first_seq - 1),
            self._backup_last_seq,
            trusted_site,
            self._auditor_log,
            self._journal,
            PendingChangeFile(self._paths.pending).read(),
        )
        populate_report(report, change, roll_forward_roster(change, sources))
        # Keep a lockdown that was set on a replacement unit before the restore.
        if not is_trusted and existing_site.roster and is_in_lockdown(existing_site.roster):
            change.set_rule(*LOCKDOWN, {"on": True})
        old_door_keys = [] if report.kept_log else [existing_site.door_key_name]
        roster.db.set_meta(
            "retired_keys", [name for name in (*existing_site.template_key_names, *old_door_keys) if name]
        )
        change.schedule_secure_erase()
        outbox.commit_change(change)

    def _write_files(self, staging_paths: SitePaths) -> None:
        existing_site, same_site = self._existing_site, self.report.same_site
        if existing_site.log_extract and not same_site:
            # Preserve the log of the empty site that is being replaced. That log contains no names.
            staging.copy_log(
                self._paths.audit, staging_paths.root / f"audit-replaced-{existing_site.door_key:.8}.db"
            )
        if self._metadata["certificate"] and not (same_site and self._paths.certificate.exists()):
            files.write(
                staging_paths.certificate, self._metadata["certificate"].encode(), files.GROUP_READABLE_MODE
            )
        for name, content in self._metadata["key_files"].items():
            if not self._keys.is_valid(path := self._keys.directory / Path(name).name):
                self._keys.write_file(path, b64decode(content))
        settings_text = restore_broker_certificate(
            self._paths, staging_paths, self._settings_text, self._metadata
        )
        files.write(staging_paths.config, settings_text.encode(), files.GROUP_READABLE_MODE)
