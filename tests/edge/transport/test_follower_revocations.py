"""A follower revokes access while the station is off, and only a station that has merged that can undo it."""

import pytest

from edge.domain import fields
from edge.domain.changes import TOMBSTONE, Change
from edge.domain.people import generate_id
from edge.domain.versions import ZERO_VERSION, Version
from edge.operations.backup.create import create_backup
from edge.store.roster.record_store import load_record
from edge.store.roster.replication_state import STATION_RULE
from edge.transport.replication.membership import load_node_keys
from edge.transport.replication.merging import REVOCATIONS_LABEL
from edge.transport.replication.wire import ReplicationTopics, encode_records, seal_document
from tests.support.credentials import find_owner
from tests.support.revocations import run_command_line
from tests.support.storage import enrol_people

ALL_RIGHTS = {"active", "hand", "pin", "card"}
PIN, CARD = "48151623", "0007654321"
COMMANDS_BY_RIGHT = {
    "active": "people suspend 'Hand A'",
    "hand": "people remove-hand 'Hand A' right",
    "pin": "code remove 'Hand A'",
    "card": "card remove 'Hand A'",
}


def get_rights(node, name="Hand A"):
    """Return the items of `ALL_RIGHTS` that the person `name` has at `node`."""
    roster = node.site.roster
    person = roster.get_person_by_name(name)
    flags = {
        "active": not person.suspended,
        "hand": person.hands,
        "pin": roster.find_code_owner(PIN),
        "card": find_owner(roster, CARD),
    }
    return {right for right, flag in flags.items() if flag}


def revoke_all_rights(node):
    for command in COMMANDS_BY_RIGHT.values():
        run_command_line(node.path, command)


def import_member_list(station, directory):
    (directory / "members.csv").write_text(f"ID,Name,Card,Suspended\n1,Hand A,{CARD},no\n")
    station.run("people", "import", directory / "members.csv", "--yes")


@pytest.fixture
def nodes(cluster, tmp_path):
    """Return a disconnected station and two connected followers, at which Hand A has `ALL_RIGHTS`."""
    station, side, back = cluster.station, cluster.add_door("side"), cluster.add_door("back")
    enrol_people(station.site, "Hand A")
    station.run("people", "set-id", "Hand A", "1")
    station.run("code", "set", "Hand A", stdin=PIN)
    import_member_list(station, tmp_path)
    cluster.connect()
    cluster.wait_for_sync(side, back)
    station.disconnect()
    assert get_rights(side) == ALL_RIGHTS
    return station, side, back


def synchronise_nodes(cluster):
    """Reconnect every node, and step until all have the same records and no unconfirmed revocation."""
    cluster.connect()
    rosters = [node.site.roster for node in cluster.nodes]
    cluster.step_until(
        lambda: (
            len({roster.get_checksum() for roster in rosters}) == 1
            and not any(roster.list_follower_revocations() for roster in rosters[1:])
        )
    )
    cluster.wait_for_sync(*cluster.nodes[1:])


@pytest.mark.parametrize("right", COMMANDS_BY_RIGHT)
def test_revocation_reaches_sibling_and_then_station(cluster, nodes, right):
    station, side, back = nodes
    run_command_line(side.path, COMMANDS_BY_RIGHT[right])
    expected_rights = ALL_RIGHTS - {right}
    assert get_rights(side) == expected_rights
    cluster.step_until(lambda: get_rights(back) == expected_rights)
    assert get_rights(station) == ALL_RIGHTS
    synchronise_nodes(cluster)
    assert [get_rights(node) for node in nodes] == [expected_rights] * 3


def test_concurrent_resume_does_not_lift_suspension_but_later_resume_does(cluster, nodes):
    station, side, _ = nodes
    revoke_all_rights(side)
    station.run("people", "suspend", "Hand A")
    station.run("people", "resume", "Hand A")
    synchronise_nodes(cluster)
    assert [get_rights(node) for node in nodes] == [set()] * 3
    station.run("people", "resume", "Hand A")
    synchronise_nodes(cluster)
    assert [get_rights(node) for node in nodes] == [{"active"}] * 3


def test_replayed_message_does_not_reapply_lifted_suspension_but_new_suspension_applies(
    cluster, broker, nodes
):
    station, side, back = nodes
    side.run("people", "suspend", "Hand A")
    cluster.step_until(lambda: "active" not in get_rights(back))
    messages = broker.fetch_retained("handgate/roster/+/doors/revocations/#")
    assert messages
    synchronise_nodes(cluster)
    station.run("people", "resume", "Hand A")
    synchronise_nodes(cluster)
    with broker.open_subscriber() as publisher:
        for topic, payload in messages.items():
            publisher.publish(topic, payload)
    cluster.step_until_idle()
    assert [get_rights(node) for node in nodes] == [ALL_RIGHTS] * 3
    side.run("people", "suspend", "Hand A")
    cluster.step_until(lambda: not any("active" in get_rights(node) for node in nodes))


@pytest.mark.parametrize("lost_file", [None, "roster.db", "audit.db", "all"])
def test_revocations_survive_restore_of_follower(cluster, nodes, tmp_path, lost_file):
    _, side, back = nodes
    create_backup(side.site, "test", tmp_path / "backup", "a long passphrase")
    revoke_all_rights(side)
    if lost_file == "all":  # Only the broker and the sibling then have the revocations.
        cluster.step_until(lambda: not get_rights(back))
        side.restore_backup(tmp_path / "backup", tmp_path / "replacement")
        side.connect()
        cluster.step_until(lambda: not get_rights(side))
    else:
        side.close()
        for path in side.path.glob(f"{lost_file}*") if lost_file else ():
            path.unlink()
        side.restore_backup(tmp_path / "backup")
        assert not get_rights(side)
    synchronise_nodes(cluster)
    assert [get_rights(node) for node in nodes] == [set()] * 3


def test_import_undoes_neither_suspension_nor_card_removal(cluster, nodes, tmp_path):
    station, side, _ = nodes
    revoke_all_rights(side)
    for _ in range(2):  # Before and after the station has merged the revocations.
        import_member_list(station, tmp_path)
        synchronise_nodes(cluster)
        assert [get_rights(node) for node in nodes] == [set()] * 3


def test_import_that_resumes_unlisted_member_keeps_suspension_of_follower(cluster, nodes, tmp_path):
    station, side, _ = nodes
    side.run("people", "suspend", "Hand A")
    (tmp_path / "members.csv").write_text("ID,Name,Suspended\n1,Hand A,yes\n")
    station.run("people", "import", tmp_path / "members.csv", "--yes")
    synchronise_nodes(cluster)
    import_member_list(station, tmp_path)
    synchronise_nodes(cluster)
    assert not any("active" in get_rights(node) for node in nodes)


@pytest.mark.parametrize("version", [ZERO_VERSION, Version(2**60, 0)])
def test_message_of_follower_grants_nothing(cluster, broker, nodes, version):
    station, side, _ = nodes
    station.run("people", "add", "Marker")
    station.run("people", "suspend", "Hand A")
    station.run("lockdown", "on", "--all-doors", "--wait", "0", code=1)
    synchronise_nodes(cluster)
    roster = station.site.roster
    person_id, marker_id = (roster.get_person_by_name(name).id for name in ("Hand A", "Marker"))
    expected_record, expected_rules = load_record(roster.db, person_id), roster.list_all_rules()
    code_id = generate_id()
    grants = {
        person_id: {
            fields.SUSPENDED: TOMBSTONE,
            fields.EXPIRES: "2090-01-01",
            fields.BASELINE: True,
            f"suspension/{generate_id()}": TOMBSTONE,
            fields.CODE_SLOTS[True]: code_id,
            f"code/{code_id}": roster.build_stored_hash("73920418"),
            f"card/{generate_id()}": ["26:12:3456", True],
        },
        generate_id(): {fields.NAME: "New Member", fields.GROUPS: {"everywhere": True}},
        fields.SHARED_RULES: {"group/new": {}, fields.SITE_LOCKDOWN_FIELD: {"on": False}},
    }
    changes = [
        (subject, Change(field, version, value))
        for subject, values in grants.items()
        for field, value in values.items()
    ]
    # This valid revocation is published last, and shows when each node has read all the messages.
    changes.append((marker_id, Change(f"suspension/{generate_id()}", ZERO_VERSION, True)))
    keys = load_node_keys(station.site, roster.find_rule(*STATION_RULE))
    topic_prefix = ReplicationTopics("handgate", keys.signing_key).build_revocations_prefix("0" * 16)
    with broker.open_subscriber() as publisher:
        for index, (subject, change) in enumerate(changes):
            document = {"door": "side", "records": encode_records({subject: {change.field: change}})}
            payload = seal_document(keys.derive_site_key(frozenset()), REVOCATIONS_LABEL, document)
            publisher.publish(f"{topic_prefix}{index}", payload)
    cluster.step_until(lambda: all(node.site.roster.get_person(marker_id).suspended for node in nodes))
    synchronise_nodes(cluster)
    assert (load_record(roster.db, person_id), roster.list_all_rules()) == (expected_record, expected_rules)
    assert side.names == {"Hand A", "Marker"} and not side.site.roster.find_code_owner("73920418")
