"""Read-only access to the verified events of all doors in an audit archive, in time order."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge.store.audit_archive.archive import TIME_ZONES_META_KEY, require_archive_file
from edge.store.audit_archive.schema import SCHEMA
from edge.store.database import Database
from edge.store.log.time_ordered_reader import TimeOrderedEventReader

_IS_VERIFIED_SQL = "+id <= (SELECT verified_id FROM doors WHERE id = door_id)"


@contextmanager
def open_archive_reader(path: Path) -> Iterator["AuditArchiveReader"]:
    require_archive_file(path)
    with closing(Database(path, SCHEMA, read_only=True, use_wal=False)) as db:
        yield AuditArchiveReader(db)


class AuditArchiveReader(TimeOrderedEventReader):
    def __init__(self, db: Database) -> None:
        super().__init__(db, _IS_VERIFIED_SQL)

    def get_time_zones(self) -> set[str]:
        """Return the time zones of the archive's doors. A door that reported no time zone is omitted."""
        return set((self._db.get_meta(TIME_ZONES_META_KEY) or {}).values())

    def get_names(self, person_ids: Iterable[str] | None = None) -> dict[str, str]:
        """Return the names of `person_ids` (default: all) by id.

        If doors store different names for a person, use the name from the most recently pulled door.
        """
        sql = "SELECT person, n.name FROM names n JOIN doors d ON d.id = n.door_id ORDER BY d.pulled"
        names = dict(self._db.fetch_all(sql))
        if person_ids is None:
            return names
        return {person_id: names[person_id] for person_id in person_ids if person_id in names}
