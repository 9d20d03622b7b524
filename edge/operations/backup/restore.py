"""Restoring a backup: a complete set of files is staged, then atomically replaces the existing files.

A restore onto the site that made the backup preserves the existing log and settings. A restore onto a
replacement device uses the log and settings in the backup. In both cases the `restored` event, which starts a
new log segment, is queued in the new roster's outbox.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from edge import privileges
from edge.domain.events import NewEvent
from edge.domain.hash_chain import Signer
from edge.domain.log_extract import LogExtract
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.errors import ConflictError
from edge.operations import operators
from edge.operations.backup.archive import BackupPart
from edge.operations.backup.existing_site import open_existing_site
from edge.operations.backup.report import RestoreReport
from edge.operations.backup.settings import choose_settings
from edge.operations.backup.staging import RestoreStager
from edge.site import Site
from edge.site.clone_detection import refresh_host_record
from edge.site.create import create_site_directory
from edge.store.atomic_replace import SiteLock, replace_site_files
from edge.store.audit_archive.archive import read_log_extract
from edge.store.site_paths import SitePaths


def restore_backup(
    path: Path,
    actor: str,
    parts: Iterator[BackupPart],
    *,
    archive_path: Path | None = None,
    read_journal: Callable[[bytes], Iterable[NewEvent]] = lambda door_key: (),
    key_directory: Path | None = None,
    confirm: Callable[[str], None] = lambda question: None,
    track: ProgressCallback = ignore_progress,
) -> RestoreReport:
    """Restore the backup in `parts` into the directory `path`, and reapply changes made since the backup.

    `archive_path` is an auditor's archive, read as a further source of changes. `confirm` is called before a
    site with people is replaced, and may raise to abort. `read_journal` is called with the backup's door
    key, and returns the entries of the change journal.
    """
    paths, metadata = SitePaths(path), next(parts)
    public_key = Signer(bytes.fromhex(metadata["door_key"])).public_key
    auditor_log, journal = LogExtract(), list(read_journal(bytes.fromhex(metadata["door_key"])))
    if archive_path:
        with privileges.read_privileges(archive_path):
            auditor_log = read_log_extract(archive_path, public_key)
    create_site_directory(paths)
    with closing(SiteLock(paths)) as lock:
        lock.acquire_exclusive(timeout_seconds=3)  # The journal's timer opens the site briefly.
        with replace_site_files(paths) as staging_paths, open_existing_site(paths) as existing_site:
            if existing_site.person_ids and existing_site.door_key not in (public_key, None):
                raise ConflictError(
                    f"{path} holds another site, with people in it: restore into an empty directory"
                )
            same_site = existing_site.door_key == public_key
            kept_log = same_site and bool(existing_site.log_extract)
            settings_text = choose_settings(
                paths, existing_site, metadata["settings"], same_site, key_directory
            )
            if existing_site.person_ids:
                person_count = len(existing_site.person_ids)
                confirm(f"Rebuild the {person_count:,} people here from the backup of {metadata['made']}?")
            if key_directory:
                privileges.create_owner_directory(key_directory)
            has_later_history = bool(archive_path) or kept_log or (same_site and existing_site.revision > 0)
            report = RestoreReport(metadata["made"], same_site, kept_log, has_later_history)
            stager = RestoreStager(
                paths, metadata, existing_site, settings_text, auditor_log, journal, report, actor
            )
            stager.write(staging_paths, parts, track)
    with Site(path) as site:
        site.roster.flush_changes()
        site.pending_changes.preallocate_file(report.person_count)
        site.log_settings(actor)
        refresh_host_record(site.paths, site.audit.db, site.config.door.name)
        report.lost_lines += operators.describe_lost_operators(site)
    return report
