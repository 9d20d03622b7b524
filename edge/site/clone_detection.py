"""Detection of a site that is a copy of another door's SD card or data directory.

A clone has the original's keys, topics, replication role and backup file names, so it must neither connect to
the broker nor write to the backup directory. The broker cannot identify a clone, because the original may be
off. A site therefore records its host when it is created, restored or started. A backup omits that record, so
a site that is restored on a replacement is not a clone.
"""

import os
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path

from edge.errors import CorruptDataError, SiteDataError
from edge.store.database import Database
from edge.store.log import schema as audit_schema
from edge.store.site_paths import SitePaths

SERIAL_NUMBER_PATH = Path("/sys/firmware/devicetree/base/serial-number")  # Not stored on the SD card.
_HOST_KEY = "mqtt_host"


def compute_host_id(paths: SitePaths) -> str:
    """Return a short id that differs between the site at `paths` and its copies."""
    return sha256(os.fsencode(f"{_read_serial_number()}:{paths.root.resolve()}")).hexdigest()[:8]


def record_host(paths: SitePaths, audit_db: Database, door_name: str) -> None:
    """Record that the site is the original, on this board and in this directory. Replaces any record."""
    audit_db.set_meta(_HOST_KEY, _describe_host(paths, door_name))


def refresh_host_record(paths: SitePaths, audit_db: Database, door_name: str) -> None:
    """Record the host if the record is missing or outdated, unless the site is a clone."""
    with suppress(SiteDataError):  # A full disk or a corrupt record must not stop the caller.
        if audit_db.get_meta(_HOST_KEY) != _describe_host(paths, door_name) and not get_clone_fault(paths):
            record_host(paths, audit_db, door_name)


def get_clone_fault(paths: SitePaths) -> str | None:
    """Return the fault's cause and remedy if the site is a clone or its record is corrupt. Writes nothing."""
    # Opening `Site.audit` may write to the files that the journal's timer watches.
    with closing(Database(paths.audit, audit_schema.SCHEMA, read_only=True)) as db:
        try:
            if (host := db.get_meta(_HOST_KEY)) is None:
                return None
            door_name, location = host["door"], _locate_original(paths, host["serial"], Path(host["path"]))
        except (CorruptDataError, KeyError, TypeError, ValueError):
            return (
                "the record of this site's host is corrupt: unless the site is a clone of another door, "
                "run `sudo handgate mqtt claim`"
            )
    return location and (
        f"this site is a clone of the door {door_name} ({location}), so it uses neither the broker nor the "
        "backup directory: to add a door, install it on an empty card; if the original will never run again, "
        "as after moving its card to this Pi, run `sudo handgate mqtt claim`"
    )


def _describe_host(paths: SitePaths, door_name: str) -> dict[str, str | None]:
    return {"serial": _read_serial_number(), "path": str(paths.root.resolve()), "door": door_name}


def _locate_original(paths: SitePaths, serial_number: str | None, path: Path) -> str | None:
    """Describe the recorded host, or return None if it is this host or the directory was only moved."""
    if serial_number and serial_number != _read_serial_number():
        return f"on the Pi with serial number {serial_number}"
    with suppress(OSError):
        if not SitePaths(path).audit.samefile(paths.audit):
            return f"in {path}"
    return None


def _read_serial_number() -> str | None:
    """Return the board's serial number, or None on a computer that has none in a device tree."""
    try:
        return SERIAL_NUMBER_PATH.read_text().strip("\0\n")
    except FileNotFoundError:
        return None
