"""Creation of a new site's files, and of a replacement audit log."""

import stat
from collections.abc import Mapping
from contextlib import closing

from edge import privileges
from edge.clock import Clock
from edge.domain.events import RESTORED, NewEvent
from edge.domain.hash_chain import Signer
from edge.domain.settings.box import NEW_BOX_SETTINGS
from edge.domain.settings.model import Config
from edge.domain.settings.parser import parse_settings
from edge.domain.settings.serializer import render_settings
from edge.errors import ConflictError, CorruptDataError, HostError
from edge.store import files
from edge.store.atomic_replace import SiteLock, replace_site_files
from edge.store.database import Database
from edge.store.keys import DOOR_KEY_KIND, KeyStore
from edge.store.log import schema as audit_schema
from edge.store.log.writer import AuditLog, LogSigningContext
from edge.store.roster import schema as roster_schema
from edge.store.roster.reader import RosterReader
from edge.store.roster.record_store import RecordState
from edge.store.roster.vault import Vault
from edge.store.settings import load
from edge.store.site_paths import SitePaths
from edge.store.staging import create_database


def create_site_directory(paths: SitePaths) -> None:
    """Create `paths.root` with at most mode 0750. Raise ConflictError if its sticky bit is set."""
    paths.root.parent.mkdir(parents=True, exist_ok=True)
    files.ensure_directory(paths.root, 0o750)
    mode = paths.root.stat().st_mode
    if mode & stat.S_ISVTX:
        raise ConflictError(
            f"{paths.root} is shared by all users (sticky bit): give the site a directory of its own"
        )
    paths.root.chmod(mode & 0o2750)


def create_key_directory(paths: SitePaths, config: Config) -> KeyStore:
    keys = KeyStore(paths.root / config.storage.keys)
    try:
        files.ensure_directory(keys.directory, 0o700)
    except PermissionError:
        raise HostError(
            f"the site's owner cannot create or access {keys.directory}: use sudo, and pass it as --keys"
        ) from None
    return keys


def create_site(paths: SitePaths, simulated: bool, settings: Mapping[str, object], actor: str | None) -> None:
    """Create a site's keys, databases and settings file. Raise ConflictError if a site exists at `paths`.

    `settings` overrides the defaults by dotted key, and `simulated` sets `box.simulated`.
    """
    text = render_settings({"box.simulated": simulated, **NEW_BOX_SETTINGS, **settings})
    config = parse_settings(text, "settings")
    for path in (paths.config, paths.roster, paths.audit, paths.restore_committed):
        if path.exists():
            raise ConflictError(f"there is already a site in {paths.root}: pass another directory as --data")
    create_site_directory(paths)
    with closing(SiteLock(paths)) as lock:
        lock.acquire_exclusive()
        privileges.create_owner_directory(paths.root / config.storage.keys)
        keys = create_key_directory(paths, config)
        with replace_site_files(paths) as staging_paths:
            db = create_database(staging_paths.roster, roster_schema.SCHEMA, files.PRIVATE_MODE)
            with closing(db), db.write_transaction():
                Vault(db, lambda: keys).create_keys()
                RecordState().save(db)
            first_entry = NewEvent("site_created", actor=actor, detail={"simulated": simulated})
            _create_log(staging_paths, config, keys, keys.add_key(DOOR_KEY_KIND), first_entry, names={})
            files.write(staging_paths.config, text.encode(), files.GROUP_READABLE_MODE)


def restart_log(paths: SitePaths, actor: str) -> None:
    """Create an audit log with a new hash chain for the site at `paths`, which must have a valid roster.

    Raise ConflictError if audit.db exists, and CorruptDataError if the door key cannot be identified.
    """
    with closing(SiteLock(paths)) as lock:
        lock.acquire_exclusive()
        paths.require_site()
        if paths.audit.exists():
            raise ConflictError(f"{paths.audit} still exists: move it out of the site directory, and keep it")
        config = load(paths.config)
        keys = KeyStore(paths.root / config.storage.keys)
        if not (door_key_name := keys.find_door_key_name()):
            raise CorruptDataError(
                f"{keys.directory} contains no door key, or more than one", "restore a backup"
            )
        with closing(Database(paths.roster, roster_schema.SCHEMA)) as db:
            names = RosterReader(db, Vault(db, lambda: keys)).get_names()
        with replace_site_files(paths) as staging_paths:
            first_entry = NewEvent(RESTORED, reason="log_lost", actor=actor)
            _create_log(staging_paths, config, keys, door_key_name, first_entry, names)


def _create_log(
    staging_paths: SitePaths,
    config: Config,
    keys: KeyStore,
    key_name: str,
    first_entry: NewEvent,
    names: Mapping[str, str],
) -> None:
    signing_context = LogSigningContext(
        config.door.name, Clock(always_trusted=config.box.simulated), Signer(keys.read(key_name))
    )
    with (
        closing(create_database(staging_paths.audit, audit_schema.SCHEMA, files.GROUP_READABLE_MODE)) as db,
        db.write_transaction(),
    ):
        db.set_meta("door_key", key_name)
        log = AuditLog(db, lambda: signing_context)
        log.initialise_chain(names)
        log.insert_entries([first_entry])
