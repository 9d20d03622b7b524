"""Pins the names that are written to disk. tests/upgrade checks that earlier files can still be read."""

import hashlib
import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from edge.domain.changes import Change, encode_changes
from edge.domain.hash_chain import Head
from edge.domain.people import AssignedCard
from edge.domain.settings.integrity import SettingsSnapshot
from edge.domain.versions import Version
from edge.store.roster.outbox import LogCursor
from edge.store.site_paths import SitePaths
from models.matching.sketch import SKETCH_VERSION
from models.matching.template import TEMPLATE_FORMAT
from tests.interfaces.pinning import assert_pinned, decrypt, list_json_key_paths, list_key_paths, mask_ids
from tests.interfaces.scenario import PASSPHRASE
from tests.support.storage import execute_sql, make_site, run_cli

DATABASES = ("front/roster.db", "front/audit.db", "front/doors.db", "front/cache.db", "auditor.db")


def test_file_names(scenario):
    assert_pinned("files.txt", {"site": {mask_ids(str(path)) for path in scenario.running_files}})
    paths = SitePaths(Path())
    transient_paths = [
        paths.restore_staging,
        paths.restore_committed,
        paths.upgrade_snapshot,
        paths.partial_upgrade_snapshot,
    ]
    assert [*map(str, transient_paths)] == [
        "restore.draft",
        "restore.ready",
        "upgrade.saved",
        "upgrade.scrap",
    ]


def test_tables_columns_and_migrations(scenario):
    names = {}
    for database in DATABASES:
        path = scenario.directory / database
        objects = execute_sql(path, "SELECT type, name FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
        names[database] = {f"{kind}:{name}" for kind, name in objects if kind in ("index", "trigger")}
        for kind, name in objects:
            if kind in ("table", "view"):
                columns = execute_sql(path, "SELECT name FROM pragma_table_info(?)", [name])
                names[f"{database} {name}"] = {column for (column,) in columns}
            if name == "_sqlite_migrations":
                rows = execute_sql(path, "SELECT migration_set, name FROM _sqlite_migrations")
                names[f"{database} migrations"] = {"/".join(row) for row in rows}
    assert_pinned("schemas.txt", names)


def test_keys_of_stored_documents(scenario):
    names = defaultdict(set)
    for database in ("front/roster.db", "side/roster.db", "front/audit.db", "auditor.db"):
        rows = execute_sql(scenario.directory / database, "SELECT key, value FROM meta")
        for key, value in scenario.running_meta if database == "front/audit.db" else rows:
            names[f"{database} meta {mask_ids(key)}"] = list_json_key_paths([value])
    for site_name in ("front", "side"):
        roster = scenario.directory / site_name / "roster.db"
        for kind, name, document in execute_sql(roster, "SELECT kind, name, document FROM rules"):
            names[f"rule {kind} {mask_ids(name)}"] |= list_json_key_paths([document])
        names["records.body"] |= list_json_key_paths(
            row[0] for row in execute_sql(roster, "SELECT body FROM records")
        )
        names["people.access"] |= list_json_key_paths(
            row[0] for row in execute_sql(roster, "SELECT access FROM people")
        )
    operator_files = scenario.directory.glob("front/console/*.operator")
    names["operator"] = list_json_key_paths(path.read_text() for path in operator_files)
    assert_pinned("documents.txt", names)


def test_keys_of_a_pending_change(tmp_path):
    site_path = make_site(tmp_path / "site", "Hand A")
    with closing(sqlite3.connect(site_path / "roster.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        run_cli(site_path, "access", "Hand A", "--expires", "2020-01-01")
        line = (site_path / "pending").read_bytes().split(b"\n")[1]
    assert_pinned("pending.txt", {"pending": list_json_key_paths([line[8:]])})


def test_backup_keys_and_encryption_labels(scenario):
    with (scenario.directory / "second.backup").open("rb") as file:
        assert file.read(17) == b"handgate backup\n\x02"
        cost, salt = file.read(1)[0], file.read(16)
        key = hashlib.scrypt(PASSPHRASE.encode(), salt=salt, n=2**cost, r=8, p=1, maxmem=2**30, dklen=32)
        parts = []
        while size := int.from_bytes(file.read(4)):
            parts.append(json.loads(decrypt(key, file.read(size), f"part {len(parts)}")))
    assert_pinned("backup.txt", {"header": list_key_paths(parts[0]), "parts": list_key_paths(parts[1:])})


def test_roster_encryption_labels(scenario):
    site_path = scenario.directory / "front"
    meta = {
        key: json.loads(value)
        for key, value in execute_sql(site_path / "roster.db", "SELECT key, value FROM meta")
    }
    template_key = (site_path / "keys" / f"{meta['template_key']}.key").read_bytes()
    assert decrypt(template_key, bytes.fromhex(meta["code_key"]), "the code key")
    query = "SELECT id, person, sealed_key, sealed FROM hands JOIN templates ON hand = id"
    [(hand, person, sealed_key, sealed_template)] = execute_sql(site_path / "roster.db", query)
    label = f"hand {hand} of person {person}, format {TEMPLATE_FORMAT}"
    hand_key = decrypt(template_key, sealed_key, label)
    assert decrypt(hand_key, sealed_template, label)
    [(sealed_sketch,)] = execute_sql(site_path / "cache.db", "SELECT sealed FROM cache WHERE id = ?", [hand])
    assert decrypt(
        hand_key, sealed_sketch, f"sketch {SKETCH_VERSION} from format {TEMPLATE_FORMAT} of {label}"
    )


def test_field_order_of_tuples_that_are_stored_as_arrays():
    tuples = [
        Head(base_seq=0, base_hash=1, seq=2, hash=3, stretch=4, key=5, signature=6),
        AssignedCard(id=0, number=1, at_keypad=2, imported=3),
        LogCursor(seq=0, hash=1, log_segment=2),
        Version(epoch=0, counter=1),
        SettingsSnapshot(text=0, modified_ns=1, values=2),
    ]
    for value in tuples:
        assert list(value) == list(range(len(value))), value
    change = Change("field", Version(epoch=0, counter=1), value=2, tag="3")
    assert encode_changes([change]) == {"field": [0, 1, 2, "3"]}
