"""Logging of repaired roster rows and corrupt templates, and revocation of unrecoverable rows."""

from collections import defaultdict

from edge.domain import fields
from edge.domain.changes import Change, get_data
from edge.domain.legacy.rosters import LegacyRoster
from edge.domain.people import Person
from edge.domain.person_records import to_field_values
from edge.domain.versions import ZERO_VERSION
from edge.errors import CorruptDataError
from edge.store.database import Database
from edge.store.roster import record_store
from edge.store.roster.replication_state import is_follower
from edge.store.roster.transaction import RosterTransaction
from edge.store.row_mirror import CorruptRow, get_owner_column

ROW_REPAIRED, ROW_LOST, HAND_CORRUPT = "row_mended", "row_lost", "hand_damaged"
OUTBOX_TABLE = "outbox"  # Not mirrored: each row contains two checksummed copies of its batch.


def record_row_repairs(change: RosterTransaction, corrupt_rows: list[CorruptRow]) -> None:
    """Log `corrupt_rows`, and rebuild those that their mirror rows could not repair.

    Raise `CorruptDataError` if such a row belongs to no record.
    """
    lost_tables_by_subject: dict[str | None, set[str]] = defaultdict(set)
    for table, row, is_repaired in corrupt_rows:
        lost_tables_by_subject[_get_subject(table, row)].update([] if is_repaired else [table])
    # A record is rebuilt from the other rows, so those are dealt with first.
    for table, row, is_repaired in sorted(
        corrupt_rows, key=lambda corrupt_row: corrupt_row.table == "records"
    ):
        lost_tables = lost_tables_by_subject[subject := _get_subject(table, row)]
        person_id = subject if subject and fields.is_person(subject) else None
        if not is_repaired and table == "records":
            _rebuild_record(change, row["subject"], are_rows_complete=lost_tables == {table})
            is_repaired = True
        elif not is_repaired:
            has_record = "records" not in lost_tables and record_store.has_records(change.roster.db)
            is_repaired = _rebuild_row(change, table, row, person_id if has_record else None)
        _update_revision(change, person_id)
        if table == "rules":
            change.log_event(ROW_REPAIRED, None, table, rule=f"{row['kind']} {row['name']}")
        elif is_repaired:
            change.log_event(ROW_REPAIRED, person_id, table)
        else:
            change.log_event(ROW_LOST, person_id, table, id=row["id"])
    if not corrupt_rows:
        change.log_event(ROW_REPAIRED, reason="index")


def _get_subject(table: str, row: dict[str, str]) -> str | None:
    return row.get(get_owner_column(table, row) or "")


def _rebuild_row(change: RosterTransaction, table: str, row: dict[str, str], subject: str | None) -> bool:
    """Replace the unverified `row`, and return False if its data is lost.

    `subject` is the person whose valid record has the row's data, or None.
    """
    db, editor = change.roster.db, change.records
    if table == "stamps":  # The key then inherits its prefix's stamp.
        db.execute("DELETE FROM stamps WHERE owner = :owner AND subject = :subject", row)
    elif table == "template_pages":
        record_store.restart_stream(db, editor.state)
    elif table == "people":
        sql = "UPDATE people SET suspended = 1, unlisted = 0, access = ? WHERE id = ?"
        db.execute(sql, ['{"everywhere": false}', row["id"]])
    elif table in ("hands", "codes", "cards"):
        db.execute(f"DELETE FROM {table} WHERE id = :id", row)
        db.execute("DELETE FROM templates WHERE hand = :id", row)
    else:
        problem = f"{db.path} is corrupt (a row of the table {table!r} cannot be repaired)"
        raise CorruptDataError(problem, "restore a backup")
    if subject and table == "hands":  # The row had the only copy of the template's key.
        editor.forget_fields(subject, [f"{fields.TEMPLATE}/{row['id']}"])
    elif (
        subject
        and table in ("people", "codes", "cards")
        and get_data(editor.get_record(subject), fields.NAME)
    ):
        editor.tables.rewrite_person(subject, editor.get_record(subject))
        return True
    return table not in ("people", "hands", "codes", "cards")


def _rebuild_record(change: RosterTransaction, subject: str, are_rows_complete: bool) -> None:
    """Derive the record of `subject` from the other tables.

    It gets the roster's latest version, unless `are_rows_complete` is false or a station has the original.
    Any other copy then outranks it.
    """
    roster, state = change.roster, change.records.state
    versions = LegacyRoster.at_position("", 0, is_follower(roster))
    if not fields.is_person(subject):
        record = versions.convert_rules(roster.list_all_rules())[subject]
    elif person := roster.find_person(subject):
        record = read_person_record(roster.db, person, versions)
    else:
        record = versions.convert_erasure(subject) if roster.is_erased(subject) else {}
    if are_rows_complete and not (is_follower(roster) and fields.is_shared(subject)):
        if fields.is_person(subject) and person:  # A converted record omits its tombstones.
            record = {
                field: Change(field, state.version, None)
                for field in to_field_values(person, defaultdict(str))
            } | record
        record = {
            field: old if old.version == ZERO_VERSION else old._replace(version=state.version)
            for field, old in record.items()
            if field != fields.BASELINE
        }
    record_store.save_record(roster.db, state, subject, record)
    record_store.recompute_checksum(roster.db, state)
    state.save(roster.db)


def read_person_record(db: Database, person: Person, versions: LegacyRoster) -> dict[str, Change]:
    """Return the record that the rows of `person` describe, with versions from `versions`."""
    code_hashes = dict(db.fetch_all("SELECT id, hash FROM codes WHERE person = ?", [person.id]))
    template_fields = (f"{fields.TEMPLATE}/{hand.id}" for hand in person.hands)
    templates = {field: Change(field, ZERO_VERSION, True) for field in template_fields}
    return versions.convert_person(person, code_hashes) | templates


def record_corrupt_hands(change: RosterTransaction, hand_ids: list[str]) -> None:
    """Log `hand_ids` as corrupt, and mark their templates as missing, so that another door supplies them."""
    for hand in filter(None, map(change.roster.find_hand, hand_ids)):
        change.records.forget_fields(hand.person, [f"{fields.TEMPLATE}/{hand.id}"])
        _update_revision(change, hand.person)
        change.log_event(HAND_CORRUPT, hand.person, hand=hand.id)


def _update_revision(change: RosterTransaction, person_id: str | None) -> None:
    """Mark the rows of `person_id` as changed, so that the gallery discards its corrupt copies."""
    for table, column in (("people", "id"), ("hands", "person")):
        change.roster.db.execute(
            f"UPDATE {table} SET revision = ? WHERE {column} = ?", [change.revision, person_id]
        )
