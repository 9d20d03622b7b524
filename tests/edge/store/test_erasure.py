import random
import subprocess
from unittest.mock import Mock

import pytest

from edge.domain.cards import parse_card
from edge.domain.people import LOST, UNLISTED
from edge.site import Site
from edge.store.database import Database
from edge.store.log.verify import verify_log
from tests.support.crash_injection import iter_crash_states
from tests.support.fault_injection import hold_read_lock
from tests.support.storage import (
    enrol_people,
    execute_sql,
    find_files_containing,
    list_event_types,
    make_site,
    make_template,
    run_cli,
)


def read_all_files(directory):
    return subprocess.run(
        ["find", directory, "-type", "f", "-exec", "cat", "{}", "+"], capture_output=True
    ).stdout


def test_erasure_removes_data_from_all_files_while_site_is_open(tmp_path):
    rng = random.Random(1)
    names = [f"Name-{rng.getrandbits(64):016x}-{'x' * rng.randrange(150)}" for _ in range(600)]
    with Site(make_site(tmp_path / "site")) as site:
        person_ids = [
            person_id
            for start in range(0, 600, 100)
            for person_id in enrol_people(site, *names[start : start + 100])
        ]
        names_to_erase = dict(rng.sample(list(zip(person_ids, names, strict=True)), 300))
        sealed_key_sql = "SELECT person, sealed_key FROM hands"
        secrets = [name[5:21].encode() for name in names_to_erase.values()]
        secrets += [row[1] for row in site.roster.db.fetch_all(sealed_key_sql) if row[0] in names_to_erase]
        before = read_all_files(site.path)
        assert all(secret in before for secret in secrets)

        with site.roster.change("test") as change:
            for person_id in names_to_erase:
                change.erase_person(person_id)

        after = read_all_files(site.path)
        assert [secret for secret in secrets if secret in after] == []
        assert sum(1 for _ in site.roster.iter_hands()) == len(site.audit.get_names()) == 300
        site.check_integrity()
        verify_log(site.audit, site.audit.signing_context.signer.public_key)


def test_erasure_removes_template_ciphertext(tmp_path):
    path = make_site(tmp_path / "site", "Hand A", "Hand B")
    ciphertext = execute_sql(path / "roster.db", "SELECT sealed FROM templates")[0][0]
    fragments = [ciphertext[start : start + 32] for start in range(0, len(ciphertext) - 32, 500)]
    assert any(fragment in read_all_files(path) for fragment in fragments)
    run_cli(path, "people", "erase", "Hand A", "--yes")
    assert not any(fragment in read_all_files(path) for fragment in fragments)


@pytest.mark.parametrize("reason", [LOST, UNLISTED])
def test_erasure_removes_the_number_of_a_removed_card(tmp_path, reason):
    card = parse_card("3735928559")
    encodings = [str(card.number).encode(), card.number.to_bytes(4)]
    with Site(make_site(tmp_path / "site", "Hand A")) as site:
        (person_id,) = site.roster.list_person_ids()
        with site.roster.change("test") as change:
            change.add_card(person_id, card)
        with site.roster.change("test") as change:
            change.remove_card(site.roster.get_person(person_id).cards[0].id, reason)
        assert all(encoding in read_all_files(site.path) for encoding in encodings)
        with site.roster.change("test") as change:
            change.erase_person(person_id)
        assert not any(encoding in read_all_files(site.path) for encoding in encodings)


def test_erasure_removes_previous_names(tmp_path):
    path = make_site(tmp_path / "site", "First Name")
    with Site(path) as daemon_site:
        _ = daemon_site.audit
        run_cli(path, "people", "rename", "First Name", "Second Name")
        assert find_files_containing(path, "Second Name")
        run_cli(path, "people", "erase", "second name", "--yes")
        for name in ("First Name", "Second Name", "second name"):
            assert find_files_containing(path, name) == []


def test_rename_scrubs_no_table_and_cancels_no_scrub(tmp_path, monkeypatch):
    scrub_tables = Mock()
    monkeypatch.setattr(Database, "scrub_tables", scrub_tables)
    with Site(make_site(tmp_path / "site", "First Name", "Hand B", "Hand C")) as site:
        first_id, *erased_ids = site.roster.list_person_ids()
        with site.roster.change("test") as change:
            change.rename_person(first_id, "Second Name")
        assert not scrub_tables.called and not find_files_containing(site.path, "First Name")
        for erased_id, is_renamed_first in zip(erased_ids, (True, False), strict=True):
            scrub_tables.reset_mock()
            with site.roster.change("test") as change:
                if is_renamed_first:
                    change.rename_person(first_id, "Third Name")
                change.erase_person(erased_id)
                if not is_renamed_first:
                    change.rename_person(first_id, "Fourth Name")
            assert scrub_tables.called


def test_erasure_blocked_by_reader_reports_partial_completion(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.store.roster.roster.ERASE_TIMEOUT_SECONDS", 0)
    path = make_site(tmp_path / "site", "Hand A")
    with hold_read_lock(path / "roster.db"):
        stderr = run_cli(path, "people", "erase", "Hand A", "--yes", code=1).err
        assert "already refused" in stderr and "not yet wiped" in stderr
        assert run_cli(path, "people", "list", "--json").rows == []
        assert find_files_containing(path, "Hand A")
    run_cli(path, "people", "list")
    assert not find_files_containing(path, "Hand A")


def test_erasure_is_atomic_under_crash_at_any_point(tmp_path):
    def erase_person(path):
        with Site(path) as site, site.roster.change("test") as change:
            change.erase_person(site.roster.get_person_by_name("Hand A").id)

    outcomes = []
    for path in iter_crash_states(make_site(tmp_path / "site", "Hand A", "Hand B"), erase_person):
        with Site(path) as site:
            is_erased = not site.roster.find_people_by_name("Hand A")
            assert list_event_types(site).count("person_erased") == is_erased
            assert site.roster.count_hands() == len(site.audit.get_names()) == 2 - is_erased
            assert bool(find_files_containing(path, "Hand A")) != is_erased
            verify_log(site.audit, site.audit.signing_context.signer.public_key)
        outcomes.append(is_erased)
    assert outcomes == sorted(outcomes) and not outcomes[0] and sum(outcomes) > 5


def make_site_with_code(path):
    with Site(make_site(path, "Hand A")) as site, site.roster.change("test") as change:
        change.set_code(site.roster.get_person_by_name("Hand A").id, "123456")
    return path


def test_key_rotation_destroys_old_key_without_disrupting_daemon(tmp_path):
    path = make_site_with_code(tmp_path / "site")
    [old_key_path] = path.glob("keys/template-*")
    with Site(path) as daemon_site:
        assert daemon_site.roster.find_code_owner("123456")
        revision = daemon_site.roster.get_revision()
        run_cli(path, "key", "rotate")
        [new_key_path] = path.glob("keys/template-*")
        assert new_key_path != old_key_path
        assert daemon_site.roster.find_code_owner("123456")
        assert list(daemon_site.roster.iter_hands(revision)) == []
        assert [hand.template for hand in daemon_site.roster.iter_hands()] == [make_template("Hand A")]


def test_key_rotation_is_atomic_under_crash_at_any_point(tmp_path):
    def rotate_key(path):
        with Site(path) as site, site.roster.change("test") as change:
            change.rotate_key()

    original_path = make_site_with_code(tmp_path / "site")
    [old_key_path] = original_path.glob("keys/template-*")
    outcomes = []
    for path in iter_crash_states(original_path, rotate_key):
        with Site(path) as site:
            assert [hand.template for hand in site.roster.iter_hands()] == [make_template("Hand A")]
            assert site.roster.find_code_owner("123456")
            rotation_count = list_event_types(site).count("key_rotated")
            assert (path / "keys" / old_key_path.name).exists() != bool(rotation_count)
        outcomes.append(rotation_count)
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}
