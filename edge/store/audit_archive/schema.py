"""The schema migrations of the audit archive."""

from edge.store.database import Schema
from edge.store.log.columns import COLUMN_DEFINITIONS, VOIDED_SEQ_SQL, VOIDS_GRANT_SQL

APPLICATION_ID = 0x68674C47

SCHEMA: Schema = {
    "ledger": f"""
        PRAGMA application_id = {APPLICATION_ID};
        CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE doors (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL,
            url TEXT UNIQUE,
            fingerprint TEXT NOT NULL,
            key TEXT NOT NULL UNIQUE,
            pulled TEXT,
            head TEXT, -- the last signed head that the events were checked against, as JSON
            verified_id INTEGER NOT NULL DEFAULT 0 -- later events are from a pull that has not finished
        );
        CREATE TABLE events (
            id INTEGER PRIMARY KEY,
            door_id INTEGER NOT NULL REFERENCES doors (id),
            {COLUMN_DEFINITIONS},
            UNIQUE (door_id, stretch, seq)
        );
        CREATE INDEX events_by_type ON events (type);
        CREATE INDEX events_by_time ON events (time);
        CREATE TABLE names (
            door_id INTEGER NOT NULL REFERENCES doors (id),
            person TEXT NOT NULL,
            name TEXT NOT NULL,
            shown TEXT NOT NULL, -- with control characters spelt out, for the views
            PRIMARY KEY (door_id, person)
        );
        CREATE TABLE findings (
            time TEXT NOT NULL, door_id INTEGER NOT NULL REFERENCES doors (id), finding TEXT NOT NULL
        );
        CREATE VIEW log AS
            SELECT e.time, e.door, e.type, n.shown AS name, e.reason, e.spectrum, e.score, e.ms, e.actor,
                   e.detail, e.clock_trusted, e.person, e.stretch, e.seq, e.door_id, e.id
            FROM events e JOIN doors d ON d.id = e.door_id AND e.id <= d.verified_id
            LEFT JOIN names n ON n.door_id = e.door_id AND n.person = e.person;
        CREATE VIEW decisions AS
            SELECT time, door, type, name, reason, spectrum, score, ms, clock_trusted, person
            FROM log WHERE type IN ('granted', 'denied');
        CREATE VIEW changes AS
            SELECT time, door, actor, type, name, reason, detail, clock_trusted, person
            FROM log WHERE actor IS NOT NULL;
        CREATE VIEW daily AS
            SELECT substr(time, 1, 10) AS day_utc, door,
                   sum(type = 'granted') AS granted, sum(type = 'denied') AS denied
            FROM decisions GROUP BY 1, 2;
        CREATE VIEW stretches AS
            SELECT door_id, max(door) AS door, stretch, min(seq) AS first_seq, max(seq) AS last_seq,
                   min(time) AS first_time, max(time) AS last_time, count(*) AS events
            FROM log GROUP BY door_id, stretch ORDER BY min(id);
    """,
}

# Run after each pull. These statements are not a migration, because an archive to which they have not been
# applied must still open read-only.
POST_PULL_STATEMENTS = (
    # Creating this index afterwards is many times faster than updating it during the first pull.
    "CREATE INDEX IF NOT EXISTS events_by_person ON events (person)",
    "DROP VIEW IF EXISTS decisions",
    f"""CREATE VIEW decisions AS
        SELECT time, door, type, name, reason, spectrum, score, ms, clock_trusted, person
        FROM log WHERE type IN ('granted', 'denied')
        AND id NOT IN (
            SELECT id FROM events WHERE (door_id, stretch, seq) IN (
                SELECT door_id, stretch, {VOIDED_SEQ_SQL} FROM log WHERE {VOIDS_GRANT_SQL}))""",
)
