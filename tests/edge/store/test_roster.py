import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.cards import parse_card
from edge.domain.legacy.rosters import LegacyRoster
from edge.domain.names import clean_name, to_name_key
from edge.errors import HandgateError
from edge.site import Site
from edge.store.keys import TEMPLATE_KEY_KIND, CorruptKeyError
from edge.store.roster.record_store import export_record, export_templates
from edge.store.roster.rules import parse_access
from tests.support.storage import (
    FakeClock,
    enrol_people,
    execute_sql,
    list_event_types,
    make_site,
    make_template,
    run_cli,
    simulate_uptime,
)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def site(tmp_path, clock):
    with Site(make_site(tmp_path / "site"), clock) as site:
        yield site


def test_change_is_atomic(site):
    with pytest.raises(HandgateError, match="name is empty"):
        enrol_people(site, "Hand A", "Hand B", " ")
    assert site.roster.list_people() == []
    assert site.roster.get_revision() == 0
    assert list_event_types(site) == ["site_created"]


def test_change_is_logged_with_actor(site):
    (person_id,) = enrol_people(site, "Hand A")
    run_cli(site.path, "people", "suspend", "Hand A", SUDO_USER="installer")
    logged_events = [(event.type, event.person, event.actor) for event in site.audit.get_latest(2)]
    assert logged_events == [
        ("hand_enrolled", person_id, "test"),
        ("person_suspended", person_id, "installer"),
    ]


@pytest.mark.parametrize(
    ("stored_name", "input_text"),
    [("Zo\u00eb", "ZOE\u0308"), ("O'Brien", "o\u2019brien"), ("A B", " a\u00a0\u200b b\t"), ("A", "\uff21")],
)
def test_name_lookup_normalises_input(site, stored_name, input_text):
    enrol_people(site, stored_name)
    assert site.roster.get_person_by_name(input_text).name == stored_name


@pytest.mark.parametrize("name", ["", " \u200b", "x" * 201, "a\0b", "caf\udce9"])
def test_invalid_name_is_rejected(name):
    with pytest.raises(HandgateError, match="the name"):
        clean_name(name)


@settings(derandomize=True, max_examples=100, database=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20))
def test_name_normalisation_is_idempotent_and_preserves_key(text):
    name = clean_name(f"a{text}")
    assert clean_name(name) == name
    assert to_name_key(name) == to_name_key(f"a{text}")


def test_vault_verifies_template_key_after_switch(site):
    vault = site.roster.vault
    assert vault.get_template_key()
    site.roster.db.set_meta("template_key", vault.keys.add_key(TEMPLATE_KEY_KIND))
    with pytest.raises(CorruptKeyError):
        vault.get_template_key()


def test_reader_returns_only_changes_since_revision(site):
    roster = site.roster
    person_a_id, person_b_id, person_c_id = enrol_people(site, "Hand A", "Hand B", "Hand C")
    old_hand_ids = {hand.person: hand.id for hand in roster.iter_hands()}
    revision = roster.get_revision()
    roster.record_use(person_c_id)
    assert roster.get_revision() == revision and roster.find_person(person_c_id).last_used
    with roster.change("test") as change:
        change.remove_hand(old_hand_ids[person_a_id])
        new_hand_id = change.add_hand(person_a_id, b"new", 2)
        change.erase_person(person_b_id)
    assert list(roster.iter_hands(revision)) == [(new_hand_id, person_a_id, 2, b"new")]
    removed_hand_ids = set(roster.list_removed_hand_ids(revision))
    assert removed_hand_ids == {old_hand_ids[person_a_id], old_hand_ids[person_b_id]}
    assert [person.id for person in roster.list_people(revision)] == [person_a_id]
    assert roster.list_erased_ids(revision) == [person_b_id]
    assert roster.list_removed_hand_ids(roster.get_revision()) == []


def test_templates_are_encrypted_and_bound_to_their_owner(site):
    person_a_id, person_b_id = enrol_people(site, "Hand A", "Hand B")
    templates = [hand.template for hand in site.roster.iter_hands()]
    assert templates == [make_template("Hand A"), make_template("Hand B")]
    assert all(
        make_template("Hand A")[:16] not in row[0]
        for row in site.roster.db.fetch_all("SELECT sealed FROM templates")
    )
    site.roster.db.execute("UPDATE hands SET person = ? WHERE person = ?", [person_a_id, person_b_id])
    assert len(site.roster.find_corrupt_hands()) == 1


def test_codes_are_hashed_unique_and_removable(site):
    person_a_id, person_b_id = enrol_people(site, "Hand A", "Hand B")
    with site.roster.change("test") as change:
        change.set_code(person_a_id, "73914628")
        change.set_code(person_a_id, "73914629", duress=True)
    assert site.roster.find_code_owner("73914628")[:2] == (site.roster.find_person(person_a_id), False)
    assert site.roster.find_code_owner("73914629").duress
    assert "73914628" not in str(execute_sql(site.paths.roster, "SELECT * FROM codes"))
    with pytest.raises(HandgateError, match="in use"), site.roster.change("test") as change:
        change.set_code(person_b_id, "73914629")
    with site.roster.change("test") as change:
        change.set_code(person_a_id, None)
    assert site.roster.find_code_owner("73914628") is None


def test_record_use_does_not_block_on_open_transaction(site):
    [person_id] = enrol_people(site, "Hand A")
    with Site(site.path) as daemon_site:
        _ = daemon_site.roster
        with site.roster.change("test"):
            daemon_site.roster.record_use(person_id)
    assert site.roster.find_person(person_id).last_used is None


def test_unused_templates_are_purged_after_three_years(site, clock):
    idle_person_id, active_person_id = enrol_people(site, "Hand A", "Hand B")
    simulate_uptime(site, 1094)
    site.roster.record_use(active_person_id)
    site.run_maintenance()
    assert site.roster.count_hands() == 2
    simulate_uptime(site, 2)
    clock.trusted_flag = False
    site.run_maintenance()
    assert site.roster.count_hands() == 2
    clock.trusted_flag = True
    site.run_maintenance()
    assert [hand.person for hand in site.roster.iter_hands()] == [active_person_id]
    assert ("hand_removed", idle_person_id, "unused") in [event[5:8] for event in site.audit.get_latest(2)]


def test_hand_enrolled_with_wrong_clock_is_not_purged_after_correction(site, clock):
    clock.trusted_flag = False
    clock.advance(days=-5000)
    enrol_people(site, "Hand A")
    clock.trusted_flag = True
    clock.advance(days=5000)
    site.run_maintenance()
    assert site.roster.count_hands() == 1


def test_record_replicates_complete_person_to_another_door(site, tmp_path):
    [person_id] = enrol_people(site, "Hand A")
    with site.roster.change("test") as change:
        change.set_code(person_id, "123456")
        change.set_access(person_id, {"groups": ["staff"]})
        change.set_member_id(person_id, "007")
        change.remove_card(change.add_card(person_id, parse_card("1:1")))
        change.add_card(person_id, parse_card("1:2"), imported=True)
        change.record_consent(person_id, "A later form")
    with Site(make_site(tmp_path / "other")) as other_site:

        def replicate_record():
            with other_site.roster.change("test") as change:
                other_site.roster.vault.set_code_key(site.roster.vault.get_code_key())
                record = export_record(site.roster.db, person_id) | export_templates(site.roster, person_id)
                change.merge_records([(person_id, record)])
                return bool(change.roster.find_person(person_id))

        assert replicate_record()
        assert other_site.roster.find_code_owner("123456").person == site.roster.find_person(person_id)
        assert list(other_site.roster.iter_hands()) == list(site.roster.iter_hands())

        revision = other_site.roster.get_revision()
        other_site.roster.record_use(person_id)
        with site.roster.change("test") as change:
            change.rename_person(person_id, "Hand B")
        assert replicate_record() and other_site.audit.get_names() == {person_id: "Hand B"}
        assert list(other_site.roster.iter_hands(revision)) == []
        assert other_site.roster.find_person(person_id).last_used

        with other_site.roster.change("test") as change:
            change.erase_person(person_id)
        assert not replicate_record() and other_site.roster.list_people() == []


def test_format_1_record_keeps_access_rights(site):
    consent = {"consent": "Form", "consented": "2026-01-01T09:00:00.000Z", "consent_taken_by": "root"}
    hand = {"id": "h1", "person": "p1", "label": "left", "duress": False, "format": 1, "template": "AAAA"}
    record = {
        "format": 1,
        "id": "p1",
        "name": "Hand A",
        **consent,
        "suspended": 0,
        "access": {},
        "last_used": None,
        "idle_since": None,
        "card": "26:12:3456",
        "hands": [hand | {"enrolled": consent["consented"]}],
        "codes": [{"hash": site.roster.vault.hash_code("48150926"), "duress": False}],
    }
    with site.roster.change("test") as change:
        change.set_rule("group", "staff", {})
        change.merge_records([("p1", LegacyRoster.at_position("", 0, False).convert_exported_person(record))])
    person = site.roster.find_code_owner("48150926").person
    assert parse_access(person.access).everywhere and person.hands[0].consent == "Form"
    assert (person.card, site.roster.find_card_by_value(789888)) == ("26:12:3456", None)


def test_change_is_logged_once_after_log_write_failure(site):
    execute_sql(
        site.paths.audit, "CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT raise(FAIL, 'no'); END"
    )
    with pytest.raises(HandgateError, match="the change is made"):
        enrol_people(site, "Hand A")
    with pytest.raises(HandgateError):
        enrol_people(site, "Hand B")
    execute_sql(site.paths.audit, "DROP TRIGGER broken")
    with Site(site.path) as reopened_site:
        assert list_event_types(reopened_site) == ["site_created", "person_added", "hand_enrolled"]
        assert [person.name for person in reopened_site.roster.list_people()] == ["Hand A"]
