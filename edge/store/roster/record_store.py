"""Storage of the records (see `edge.domain.changes`), from which the roster's other tables are derived.

Each saved record and each template takes the next position in a stream. Replication sends the stream in
pages, so a change costs one page whatever the size of the roster.
"""

import json
from base64 import b64encode
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import xor

from edge.domain import fields
from edge.domain.changes import (
    Change,
    Record,
    compute_checksum,
    decode_changes,
    encode_changes,
    is_follower_revocation,
)
from edge.domain.people import generate_id
from edge.domain.versions import ZERO_VERSION, Version
from edge.errors import CorruptDataError
from edge.store.database import Database
from edge.store.roster.reader import RosterReader

PAGE_POSITIONS = 16  # A compressed page of this many people is about 3 kB.
_STATE_META_KEY = "records"
_NO_POSITION = -1  # Of a rule subject, which is not in the stream.
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class RecordState:
    """The summary of a roster's records. The field names are stored.

    `version` is the highest version that the roster has allocated or merged. `epoch` is the epoch that began
    when the roster was created or restored. `stream` changes whenever positions may be reused, and `length`
    is the next position. `checksum` is the XOR of the checksums of the shared records.
    """

    version: Version = ZERO_VERSION
    epoch: int = 0
    stream: str = field(default_factory=generate_id)
    length: int = 0
    checksum: int = 0

    def save(self, db: Database) -> None:
        db.set_meta(_STATE_META_KEY, vars(self))


def has_records(db: Database) -> bool:
    """Return False if the roster is in an earlier format, and `migrate_roster` has yet to convert it."""
    return db.get_meta(_STATE_META_KEY) is not None


def load_state(db: Database) -> RecordState:
    state = db.get_meta(_STATE_META_KEY)
    return RecordState(**state | {"version": Version(*state["version"])}) if state else RecordState()


def load_record(db: Database, subject: str) -> dict[str, Change]:
    body = db.fetch_value("SELECT body FROM records WHERE subject = ?", [subject])
    return _decode_record(db, body) if body else {}


def get_checksums(db: Database, subjects: list[str]) -> dict[str, int]:
    sql = "SELECT subject, checksum FROM records WHERE subject IN (SELECT value FROM json_each(?))"
    return dict(db.fetch_all(sql, [json.dumps(subjects)]))


def has_any_record(db: Database, subjects: list[str]) -> bool:
    sql = "SELECT 1 FROM records WHERE subject IN (SELECT value FROM json_each(?)) LIMIT 1"
    return bool(db.fetch_value(sql, [json.dumps(subjects)]))


def save_record(db: Database, state: RecordState, subject: str, record: Record) -> None:
    """Store `record`, or delete it if it is empty, and update `state`. The caller must save `state`."""
    checksum, position = compute_checksum(subject, record), _NO_POSITION
    previous_checksum = db.fetch_value("SELECT checksum FROM records WHERE subject = ?", [subject])
    if previous_checksum is not None:
        db.execute("DELETE FROM records WHERE subject = ?", [subject])
    if fields.is_shared(subject):
        state.checksum ^= (previous_checksum or 0) ^ checksum
    if record:
        if fields.is_person(subject):
            position, state.length = state.length, state.length + 1
        is_unconfirmed = any(map(is_follower_revocation, record.values()))
        row = [subject, position, checksum, is_unconfirmed, _encode_json(encode_changes(record.values()))]
        db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)


def allocate_template_page(db: Database, state: RecordState, person_id: str, hand_id: str) -> None:
    """Give the template of `hand_id` a page of its own, so that no other change sends the template again."""
    page = count_pages(state.length)
    state.length = (page + 1) * PAGE_POSITIONS
    db.execute("INSERT OR REPLACE INTO template_pages VALUES (?, ?, ?)", [hand_id, person_id, page])


def count_pages(length: int) -> int:
    return -(-length // PAGE_POSITIONS)


def list_subjects(db: Database) -> list[str]:
    """Return the subjects of all records, in the order in which the people were last changed."""
    return [subject for (subject,) in db.fetch_all("SELECT subject FROM records ORDER BY position")]


def list_pages_by_person(db: Database, start_position: int) -> dict[str, set[int]]:
    """Return the record and template pages of each person whose position is at least `start_position`."""
    sql = """SELECT r.subject, r.position, t.page FROM records r
             LEFT JOIN template_pages t ON t.person = r.subject WHERE r.position >= ?"""
    pages_by_person: dict[str, set[int]] = {}
    for person_id, position, template_page in db.iter_rows(sql, [start_position]):
        pages = pages_by_person.setdefault(person_id, {position // PAGE_POSITIONS})
        if template_page is not None:
            pages.add(template_page)
    return pages_by_person


def list_paged_templates(db: Database) -> list[tuple[str, str]]:
    """Return (hand id, person id) for each template that is not known to be corrupt."""
    return db.fetch_all("SELECT hand, person FROM template_pages")


def read_page(roster: RosterReader, page: int) -> dict[str, dict[str, Change]]:
    """Return the changes in `page` by person id: either whole records without templates, or one template."""
    sql = "SELECT person, hand FROM template_pages WHERE page = ?"
    for person_id, hand_id in roster.db.fetch_all(sql, [page]):
        template = export_templates(roster, person_id, [hand_id])
        return {person_id: template} if any(change.value for change in template.values()) else {}
    sql = "SELECT subject FROM records WHERE position >= ?1 * ?2 AND position < (?1 + 1) * ?2"
    rows = roster.db.fetch_all(sql, [page, PAGE_POSITIONS])
    return {person_id: export_record(roster.db, person_id) for (person_id,) in rows}


def export_record(db: Database, subject: str) -> dict[str, Change]:
    """Return the record of `subject` without its templates. Raise `CorruptDataError` if it is corrupt."""
    for checksum, body in db.fetch_all("SELECT checksum, body FROM records WHERE subject = ?", [subject]):
        if compute_checksum(subject, record := _decode_record(db, body)) != checksum:
            raise _build_corruption_error(db)
        return {field: change for field, change in record.items() if not field.startswith(fields.TEMPLATE)}
    return {}


def export_templates(
    roster: RosterReader, person_id: str, hand_ids: Container[str] | None = None
) -> dict[str, Change]:
    """Return the template changes of `hand_ids` (default: all of the person's). A corrupt template is ""."""
    templates = {
        f"{fields.TEMPLATE}/{hand.id}": b64encode(hand.template).decode()
        for hand in roster.get_person_hands(person_id)
        if hand_ids is None or hand.id in hand_ids
    }
    record = load_record(roster.db, person_id) if templates else {}
    return {
        field: Change(field, ZERO_VERSION, template, record[field].tag if field in record else "")
        for field, template in templates.items()
    }


def iter_follower_revocations(db: Database) -> Iterator[tuple[str, Change]]:
    """Yield (person id, change) for each stored revocation that a station has not confirmed, oldest first."""
    for subject, body in db.fetch_all(
        "SELECT subject, body FROM records WHERE unconfirmed ORDER BY position"
    ):
        for change in filter(is_follower_revocation, _decode_record(db, body).values()):
            yield subject, change


def recompute_checksum(db: Database, state: RecordState) -> None:
    rows = db.fetch_all("SELECT subject, checksum FROM records")
    state.checksum = reduce(xor, (checksum for subject, checksum in rows if fields.is_shared(subject)), 0)


def is_stream_sparse(db: Database, minimum_length: int) -> bool:
    """Return whether the stream is longer than `minimum_length`, and over three quarters of it is unused."""
    sql = "SELECT (SELECT count(*) FROM records) + ? * (SELECT count(*) FROM template_pages)"
    return load_state(db).length > max(minimum_length, 4 * int(db.fetch_value(sql, [PAGE_POSITIONS])))


def restart_stream(db: Database, state: RecordState) -> None:
    """Renumber the templates and records without gaps, as a new stream, and save `state`."""
    state.stream, state.length = generate_id(), 0
    db.execute("DELETE FROM template_pages")
    for person_id, hand_id in db.fetch_all("SELECT person, id FROM hands"):
        allocate_template_page(db, state, person_id, hand_id)
    person_ids = list(filter(fields.is_person, list_subjects(db)))
    db.execute_many("UPDATE records SET position = ? WHERE subject = ?", enumerate(person_ids, state.length))
    state.length += len(person_ids)
    state.save(db)


def _decode_record(db: Database, body: str) -> dict[str, Change]:
    try:
        return decode_changes(json.loads(body))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _build_corruption_error(db) from None


def _build_corruption_error(db: Database) -> CorruptDataError:
    return CorruptDataError(f"{db.path} is corrupt (a row of the table 'records')", "run `handgate doctor`")
