"""Loading of the settings file, and the snapshot of the last active settings that audit.db stores."""

import json
import sqlite3
import tomllib
import zlib
from contextlib import closing, suppress
from pathlib import Path

from edge.domain.settings.integrity import SettingsSnapshot, detect_corruption
from edge.domain.settings.model import Config
from edge.domain.settings.parser import flatten_tables, parse_settings
from edge.errors import SettingsError, SiteDataError
from edge.store.database import Database
from edge.store.site_paths import SitePaths

MAX_FILE_BYTES = 1_000_000
_VALUES_META_KEY, _FILE_META_KEY = "settings", "settings_file"


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SettingsError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a settings file")
    if not path.is_file():
        raise SettingsError(f"{path} is not a file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it again with the encoding UTF-8") from None


def load(path: Path) -> Config:
    return load_with_snapshot(path)[0]


def load_with_snapshot(path: Path) -> tuple[Config, SettingsSnapshot]:
    """Return (settings, snapshot) for the file `path`. Raise `SettingsError` if it is invalid or corrupt."""
    text = read_text(path)
    config = parse_settings(text, path)
    snapshot = build_snapshot(path, text, config)
    explicit_keys = set(flatten_tables(tomllib.loads(text)))
    previous_snapshot = read_last_active_snapshot(SitePaths(path.parent))
    if corruption := detect_corruption(snapshot, explicit_keys, previous_snapshot):
        raise SettingsError(f"{path} {corruption}")
    return config, snapshot


def build_snapshot(path: Path, text: str, config: Config) -> SettingsSnapshot:
    return SettingsSnapshot(text, path.stat().st_mtime_ns, flatten_tables(config.model_dump(mode="json")))


def record_active_snapshot(log_db: Database, snapshot: SettingsSnapshot) -> dict[str, object]:
    """Store `snapshot` in `log_db` as the active settings, and return the values that changed.

    Call in a transaction.
    """
    previous_values = snapshot.values
    with suppress(SiteDataError):  # A corrupt stored snapshot is overwritten.
        stored_values = log_db.get_meta(_VALUES_META_KEY) or previous_values
        # A setting that an earlier release lacked had its default value.
        previous_values = flatten_tables(Config().model_dump(mode="json")) | dict(stored_values)
    log_db.set_meta(_VALUES_META_KEY, snapshot.values)
    log_db.set_meta(_FILE_META_KEY, [snapshot.text, snapshot.modified_ns, _compute_checksum(snapshot)])
    return {key: value for key, value in snapshot.values.items() if previous_values.get(key) != value}


def read_last_active_snapshot(paths: SitePaths) -> SettingsSnapshot | None:
    """Return the last active settings' snapshot from `paths.audit`, or None if it is missing or corrupt.

    The snapshot's `text` is empty if the log was restored from a backup or written by version 0.1.0.
    """
    with (
        suppress(sqlite3.Error, KeyError, TypeError, ValueError),
        closing(sqlite3.connect(f"{paths.audit.absolute().as_uri()}?mode=ro", uri=True)) as connection,
    ):
        meta_values = dict(
            connection.execute(
                "SELECT key, value FROM meta WHERE key IN (?, ?)", [_VALUES_META_KEY, _FILE_META_KEY]
            )
        )
        text, modified_ns, checksum = json.loads(meta_values.get(_FILE_META_KEY, '["", 0, null]'))
        snapshot = SettingsSnapshot(text, modified_ns, dict(json.loads(meta_values[_VALUES_META_KEY])))
        return snapshot if checksum in (None, _compute_checksum(snapshot)) else None
    return None


def _compute_checksum(snapshot: SettingsSnapshot) -> int:
    return zlib.crc32(json.dumps(snapshot).encode())
