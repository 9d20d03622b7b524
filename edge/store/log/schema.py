"""The schema migrations of audit.db. The hash chain covers only the `events` table."""

from edge.store.database import Schema
from edge.store.log.columns import COLUMN_DEFINITIONS

SCHEMA: Schema = {
    "events": f"""
        CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE events ({COLUMN_DEFINITIONS}, PRIMARY KEY (seq));
        CREATE INDEX events_by_time ON events (time);
        CREATE INDEX events_by_type ON events (type);
        CREATE INDEX events_by_person ON events (person) WHERE person IS NOT NULL;
        CREATE TABLE names (person TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;
        CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, created TEXT NOT NULL);
    """,
    # The `days` table stores the first seq after each change of date. Time is not monotonic in `seq`, because
    # clocks jump. The table narrows a search by time as an index on `time` would, but has only one row per
    # day.
    "days": """
        DROP INDEX events_by_time;
        CREATE TABLE days (first_seq INTEGER PRIMARY KEY, day TEXT NOT NULL);
        INSERT INTO days SELECT seq, day FROM (
            SELECT seq, substr(time, 1, 10) AS day, lag(substr(time, 1, 10)) OVER (ORDER BY seq) AS before
            FROM events
        ) WHERE day IS NOT before;
        CREATE TRIGGER note_day AFTER INSERT ON events
        WHEN substr(new.time, 1, 10) IS NOT (SELECT day FROM days ORDER BY first_seq DESC LIMIT 1)
        BEGIN
            INSERT OR REPLACE INTO days VALUES (new.seq, substr(new.time, 1, 10));
        END;
    """,
    # See `edge.store.log.alarms`. Only duress was latched before, for 15 days, so only that is carried over.
    # A station also stores its acknowledgements of other doors' duress, which those doors have not received.
    "alarms": """
        CREATE TABLE alarms (
            id TEXT PRIMARY KEY, door TEXT NOT NULL, kind TEXT NOT NULL, outage_id TEXT NOT NULL,
            person_ids TEXT NOT NULL, first_time TEXT NOT NULL, last_time TEXT NOT NULL,
            count INTEGER NOT NULL, acknowledged_count INTEGER NOT NULL, acknowledged_by TEXT NOT NULL
        );
        CREATE INDEX alarms_by_kind ON alarms (door, kind);
        CREATE INDEX open_alarms ON alarms (door) WHERE count > acknowledged_count;
        CREATE TEMP TABLE recent AS
        WITH cutoff (since) AS (
            SELECT strftime('%Y-%m-%dT%H:%M:%fZ', time, '-15 days') FROM events
            WHERE clock_trusted ORDER BY seq DESC LIMIT 1
        )
        SELECT hash, time, door, type, person, actor, iif(json_valid(detail), detail, '{}') AS detail
        FROM events NOT INDEXED
        WHERE seq >= (SELECT min(first_seq) FROM days, cutoff WHERE day >= substr(since, 1, 10))
        AND time >= (SELECT since FROM cutoff)
        AND (type = 'duress_acknowledged'
             OR type IN ('granted', 'denied') AND (reason = 'duress' OR instr(detail, '"duress": true')));
        INSERT OR IGNORE INTO alarms
        SELECT substr(json_extract(detail, '$.event'), 1, 12),
               iif(json_extract(detail, '$.door') = door, '', json_extract(detail, '$.door')),
               'duress', '', ifnull(person, ''), time, time, 1, 1, ifnull(actor, '')
        FROM recent WHERE type = 'duress_acknowledged';
        INSERT OR IGNORE INTO alarms
        SELECT substr(hash, 1, 12), '', 'duress', '', ifnull(person, ''), time, time, 1, 0, ''
        FROM recent WHERE type != 'duress_acknowledged';
        DROP TABLE recent;
    """,
}
