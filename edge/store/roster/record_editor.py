"""Applies `merge_changes` to the stored records, within one transaction."""

from base64 import b64decode
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from edge.domain import fields
from edge.domain.changes import Change, Record, get_data, get_latest_version, merge_changes
from edge.store.roster import record_store
from edge.store.roster.projection import TableProjection
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import COPY_META_KEY, FIRST_COPY_META_KEY, MEMBERSHIP_META_KEY

_MAX_CACHED_RECORDS = 2000
_TEMPLATE_PREFIX = f"{fields.TEMPLATE}/"


class RecordEditor:
    """Edits records in memory and their derived rows in the database. `save` stores the records."""

    def __init__(self, roster: RosterReader, revision: int) -> None:
        self._roster, self._db = roster, roster.db
        self.state = record_store.load_state(roster.db)
        self.tables = TableProjection(roster, revision, self.get_record)
        self.changed_subjects: set[str] = set()
        self._unsaved_records: dict[str, Record] = {}

    def get_record(self, subject: str) -> Record:
        record = self._unsaved_records.get(subject)
        return record_store.load_record(self._db, subject) if record is None else record

    def merge(self, subject: str, changes: Iterable[Change]) -> tuple[Record, Record]:
        """Merge `changes` into the record of `subject`, and return that record (before, after).

        The value of a template change is the template in base64, or "" if its source has a corrupt copy.
        """
        before, templates, field_changes = self.get_record(subject), {}, []
        for change in changes:
            if change.field.startswith(_TEMPLATE_PREFIX):
                templates[change.field] = change.value
                field_changes += [change._replace(value=True)] if change.value else []
            else:
                field_changes.append(change)
        self.state.version = max(self.state.version, get_latest_version(field_changes, self.state.version))
        after = self._replace_record(subject, before, merge_changes(before, field_changes))
        for field, template in templates.items():
            hand_id = field.removeprefix(_TEMPLATE_PREFIX)
            if (
                field not in before
                and _has_hand(after, field)
                and (template or not self._roster.find_hand(hand_id))
            ):
                self.tables.store_template(subject, after, hand_id, b64decode(template))
                if template:
                    record_store.allocate_template_page(self._db, self.state, subject, hand_id)
        return before, after

    def forget_fields(self, subject: str, field_names: Collection[str]) -> tuple[Record, Record]:
        """Delete fields without leaving tombstones, so that any replica may supply them again."""
        before = self.get_record(subject)
        for field in (field for field in field_names if field.startswith(_TEMPLATE_PREFIX)):
            self._db.execute(
                "DELETE FROM template_pages WHERE hand = ?", [field.removeprefix(_TEMPLATE_PREFIX)]
            )
        after = {field: change for field, change in before.items() if field not in field_names}
        return before, self._replace_record(subject, before, after)

    def forget_shared_records(self) -> None:
        """Delete every person and shared rule, including their tombstones."""
        self.save()
        for subject in filter(fields.is_shared, record_store.list_subjects(self._db)):
            self._replace_record(subject, self.get_record(subject), {})
        self._db.execute("DELETE FROM erased")
        for key in (COPY_META_KEY, FIRST_COPY_META_KEY, MEMBERSHIP_META_KEY):
            self._db.set_meta(key, None)

    def _replace_record(self, subject: str, before: Record, after: Record) -> Record:
        # A template is stored with its hand's row, and is deleted with that row.
        after = {
            field: change
            for field, change in after.items()
            if not field.startswith(_TEMPLATE_PREFIX) or _has_hand(after, field)
        }
        if after != before:
            if len(self._unsaved_records) >= _MAX_CACHED_RECORDS:
                self.save()
            self._unsaved_records[subject] = after
            self.changed_subjects.add(subject)
            if fields.is_person(subject):
                self.tables.apply_person(subject, before, after)
            else:
                self.tables.apply_rules(before, after)
        return after

    @contextmanager
    def insert_in_bulk(self) -> Iterator[None]:
        """Speed up a block that merges only subjects without a record. An exception must cause a rollback."""
        with self._db.defer_mirror_inserts(("people", "cards", "records"), self.changed_subjects):
            yield
            self.save()

    def save(self) -> None:
        for subject, record in self._unsaved_records.items():
            record_store.save_record(self._db, self.state, subject, record)
        if self._unsaved_records:
            self.state.save(self._db)
        self._unsaved_records.clear()


def _has_hand(record: Record, template_field: str) -> bool:
    hand_field = f"{fields.HAND}/{template_field.removeprefix(_TEMPLATE_PREFIX)}"
    return bool(get_data(record, fields.NAME) and get_data(record, hand_field))
