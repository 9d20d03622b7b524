"""Removal of all remnants of deleted data from the site's files."""

import shutil

from edge.store import files
from edge.store.cache import Cache
from edge.store.log.writer import AuditLog
from edge.store.roster.reader import RosterReader
from edge.store.site_paths import SitePaths

_CACHE_OWNER_IDS_SQL = "SELECT id FROM hands"


def erase_deleted_data(roster: RosterReader, log: AuditLog, revision: int) -> None:
    """Scrub the data deleted up to `revision` from the databases and caches, and destroy retired keys.

    If another connection's read prevents truncating a WAL, the erase stays scheduled until a later call.
    """
    db, retired_key_names = roster.db, roster.db.get_meta("retired_keys") or []
    if db.get_meta("scrubbed") != revision:
        _delete_upgrade_snapshot(paths := SitePaths(db.path.parent))
        Cache(paths).delete_all_except([owner_id for (owner_id,) in db.fetch_all(_CACHE_OWNER_IDS_SQL)])
        log.db.scrub_tables("names")
        db.scrub_tables("people", "hands", "codes", "cards", "records", "spares")
        db.set_meta("scrubbed", revision)
    if log.db.truncate_wal() and db.truncate_wal():
        with db.write_transaction():
            for key in retired_key_names:
                roster.vault.keys.destroy_key(key)
            if db.get_meta("unwiped") == revision:
                for key in ("unwiped", "scrubbed", "retired_keys"):
                    db.set_meta(key, None)


def _delete_upgrade_snapshot(paths: SitePaths) -> None:
    """Delete the upgrade snapshot, which contains the erased data. The upgrade then cannot be rolled back.

    The snapshot is renamed first, so that a rollback never uses a partly deleted snapshot.
    """
    if paths.upgrade_snapshot.exists():
        paths.upgrade_snapshot.rename(paths.partial_upgrade_snapshot)
        files.sync_to_disk(paths.root)
    if paths.partial_upgrade_snapshot.exists():
        shutil.rmtree(paths.partial_upgrade_snapshot)
        files.sync_to_disk(paths.root)
