"""Writing a backup: site metadata, person records, then the log. The template key is not included."""

from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from edge.clock import format_timestamp
from edge.domain.changes import encode_changes, get_data
from edge.domain.events import BACKUP_STARTED
from edge.domain.fields import NAME
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.operations.backup import archive
from edge.operations.backup.latest import CompletedBackup
from edge.operations.run_marker import track_run
from edge.site import Site
from edge.site.check_results import write_result
from edge.store.log.reader import MAX_SEQ, PAGE_SIZE
from edge.store.roster import last_used, record_store
from edge.store.settings import read_text


def create_backup(
    site: Site,
    actor: str,
    path: Path,
    passphrase: str,
    track: ProgressCallback = ignore_progress,
    warn: Callable[[str], None] = lambda text: None,
) -> int:
    """Write a backup of `site` to `path`, and return the number of people backed up."""
    site.paths.require_outside(path)
    roster, log = site.roster, site.audit
    started_at = site.clock.now()
    # Tracking starts once the arguments have been accepted, and ends after the file has been flushed.
    with ExitStack() as tracking, archive.open_backup_writer(path, passphrase) as write_part:
        tracking.enter_context(track_run(site.paths.backup_marker, (KeyboardInterrupt,)))
        log.append(BACKUP_STARTED, actor=actor)
        roster.try_repair_rows()
        with roster.effective_snapshot():
            subjects, person_count = record_store.list_subjects(roster.db), roster.count_people()
            broker_certificate = _read_broker_certificate(site, warn)
            write_part(
                _build_metadata(site, person_count, len(subjects))
                | {"broker_certificate": broker_certificate}
            )
            for subject in track(subjects, "People", len(subjects)):
                write_part(_export_subject(site, subject, warn))
        with log.db.read_transaction():
            _, first_seq, last_seq = log.get_head_and_seq_range()
            for rows in track(log.iter_pages(0, MAX_SEQ), "Events", (last_seq - first_seq) // PAGE_SIZE + 1):
                write_part({"events": rows})
            alarms = list(map(asdict, log.alarms.list_open()))
            write_part(
                {"log": {"head": log.get_head(), "settings": log.db.get_meta("settings")}, "alarms": alarms}
            )
    write_result(site.paths.latest_backup, CompletedBackup(made_at=started_at, file=str(path.absolute())))
    return person_count


def _export_subject(site: Site, subject: str, warn: Callable[[str], None]) -> archive.BackupPart:
    record = record_store.export_record(site.roster.db, subject)
    templates = record_store.export_templates(site.roster, subject)
    if not all(template.value for template in templates.values()):
        warn(f"A template of {get_data(record, NAME)} is corrupt, and is not in this backup.")
    changes = encode_changes((record | templates).values())
    return {"id": subject, "record": changes} | last_used.read_use_times(site.roster.db, subject)


def _build_metadata(site: Site, person_count: int, record_count: int) -> archive.BackupPart:
    certificate = site.paths.certificate
    return {
        "made": format_timestamp(site.clock.now()),
        "people": person_count,
        "settings": read_text(site.paths.config),
        "door_key": site.read_door_key().hex(),
        "code_key": site.roster.vault.get_code_key().hex(),
        "key_files": {
            path.name: b64encode(site.keys.read_file(path)).decode()
            for path in site.keys.list_other_secrets()
        },
        "certificate": certificate.read_text() if certificate.exists() else None,
        "revision": site.roster.get_revision(),
        "records": record_count,
        "version": record_store.load_state(site.roster.db).version,
    }


def _read_broker_certificate(site: Site, warn: Callable[[str], None]) -> str | None:
    try:
        if (name := site.config.mqtt.ca_file) and (path := site.path / name).is_file():
            return b64encode(path.read_bytes()).decode()
    except PermissionError:
        warn(f"The site's owner may not read mqtt.ca_file, {name}, so it is not in this backup.")
    return None
