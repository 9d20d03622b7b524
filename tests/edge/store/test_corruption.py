"""Tests that a corrupt row grants no access, affects at most one person, and is reported with a remedy."""

import random
import shutil
from contextlib import closing

import pytest

from edge.errors import HandgateError
from edge.site import Site, integrity_checks
from edge.store.database import Database
from edge.store.roster.record_store import export_templates
from edge.store.roster.rules import read_rules
from edge.store.roster.schema import SCHEMA
from edge.store.row_mirror import RowMirror
from tests.support.fault_injection import hold_write_lock
from tests.support.storage import enrol_people, execute_sql, flip_bit, make_site, make_template, run_cli

PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "a long passphrase"}
PERSON_B_CONDITION = "person = (SELECT id FROM people WHERE name = 'Hand B')"


@pytest.fixture(scope="module")
def original_path(tmp_path_factory):
    path = make_site(tmp_path_factory.mktemp("original") / "site", "Hand A", "Hand B")
    run_cli(path, "schedule", "set", "office", "mon-fri 08:00-18:00")
    run_cli(path, "group", "set", "staff", "--schedule", "office")
    run_cli(path, "holiday", "add", "Christmas", "2090-12-25")
    run_cli(path, "access", "Hand B", "--group", "staff", "--expires", "2091-03-31")
    for name, code, card in (("Hand A", "48151623", "12:3456"), ("Hand B", "73920418", "12:3457")):
        run_cli(path, "code", "set", name, stdin=code)
        run_cli(path, "card", "add", name, stdin=card)
    run_cli(path, "people", "suspend", "Hand B")
    run_cli(path, "lockdown", "on")
    return path


@pytest.fixture
def path(original_path, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.operations.backup.archive.COST", 4)
    return shutil.copytree(original_path, tmp_path / "site", ignore=shutil.ignore_patterns("*-shm"))


def read_access_state(path):
    with Site(path) as site:
        site.check_integrity()
        roster = site.roster
        records = {
            person_id: (roster.get_person(person_id), export_templates(roster, person_id))
            for person_id in roster.list_person_ids()
        }
        return (
            records,
            read_rules(roster),
            [roster.find_code_owner(code) for code in ("48151623", "73920418")],
        )


def get_corruption_notice(path, find_corruption):
    with Site(path) as site:
        problem = find_corruption(site)
        return integrity_checks.insert_person_names(site, str(problem), problem.person_ids if problem else ())


NOTICES_BY_CORRUPTION = {
    "UPDATE people SET suspended = 0": "record of Hand B",
    "UPDATE people SET access = replace(access, '2091', '2099')": "record of Hand B",
    "UPDATE people SET access = '{' WHERE suspended": "record of Hand B",
    "UPDATE people SET name = CAST(x'48ff' AS TEXT) WHERE suspended": "record of Hand B",
    "UPDATE people SET id = 'f' || id WHERE suspended": "record of Hand B",
    f"UPDATE hands SET sealed_key = zeroblob(60) WHERE {PERSON_B_CONDITION}": "hands of Hand B",
    f"UPDATE codes SET duress = 1 WHERE {PERSON_B_CONDITION}": "codes of Hand B",
    f"UPDATE cards SET value = value + 2 WHERE {PERSON_B_CONDITION}": "cards of Hand B",
    "UPDATE rules SET document = replace(document, '18:00', '19:00')": "schedule office",
    "UPDATE rules SET kind = 'holidax' WHERE kind = 'holiday'": "holiday Christmas",
    "DELETE FROM rules WHERE name = 'lockdown'": "mode lockdown",
    "UPDATE meta SET value = '\"00\"' WHERE key = 'code_key'": "roster (meta)",
    "UPDATE spares SET copy = replace(copy, '2091', '2099')": "record of Hand B",
    "DELETE FROM spares": "the ",
}


@pytest.mark.parametrize("statement", NOTICES_BY_CORRUPTION)
def test_corrupt_row_is_repaired_and_reported_until_next_backup(original_path, path, tmp_path, statement):
    execute_sql(path / "roster.db", statement)
    assert read_access_state(path) == read_access_state(original_path)
    notice = get_corruption_notice(path, integrity_checks.check_rows)
    assert NOTICES_BY_CORRUPTION[statement] in notice and "handgate backup" in notice
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    assert get_corruption_notice(path, integrity_checks.check_rows) == "None"


def test_bit_flip_in_rows_or_indexes_changes_no_access_right(original_path, path):
    """Flip 60 random bits, one at a time, and check that no flip changes the access rights.

    Fewer than 10 flips may raise an error, because a corrupt SQLite page structure cannot be repaired.
    """
    expected = read_access_state(original_path)
    content, rng = (path / "roster.db").read_bytes(), random.Random(1)
    tables = "('people', 'hands', 'codes', 'cards', 'rules', 'spares')"
    pages = execute_sql(path / "roster.db", f"SELECT rootpage FROM sqlite_master WHERE tbl_name IN {tables}")
    offsets = [
        offset for (page,) in pages for offset in range(page * 4096 - 4096, page * 4096) if content[offset]
    ]
    failure_count = 0
    for offset in rng.sample(offsets, 60):
        shutil.rmtree(path)
        shutil.copytree(original_path, path)
        flip_bit(path / "roster.db", offset, 1 << rng.randrange(8))
        try:
            assert read_access_state(path) == expected, offset
        except HandgateError as error:
            assert "restore a backup" in str(error)
            failure_count += 1
    assert failure_count < 10


def test_update_does_not_copy_corrupt_values_to_mirror(path):
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand B").id
        execute_sql(path / "roster.db", "UPDATE people SET suspended = 0")
        site.roster.record_use(person_id)
        with site.roster.change("test") as change:
            change.rename_person(person_id, "Hand C")
        assert site.roster.find_person(person_id).suspended


def test_meta_update_survives_repair_after_bit_flip_in_key(path):
    with Site(path) as site:
        site.roster.db.set_meta("example_key", "old")
    flip_bit(path / "roster.db", b'example_key"old"')
    with closing(Database(path / "roster.db", SCHEMA)) as db:
        db.set_meta("example_key", "new")
    with Site(path) as site:
        site.roster.repair_rows(check_indexes=True)
        assert site.roster.db.get_meta("example_key") == "new"


def test_row_is_repaired_despite_concurrent_write(path, monkeypatch):
    with Site(path) as site, Site(path) as other_site:
        person_id = site.roster.get_person_by_name("Hand B").id
        scan_tables, writer_dbs = RowMirror.scan_tables, [other_site.roster.db]

        def scan_then_write(mirror):
            result = scan_tables(mirror)
            while writer_dbs:
                writer_dbs.pop().set_meta("written", True)
            return result

        monkeypatch.setattr(RowMirror, "scan_tables", scan_then_write)
        execute_sql(path / "roster.db", "UPDATE people SET suspended = 0")
        site.check_integrity()
        assert site.roster.get_person(person_id).suspended and site.roster.db.get_meta("written")


def test_site_check_passes_with_corrupt_row_while_roster_is_locked(path):
    with Site(path) as site:
        person_ids = [site.roster.get_person_by_name(name).id for name in ("Hand A", "Hand B")]
        execute_sql(path / "roster.db", "UPDATE people SET suspended = 0")
        with hold_write_lock(path / "roster.db"), site.roster.db.busy_timeout(0):
            site.check_integrity()
            assert [site.roster.db.has_valid_rows([person_id]) for person_id in person_ids] == [True, False]


@pytest.mark.parametrize("replace_arguments", ["'[{', '[z'", "'person_erased', 'person_erasdd'"])
def test_corrupt_outbox_batch_does_not_block_later_changes(path, replace_arguments):
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand A").id
        with (
            hold_write_lock(path / "audit.db"),
            site.roster.change("test", is_replication=True, nonblocking=True) as change,
        ):
            change.erase_person(person_id)
    execute_sql(path / "roster.db", f"UPDATE outbox SET entries = replace(entries, {replace_arguments})")
    run_cli(path, "lockdown", "off")
    assert "before they were written" in get_corruption_notice(path, integrity_checks.check_rows)
    with Site(path) as site:
        assert [*site.audit.get_names().values()] == [*site.roster.get_names().values()] == ["Hand B"]


@pytest.mark.parametrize("copy_index", [0, 1])
def test_bit_flip_in_one_outbox_copy_does_not_alter_logged_event(path, copy_index):
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand A").id
        with (
            hold_write_lock(path / "audit.db"),
            site.roster.change("test", is_replication=True, nonblocking=True) as change,
        ):
            change.set_access(person_id, {"expires": "2020-01-01"})
    [(text,)] = execute_sql(path / "roster.db", "SELECT entries FROM outbox")
    offset = (text.index, text.rindex)[copy_index]("2020-01-01") + 2
    execute_sql(
        path / "roster.db", "UPDATE outbox SET entries = ?", [f"{text[:offset]}6{text[offset + 1 :]}"]
    )
    run_cli(path, "lockdown", "off")
    logged_event = run_cli(path, "audit", "list", "--json", "--type", "access_changed").rows[-1]
    assert logged_event["detail"] == {"access": {"expires": "2020-01-01"}}


def test_restore_does_not_merge_corrupt_row(original_path, path, tmp_path):
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    run_cli(path, "code", "set", "Hand B", stdin="59017342")
    execute_sql(path / "roster.db", f"UPDATE codes SET duress = 1 WHERE {PERSON_B_CONDITION}")
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    with Site(path) as site:
        assert not site.roster.find_code_owner("59017342").duress


def corrupt_record_and_mirror(path):
    execute_sql(path / "roster.db", "UPDATE records SET body = replace(body, 'Hand B', 'Hand X')")
    execute_sql(
        path / "roster.db",
        "UPDATE spares SET copy = replace(copy, 'Hand B', 'Hand Y') WHERE key GLOB 'records*'",
    )


@pytest.mark.parametrize(
    ("table", "assignment"),
    [("people", "suspended = 0"), ("codes", "duress = duress + 4"), ("cards", "value = value + 64")],
)
def test_corrupt_row_and_mirror_are_rebuilt_from_record(original_path, path, table, assignment):
    execute_sql(path / "roster.db", f"UPDATE {table} SET {assignment}")
    execute_sql(path / "roster.db", f"UPDATE spares SET copy = copy || ' ' WHERE key GLOB '{table}*'")
    assert read_access_state(path) == read_access_state(original_path)


def test_corrupt_row_mirror_and_record_suspend_one_person_until_restore(path, tmp_path):
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    run_cli(path, "people", "resume", "Hand B")
    before = read_access_state(path)
    execute_sql(path / "roster.db", "UPDATE people SET access = replace(access, '2091', '2099')")
    execute_sql(path / "roster.db", "UPDATE spares SET copy = replace(copy, '2091', '2098')")
    corrupt_record_and_mirror(path)
    assert [row["suspended"] for row in run_cli(path, "people", "list", "--json").rows] == [False, True]
    run_cli(path, "backup", tmp_path / "later", **PASSPHRASE_ENV)
    assert "revoked the record of Hand B" in get_corruption_notice(path, integrity_checks.check_rows)
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    assert read_access_state(path) == before
    with Site(path) as site:
        assert not integrity_checks.check_rows(site)


def test_lost_code_is_reported_until_replaced(path, tmp_path):
    execute_sql(path / "roster.db", f"UPDATE codes SET duress = duress + 4 WHERE {PERSON_B_CONDITION}")
    [(person_id,)] = execute_sql(path / "roster.db", "SELECT id FROM people WHERE name = 'Hand B'")
    execute_sql(
        path / "roster.db",
        "UPDATE spares SET copy = copy || ' ' WHERE key GLOB 'codes*' AND instr(copy, ?)",
        [person_id],
    )
    corrupt_record_and_mirror(path)
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    assert "revoked the codes of Hand B" in get_corruption_notice(path, integrity_checks.check_rows)
    run_cli(path, "code", "set", "Hand B", stdin="59017342")
    with Site(path) as site:
        assert not integrity_checks.check_rows(site)


@pytest.mark.parametrize("set_clause", ["SET sealed = zeroblob(99)", "SET sealed = 'text'", "SET hand = 'f'"])
def test_corrupt_template_does_not_block_backup_restore_rotation_or_erasure(path, tmp_path, set_clause):
    execute_sql(
        path / "roster.db",
        f"UPDATE templates {set_clause} WHERE hand IN (SELECT id FROM hands WHERE {PERSON_B_CONDITION})",
    )
    assert "Hand B" in run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV).err
    run_cli(path, "key", "rotate")
    run_cli(tmp_path / "new", "restore", tmp_path / "backup", **PASSPHRASE_ENV)
    for site_path in (path, tmp_path / "new"):
        notice = get_corruption_notice(
            site_path, lambda site: integrity_checks.check_templates(site, site.roster.find_corrupt_hands())
        )
        assert "Hand B" in notice and "--replace" in notice and "Hand A" not in notice
        run_cli(site_path, "people", "erase", "Hand B", "--yes")
        with Site(site_path) as site:
            assert [hand.template for hand in site.roster.iter_hands()] == [make_template("Hand A")]
            assert not site.roster.find_corrupt_hands()


@pytest.mark.parametrize(
    "assignment",
    [
        "detail = replace(detail, '2091', '2099')",
        "detail = '{'",
        "detail = CAST(x'7bff' AS TEXT)",
        "time = 'x'",
        "actor = x'41'",
    ],
)
def test_corrupt_event_blocks_no_command_and_grants_no_access(path, tmp_path, assignment):
    run_cli(path, "people", "resume", "Hand B")
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    run_cli(path, "access", "Hand B", "--expires", "2091-01-31")
    [(seq,)] = execute_sql(path / "audit.db", "SELECT max(seq) FROM events WHERE type = 'access_changed'")
    with Site(path) as site:
        enrol_people(site, "Hand C")
    execute_sql(path / "audit.db", f"UPDATE events SET {assignment} WHERE seq = {seq}")
    notice = get_corruption_notice(path, integrity_checks.check_log)
    assert f"event {seq}" in notice and "audit restart" in notice
    for command in (["list"], ["list", "--json"], ["export"]):
        run_cli(path, "audit", *command)
    run_cli(path, "backup", tmp_path / "later", **PASSPHRASE_ENV)
    run_cli(tmp_path / "new", "restore", tmp_path / "later", **PASSPHRASE_ENV)
    (path / "roster.db").unlink()
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    for site_path in (path, tmp_path / "new"):
        with Site(site_path) as site:
            person = site.roster.get_person_by_name("Hand B")
            assert person.access["expires"] == ("2091-03-31" if site_path == path else "2091-01-31")
            assert not site.roster.get_person_by_name("Hand A").suspended


def test_restore_recovers_corrupt_template(path, tmp_path):
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    run_cli(path, "code", "set", "Hand B", stdin="59017342")
    execute_sql(path / "roster.db", "UPDATE templates SET sealed = zeroblob(99)")
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    with Site(path) as site:
        templates = {hand.template for hand in site.roster.iter_hands()}
        assert templates == {make_template("Hand A"), make_template("Hand B")}
