"""SQL fragments for the `events` table of the log, the forwarded events and the audit archive."""

from typing import get_type_hints

from edge.domain.events import VOIDING_TYPES, StoredEvent

_SQL_TYPES = {int: "INTEGER NOT NULL", str: "TEXT NOT NULL", str | None: "TEXT", float | None: "REAL"}

COLUMNS = ", ".join(StoredEvent._fields)
PLACEHOLDERS = ", ".join("?" * len(StoredEvent._fields))
COLUMN_DEFINITIONS = ", ".join(
    f"{name} {_SQL_TYPES[field_type]}" for name, field_type in get_type_hints(StoredEvent).items()
)

# SQL expressions: whether an event voids a grant, and the sequence number of that grant.
VOIDS_GRANT_SQL = (
    f"""type IN {VOIDING_TYPES} AND (instr(detail, '"withdraws"') OR instr(detail, '"grant"'))"""
)
VOIDED_SEQ_SQL = """iif(json_valid(detail),
                    coalesce(json_extract(detail, '$.withdraws'), json_extract(detail, '$.grant')), 0)"""
