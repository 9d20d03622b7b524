"""The schema migrations of roster.db. A `revision` column identifies the change that last wrote the row."""

from edge.store.database import Schema

SCHEMA: Schema = {
    "people": """
        CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE people (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            name_key TEXT NOT NULL UNIQUE,
            consent TEXT NOT NULL,
            consented TEXT NOT NULL,
            consent_taken_by TEXT NOT NULL,
            suspended INTEGER NOT NULL DEFAULT 0,
            access TEXT NOT NULL DEFAULT '{}',
            last_used TEXT,
            idle_since TEXT, -- by a trusted clock; NULL until one has seen the last use or enrolment
            revision INTEGER NOT NULL
        );
        CREATE INDEX people_by_revision ON people (revision);
        CREATE TABLE hands (
            id TEXT PRIMARY KEY,
            person TEXT NOT NULL REFERENCES people (id),
            label TEXT NOT NULL,
            duress INTEGER NOT NULL,
            format INTEGER NOT NULL,
            enrolled TEXT NOT NULL,
            sealed_key BLOB NOT NULL, -- this hand's own key, sealed with the template key
            revision INTEGER NOT NULL
        );
        CREATE INDEX hands_by_person ON hands (person);
        CREATE INDEX hands_by_revision ON hands (revision);
        CREATE TABLE templates (
            hand TEXT PRIMARY KEY REFERENCES hands (id) ON DELETE CASCADE,
            sealed BLOB NOT NULL
        );
        CREATE TABLE codes (
            hash TEXT PRIMARY KEY,
            person TEXT NOT NULL REFERENCES people (id),
            duress INTEGER NOT NULL,
            UNIQUE (person, duress)
        );
        CREATE TABLE rules (
            kind TEXT NOT NULL, name TEXT NOT NULL, document TEXT NOT NULL, PRIMARY KEY (kind, name)
        );
        CREATE TABLE removed_hands (id TEXT PRIMARY KEY, revision INTEGER NOT NULL);
        CREATE TABLE erased (id TEXT PRIMARY KEY, revision INTEGER NOT NULL);
        CREATE TABLE outbox (id TEXT NOT NULL, entries TEXT NOT NULL);
    """,
    "cards": """
        ALTER TABLE people ADD COLUMN card TEXT; -- format:facility:number, for an access panel
        CREATE UNIQUE INDEX people_by_card ON people (card);
    """,
    # SQLite can drop the UNIQUE constraint on name_key only by recreating the table.
    "members": """
        PRAGMA defer_foreign_keys = ON;
        CREATE TEMP TABLE old_people AS SELECT * FROM people ORDER BY rowid;
        DROP TABLE people;
        CREATE TABLE people (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            name_key TEXT NOT NULL,
            consent TEXT, -- the latest; NULL until a hand is enrolled
            consented TEXT,
            consent_taken_by TEXT,
            suspended INTEGER NOT NULL DEFAULT 0,
            access TEXT NOT NULL,
            last_used TEXT,
            idle_since TEXT, -- by a trusted clock; NULL until one has seen the last use or enrolment
            revision INTEGER NOT NULL,
            member TEXT,
            member_key TEXT UNIQUE,
            imported INTEGER NOT NULL DEFAULT 0,
            unlisted INTEGER NOT NULL DEFAULT 0
        );
        CREATE INDEX people_by_revision ON people (revision);
        CREATE INDEX people_by_name ON people (name_key);
        INSERT INTO people
            SELECT id, name, name_key, consent, consented, consent_taken_by, suspended, access, last_used,
                   idle_since, revision, NULL, NULL, 0, 0 FROM old_people ORDER BY rowid;
        CREATE TABLE cards (
            id TEXT PRIMARY KEY,
            person TEXT NOT NULL REFERENCES people (id),
            number TEXT NOT NULL, -- format:facility:number
            value INTEGER, -- what the keypad finds it by; NULL if it is only for a panel
            imported INTEGER NOT NULL,
            lost INTEGER NOT NULL
        );
        CREATE INDEX cards_by_person ON cards (person);
        CREATE UNIQUE INDEX cards_by_number ON cards (number) WHERE NOT lost;
        CREATE UNIQUE INDEX cards_by_value ON cards (value) WHERE NOT lost;
        INSERT INTO cards SELECT id || '-card', id, card, NULL, 0, 0 FROM old_people WHERE card IS NOT NULL;
        DROP TABLE old_people;
        ALTER TABLE codes ADD COLUMN id TEXT;
        UPDATE codes SET id = person || CASE WHEN duress THEN '-duress' ELSE '-code' END;
        CREATE UNIQUE INDEX codes_by_id ON codes (id);
        ALTER TABLE hands ADD COLUMN consent TEXT;
        ALTER TABLE hands ADD COLUMN consented TEXT;
        ALTER TABLE hands ADD COLUMN consent_taken_by TEXT;
        UPDATE hands SET (consent, consented, consent_taken_by) =
            (SELECT consent, consented, consent_taken_by FROM people WHERE id = hands.person);
    """,
    # The mirror table, whose rows a later migration must keep up to date. See edge.store.row_mirror.
    "spares": "CREATE TABLE spares (crc INTEGER NOT NULL, key TEXT PRIMARY KEY, copy TEXT NOT NULL);",
    # The versions of commit a0f3761, which `edge.store.roster.migration` reads and then deletes.
    "stamps": """
        CREATE TABLE stamps (
            owner TEXT NOT NULL, subject TEXT NOT NULL, line TEXT NOT NULL, seq INTEGER NOT NULL, lacks TEXT,
            PRIMARY KEY (owner, subject)
        );
    """,
    # See edge.store.roster.record_store. `edge.store.roster.migration` fills these tables.
    "records": """
        CREATE TABLE records (
            subject TEXT PRIMARY KEY,
            position INTEGER NOT NULL,
            checksum INTEGER NOT NULL,
            unconfirmed INTEGER NOT NULL, -- whether it has a follower's revocation without a station's tag
            body TEXT NOT NULL
        );
        CREATE INDEX records_by_position ON records (position);
        CREATE INDEX unconfirmed_records ON records (position) WHERE unconfirmed;
        CREATE TABLE template_pages (hand TEXT PRIMARY KEY, person TEXT NOT NULL, page INTEGER NOT NULL);
        CREATE INDEX template_pages_by_person ON template_pages (person);
        CREATE INDEX template_pages_by_page ON template_pages (page);
    """,
    "removed_cards": "CREATE INDEX removed_cards_by_value ON cards (value) WHERE lost;",
}
