"""Tests of roster replication through a real Mosquitto broker.

Most tests step each node explicitly, so that the order of messages is deterministic.
"""

import re
from base64 import b64encode
from datetime import timedelta
from pathlib import Path

import pytest

from edge.domain.cards import parse_card
from edge.domain.changes import Change
from edge.domain.versions import Version
from edge.errors import HandgateError
from edge.operations.backup.create import create_backup
from edge.operations.people import set_suspended
from edge.store.roster import record_store
from edge.store.roster.replication_state import STATION_RULE
from edge.transport.replication import follower, membership, station
from edge.transport.replication.membership_message import verify_membership
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.replica_status import ReplicaState
from edge.transport.replication.report_handler import ReportHandler
from edge.transport.replication.wire import get_topic_label, open_station_message, seal_document, sign_payload
from tests.support import daemon
from tests.support.cluster import HEAD_TOPIC, PAGES_TOPIC, POSITION_TOPIC, Cluster
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import (
    EDGE_CASE_NAMES,
    enrol_people,
    execute_sql,
    find_files_containing,
    make_template,
    simulate_uptime,
)


def load_station_keys(station):
    return membership.load_node_keys(station.site, station.site.roster.find_rule(*STATION_RULE))


def read_retained_records(broker, keys, removed_doors=frozenset()):
    """Return the pages on `broker` that the site key for `removed_doors` decrypts, as one text."""
    site_key = keys.derive_site_key(removed_doors)
    pages = broker.fetch_retained(PAGES_TOPIC).items()
    return str([open_station_message(keys.signing_key, site_key, topic, payload) for topic, payload in pages])


def test_enrolment_replicates_and_erasure_reaches_reconnected_door(cluster):
    station, side_door, back_door = cluster.station, cluster.add_door("side"), cluster.add_door("back")
    with daemon.run_daemon(station.site), daemon.run_daemon(side_door.site) as side_harness:
        with daemon.run_daemon(back_door.site) as back_harness:
            daemon.enrol_drawn_hand(station.site, 1)
            station.run("group", "set", "yard", "--door", "back")
            cluster.wait_for_sync(side_door, back_door)
            for harness in (side_harness, back_harness):
                wait_until(lambda harness=harness: harness.present_hand(daemon.get_frames(1)) == "match")
            station.run("access", "Hand 1", "--group", "yard")
            cluster.wait_for_sync(side_door, back_door)
            frames = daemon.get_frames(1)
            assert (side_harness.present_hand(frames), back_harness.present_hand(frames)) == (
                "wrong_door",
                "match",
            )
            assert [row["state"] for row in station.run("doors", "list", "--json").rows] == ["up to date"] * 2
        station.run("people", "erase", "Hand 1", "--yes")
        cluster.wait_for_sync(side_door)
        assert station.run("doors", "list", "--json", code=1).rows[0]["state"] == "behind"
    with daemon.run_daemon(back_door.site) as back_harness:  # The station is offline by now.
        wait_until(lambda: not back_door.names)
        assert back_harness.present_hand(daemon.get_frames(1)) in ("no_match", "erased")
        wait_until(lambda: not find_files_containing(back_door.path, "Hand 1"))


def test_broker_sees_no_plaintext_and_erasure_clears_record(cluster, broker, node_pair):
    station, door = node_pair
    with broker.open_subscriber() as listener:
        person_ids = enrol_people(station.site, *EDGE_CASE_NAMES, "Erased Person")
        cluster.wait_for_sync(door)
        keys, template = load_station_keys(station), b64encode(make_template("Hand A")).decode()
        assert all(
            text in read_retained_records(broker, keys) for text in ("Hand A", "Erased Person", template)
        )
        station.run("people", "erase", "Hand A", "--yes")
        cluster.wait_for_sync(door)
        station.disconnect()
        station.run("people", "erase", "Erased Person", "--yes")
        station.connect()
        cluster.wait_for_sync(door)
        cluster.step_until_idle()
        assert not any(
            text in read_retained_records(broker, keys) for text in ("Hand A", "Erased Person", template)
        )
        traffic = b"".join(topic.encode() + payload for topic, payload in listener.messages)
    hand_template = make_template("Hand B")
    for secret in (
        b"Hand B",
        b"Erased Person",
        hand_template[:20],
        b64encode(hand_template)[:20],
        *map(str.encode, person_ids),
    ):
        assert secret not in traffic
    assert not find_files_containing(door.path, "Erased Person")
    door.run("audit", "verify")


def test_replayed_and_forged_messages_change_nothing(cluster, broker, node_pair):
    station, door = node_pair
    with broker.open_subscriber() as listener:
        station.run("people", "rename", "Hand B", "Hand C")
        cluster.wait_for_sync(door)
        old_messages, recorded_messages = broker.fetch_retained(), listener.messages[:]
        station.run("people", "suspend", "Hand A")
        station.run("people", "erase", "Hand C", "--yes")
        cluster.wait_for_sync(door)
        station.disconnect()
        revision = door.site.roster.get_revision()
        keys = load_station_keys(station)
        [(topic, genuine_payload)] = broker.fetch_retained(POSITION_TOPIC).items()
        site_key = keys.derive_site_key(frozenset())
        position = open_station_message(keys.signing_key, site_key, topic, genuine_payload) | {
            "stream": "new"
        }
        forged_payload = sign_payload(NodeKeys(bytes(32)), seal_document(site_key, "position", position))
        altered_payload = genuine_payload[:-1] + bytes([genuine_payload[-1] ^ 1])
        for message in [
            *recorded_messages,
            *old_messages.items(),
            *((topic, payload) for payload in (forged_payload, altered_payload, b"{", b"")),
        ]:
            listener.publish(*message)
            cluster.step(2)
        door.connect()
        listener.publish(topic, old_messages[topic])
        cluster.step(3)
        assert door.site.roster.get_revision() == revision
        station.connect()
        cluster.wait_for_sync(door)
        cluster.step_until_idle()
        assert "Hand C" not in read_retained_records(broker, keys)
        assert station.names == {"Hand A"}


def test_replayed_report_does_not_mark_offline_door_online(cluster, broker, node_pair, monkeypatch):
    station_node, door = node_pair
    with broker.open_subscriber() as listener:
        door.connect()
        cluster.step_until(lambda: len(listener.get_payloads("handgate/roster/+/station/replies/+")) >= 2)
        cluster.step(3)
        door.disconnect()
        station_node.clock.advance(minutes=5)
        for topic, payload in listener.messages[:]:
            listener.publish(topic, payload, retain=False)
            cluster.step(2)
    assert cluster.states == {"side": "silent"}
    monkeypatch.setattr(station, "REPORT_TIMEOUT_SECONDS", -1)
    assert "not up to date: side" in station_node.replicator.get_fault()


def test_report_without_required_fields_is_ignored(cluster):
    report = {
        "name": "side",
        "checksum": 0,
        "lacking": 0,
        "missing": [],
        "people": 0,
        "nonce": "1",
        "echo": "",
    }
    keys, door_keys = load_station_keys(cluster.station), NodeKeys(bytes(32))
    payload = seal_document(door_keys.derive_pair_key(keys.public_key), "report", report)
    assert ReportHandler(cluster.station.site, keys).accept_report(door_keys.public_key, payload) is None


def test_page_forged_with_the_site_key_is_rejected(cluster, broker, node_pair):
    station, door = node_pair
    door.disconnect()
    station.run("people", "rename", "Hand A", "Hand C")
    cluster.step_until_idle()
    station.disconnect()
    keys = load_station_keys(station)
    site_key = keys.derive_site_key(frozenset())
    with broker.open_subscriber() as listener:
        for topic, payload in broker.fetch_retained(PAGES_TOPIC).items():
            page = open_station_message(keys.signing_key, site_key, topic, payload)
            for record in page["records"].values():
                record["name"] = [2**62, 0, "Forged"]
            listener.publish(topic, payload[:64] + seal_document(site_key, get_topic_label(topic), page))
    door.connect()
    cluster.step_until(lambda: door.replicator._pages.unavailable_pages)
    assert door.names == {"Hand A", "Hand B"}
    station.connect()
    cluster.wait_for_sync(door)
    assert door.names == {"Hand C", "Hand B"}


def test_station_ignores_returned_change_that_it_never_published(cluster, node_pair):
    station, door = node_pair
    station.run("people", "suspend", "Hand A")
    cluster.wait_for_sync(door)
    person_id = door.site.roster.get_person_by_name("Hand A").id
    genuine_tag = record_store.export_record(door.site.roster.db, person_id)["suspended"].tag
    with door.site.roster.change("test", is_replication=True) as change:
        change.merge_records(
            [(person_id, {"suspended": Change("suspended", Version(2**62, 0), None, genuine_tag)})]
        )
    cluster.step_until(lambda: door.replicator._return_queue)
    cluster.step_until(lambda: not door.replicator._return_queue)
    assert station.site.roster.get_person(person_id).suspended
    assert cluster.states == {"side": "behind"}


def test_withheld_or_lost_messages_are_detected_and_resent(cluster, broker, node_pair, monkeypatch):
    station, door = node_pair
    door.disconnect()
    stale_position = broker.fetch_retained(POSITION_TOPIC)
    station.run("people", "erase", "Hand A", "--yes")
    enrol_people(station.site, "Hand C")
    cluster.step(3)
    assert cluster.states == {"side": "behind"}
    with broker.open_subscriber() as listener:
        tampered_messages = dict.fromkeys(broker.fetch_retained(PAGES_TOPIC), b"") | stale_position
        for topic, payload in tampered_messages.items():
            listener.publish(topic, payload)
    # Discard the station's copy of the stale position, so that the station can detect the stale manifest only
    # from the door's report.
    station.wait_for_delivery()
    assert station.replicator._connection.receive_messages(0).items() >= stale_position.items()
    monkeypatch.setattr(follower, "REPORT_TIMEOUT_SECONDS", 0)
    door.connect()
    assert "not confirmed" in door.replicator.get_fault()
    cluster.wait_for_sync(door)
    broker.kill()
    broker.start()
    new_door = cluster.add_door("back")
    cluster.connect()
    cluster.wait_for_sync(door, new_door)


def test_removed_door_cannot_decrypt_new_records_and_deletes_replica(cluster, broker, node_pair):
    station, removed_door = node_pair
    remaining_door = cluster.add_door("back")
    remaining_door.connect()
    cluster.wait_for_sync(removed_door, remaining_door)
    keys = load_station_keys(station)
    assert "Hand A" in read_retained_records(broker, keys)
    removed_door.disconnect()
    station.run("doors", "remove", "side", "--yes")
    enrol_people(station.site, "Hand C")
    cluster.wait_for_sync(remaining_door)
    cluster.step_until_idle()
    [message] = (
        verify_membership(keys.signing_key, payload) for payload in broker.fetch_retained(HEAD_TOPIC).values()
    )
    assert len(message.sealed_keys) == len(message.removed_doors) == 1
    assert message.removed_doors.isdisjoint(message.sealed_keys)
    assert "Hand" not in read_retained_records(broker, keys)
    assert all(name in read_retained_records(broker, keys, message.removed_doors) for name in station.names)
    removed_door.connect()
    cluster.step_until(lambda: not removed_door.names)
    assert "removed" in removed_door.replicator.get_fault()
    pairing_code = removed_door.run("doors", "join", cluster.station_code).out
    assert "new key" in station.run("doors", "add", pairing_code, code=1).err
    removed_door.disconnect()
    removed_door.run("doors", "leave", "--yes")
    station.run("doors", "add", removed_door.run("doors", "join", cluster.station_code).out)
    removed_door.connect()
    cluster.wait_for_sync(removed_door)


def test_follower_rejects_replicated_data_edits_and_keeps_local_lockdown(cluster, node_pair):
    station, door = node_pair
    for arguments in (
        ("people", "resume", "Hand A"),
        ("access", "Hand A", "--expires", "2090-01-01"),
        ("people", "erase", "Hand A", "--yes"),
        ("group", "set", "staff"),
        ("card", "set", "Hand A"),
        ("enroll", "Hand C", "--consent", "Signed form"),
    ):
        assert "enrolment station" in door.run(*arguments, code=1).err
    station.run("lockdown", "on")
    enrol_people(station.site, "Hand C")
    cluster.wait_for_sync(door)
    assert door.site.roster.find_rule("mode", "lockdown") is None
    door.run("lockdown", "on")
    station.run("lockdown", "off")
    station.run("people", "suspend", "Hand C")
    cluster.wait_for_sync(door)
    assert door.site.roster.find_rule("mode", "lockdown") == {"on": True}


def test_swapped_names_codes_and_cards_replicate_across_key_rotations(cluster, node_pair):
    station, door = node_pair
    id_a, id_b = (person.id for person in station.site.roster.list_people())
    for first_id, second_id in ((id_a, id_b), (id_b, id_a)):
        with station.site.roster.change("test") as transaction:
            for person_id in (id_a, id_b):
                transaction.rename_person(person_id, person_id)
                transaction.set_code(person_id, None)
                for card in station.site.roster.get_person(person_id).cards:
                    transaction.remove_card(card.id)
            for person_id, digit in ((first_id, "1"), (second_id, "2")):
                transaction.rename_person(person_id, f"Hand {digit}")
                transaction.set_code(person_id, f"73921{digit}")
                transaction.add_card(person_id, parse_card(f"1:{digit}"))
        cluster.wait_for_sync(door)
        station.run("key", "rotate")
        door.run("key", "rotate")
        cluster.wait_for_sync(door)
        assert door.site.roster.find_code_owner("739211").person.id == first_id


def test_use_at_any_door_prevents_hand_purge(cluster, node_pair):
    station, door = node_pair
    door.disconnect()
    for days in (1000, 200):
        for node in node_pair:
            simulate_uptime(node.site, days)
        if days == 1000:
            door.site.roster.record_use(door.site.roster.get_person_by_name("Hand A").id)
    for node in node_pair:
        node.site.run_maintenance()
        assert node.site.roster.count_hands() == 2  # The door has not reported its uses yet.
    door.connect()
    cluster.wait_for_sync(door)
    station.site.run_maintenance()
    cluster.wait_for_sync(door)
    assert [len(person.hands) for person in door.site.roster.list_people()] == [1, 0]
    assert (
        station.site.roster.get_person_by_name("Hand A").last_used[:10]
        == str(station.clock.now() - timedelta(200))[:10]
    )


@pytest.mark.parametrize("is_replaced", [False, True], ids=["same unit", "replacement and empty broker"])
def test_restored_station_resumes_replication_and_keeps_removals(
    cluster, broker, node_pair, tmp_path, is_replaced
):
    station, removed_door = node_pair
    create_backup(station.site, "test", tmp_path / "backup", "a long passphrase")
    door = cluster.add_door("back")
    door.connect()
    station.run("doors", "remove", "side", "--yes")
    station.run("people", "erase", "Hand A", "--yes")
    station.run("people", "suspend", "Hand B")
    enrol_people(station.site, "Not in the backup")
    removed_door.disconnect()
    cluster.wait_for_sync(door)
    station.restore_backup(tmp_path / "backup", tmp_path / "new" if is_replaced else None)
    if is_replaced:
        broker.kill()
        broker.start()
        door.connect()
    station.connect()
    enrol_people(station.site, "Hand C")
    cluster.wait_for_sync(door)
    assert cluster.states == {"back": "up to date"}
    assert door.names == {"Hand B", "Hand C", "Not in the backup"}
    assert door.site.roster.get_person_by_name("Not in the backup").hands
    assert door.site.roster.get_person_by_name("Hand B").suspended


def test_renamed_door_is_listed_with_its_new_name(cluster, node_pair):
    station, door = node_pair
    door.site.change_settings({"door.name": "yard"})
    door.close()
    door.open()
    door.connect()
    cluster.step_until(lambda: cluster.states["side"] is ReplicaState.RENAMED)
    assert station.run("doors", "list", "--json", code=1).rows[0]["state"] == "renamed to yard"


def test_new_door_ignores_stale_messages(cluster, broker, node_pair):
    station, door = node_pair
    new_door = cluster.add_door("back")
    cluster.wait_for_sync(door)
    old_messages = broker.fetch_retained()
    station.run("people", "erase", "Hand A", "--yes")
    cluster.wait_for_sync(door)
    station.disconnect()
    with broker.open_subscriber() as listener:
        for message in old_messages.items():
            listener.publish(*message)
    new_door.connect()
    cluster.step(5)
    assert not new_door.names
    station.connect()
    cluster.wait_for_sync(new_door)


def test_invalid_join_reports_specific_error(cluster):
    station = cluster.station
    same_name_door = cluster.create_node("twin", **{"door.name": "front"})
    populated_door = cluster.create_node("busy")
    enrol_people(populated_door.site, "Hand A")
    assert "door.name" in same_name_door.run("doors", "join", cluster.station_code, code=1).err
    assert "--replace" in populated_door.run("doors", "join", cluster.station_code, code=1).err
    assert "copy the whole" in populated_door.run("doors", "join", cluster.station_code[:-3], code=1).err
    assert "copy the whole" in station.run("doors", "add", cluster.station_code, code=1).err
    assert "no door called" in station.run("doors", "remove", "busy", "--yes", code=1).err
    pairing_code = populated_door.run(
        "doors", "join", f" {cluster.station_code[:40].upper()}\n{cluster.station_code[40:]}", "--replace"
    ).out
    assert "not an enrolment station" in same_name_door.run("doors", "add", pairing_code, code=1).err
    station.run("doors", "add", pairing_code)
    assert cluster.states == {"busy": "never heard"}
    station.connect()
    populated_door.connect()
    cluster.wait_for_sync(populated_door)
    assert not populated_door.names


def test_documented_acl_allows_replication(tmp_path):
    manuals = "".join(
        (Path(__file__).parents[3] / f"docs/{name}.md").read_text() for name in ("mqtt", "several-doors")
    )
    acl = "".join(re.findall(r"```\n(# /etc/mosquitto/handgate.acl.*?)```", manuals, re.DOTALL))
    with Broker(tmp_path / "broker", {"front": "front", "side": "side"}, acl) as broker:
        cluster = Cluster(tmp_path, broker)
        door = cluster.add_door("side")
        enrol_people(cluster.station.site, "Hand A")
        for node in cluster.nodes:
            node.site.change_settings({"mqtt.username": node.path.name})
            node.run("mqtt", "password", stdin=node.path.name)
        cluster.connect()
        cluster.wait_for_sync(door)
        for node in cluster.nodes:
            node.close()


def test_replaced_station_recovers_suspension_despite_higher_serial(cluster, broker, node_pair, tmp_path):
    station, door = node_pair
    create_backup(station.site, "test", tmp_path / "backup", "a long passphrase")
    station.run("people", "suspend", "Hand B")
    cluster.wait_for_sync(door)
    door.disconnect()
    station.restore_backup(tmp_path / "backup", tmp_path / "new")
    broker.kill()
    broker.start()
    station.connect()
    for name in ("Hand C", "Hand D", "Hand E", "Hand F"):
        enrol_people(station.site, name)
        cluster.step()
    door.connect()
    cluster.wait_for_sync(door)
    assert door.site.roster.get_person_by_name("Hand B").suspended
    station.run("people", "resume", "Hand B")
    cluster.wait_for_sync(door)
    assert not door.site.roster.get_person_by_name("Hand B").suspended


def test_replaced_door_applies_revocations_while_station_is_offline(cluster, node_pair, tmp_path):
    station, door = node_pair
    create_backup(door.site, "test", tmp_path / "backup", "a long passphrase")
    door.restore_backup(tmp_path / "backup", tmp_path / "new")
    station.run("people", "erase", "Hand A", "--yes")
    station.run("people", "suspend", "Hand B")
    cluster.step(2)
    station.disconnect()
    door.connect()
    cluster.step_until(lambda: door.names == {"Hand B"})
    assert door.site.roster.get_person_by_name("Hand B").suspended
    station.connect()
    cluster.wait_for_sync(door)


def test_leaving_station_aborts_in_progress_replication_step(cluster, node_pair):
    station, door = node_pair
    enrol_people(station.site, "Hand C")
    station.replicator.run_step(0.005)
    door.run("doors", "leave", "--yes")
    with pytest.raises(HandgateError, match="has left"):
        cluster.step_until(lambda: door.names)
    assert not door.names


def test_join_deletes_local_people_and_rules_only_with_replace(cluster):
    door = cluster.create_node("side")
    door.run("group", "set", "staff")
    assert "--replace" in door.run("doors", "join", cluster.station_code, code=1).err
    enrol_people(door.site, "Hand A")
    door.run("doors", "join", cluster.station_code, "--replace")
    assert not door.names  # The station could not suspend or erase people stored only at this door.
    assert not door.site.roster.get_rules("group")


def test_station_without_doors_publishes_no_records_and_can_join_another(cluster, broker):
    empty_station = cluster.create_node("side")
    empty_station.run("doors", "station")
    enrol_people(empty_station.site, "Hand A")
    empty_station.connect()
    cluster.step(3)
    empty_station.disconnect()
    assert not broker.fetch_retained(PAGES_TOPIC)
    cluster.station.run(
        "doors", "add", empty_station.run("doors", "join", cluster.station_code, "--replace").out
    )
    enrol_people(cluster.station.site, "Hand B")
    cluster.connect()
    cluster.wait_for_sync(empty_station)
    other_pairing_code = cluster.create_node("back").run("doors", "station").out
    assert (
        "enrolment station"
        in cluster.station.run("doors", "join", other_pairing_code, "--replace", code=1).err
    )


def corrupt_template(node, name):
    [hand] = node.site.roster.get_person_by_name(name).hands
    execute_sql(
        node.path / "roster.db", "UPDATE templates SET sealed = zeroblob(99) WHERE hand = ?", [hand.id]
    )
    # Record the corrupt hands, as the daemon does at start-up.
    node.site.roster.record_corrupt_hands(node.site.roster.find_corrupt_hands())
    node.connect()


def test_corrupt_station_template_is_repaired_from_a_door(cluster, node_pair):
    station, door = node_pair
    corrupt_template(station, "Hand B")
    station.run("people", "suspend", "Hand A")
    station.run("access", "Hand B", "--expires", "2091-03-31")
    cluster.step_until(lambda: "expires" in door.site.roster.get_person_by_name("Hand B").access)
    cluster.wait_for_sync(door)
    assert door.site.roster.get_person_by_name("Hand A").suspended
    assert not station.site.roster.find_corrupt_hands()
    assert [hand.template for hand in door.site.roster.iter_hands()] == [
        make_template("Hand A"),
        make_template("Hand B"),
    ]


def test_door_refetches_corrupt_template(cluster, node_pair):
    door = node_pair[1]
    corrupt_template(door, "Hand B")
    cluster.step_until(lambda: not door.site.roster.find_corrupt_hands())
    cluster.wait_for_sync(door)


def test_revocation_is_committed_ahead_of_bulk_change(cluster):
    door, roster = cluster.add_door("side"), cluster.station.site.roster
    with roster.change("test") as change:
        revoked_id, *bulk_ids = [change.add_person(f"Member {index}") for index in range(600)]
    cluster.connect()
    cluster.wait_for_sync(door)
    with roster.change("test") as change:
        for person_id in bulk_ids:
            change.rename_person(person_id, "Renamed")
    set_suspended(cluster.station.site, "test", [revoked_id], True)
    replicator = cluster.station.replicator
    wait_until(lambda: not replicator.is_busy, before_poll=lambda: replicator.run_step(0))
    door.wait_for_delivery()
    door.replicator.run_step(0)
    assert door.site.roster.list_suspended_ids() == [revoked_id]
    assert len(door.site.roster.find_people_by_name("Renamed")) < 100
    cluster.wait_for_sync(door)


def test_first_copy_is_mirrored_and_logged_without_an_event_per_person(cluster, tmp_path):
    with cluster.station.site.roster.change("test") as change:
        for index in range(600):
            change.add_card(change.add_person(f"Member {index}"), parse_card(f"12:{index}"))
    door = cluster.add_door("side")
    cluster.connect()
    cluster.wait_for_sync(door)
    roster, events = door.site.roster, door.site.audit.get_latest(100)
    assert roster.db.has_valid_rows(check_indexes=True)
    assert sum(event.details["people"] for event in events if event.type == "roster_copied") == 600
    assert not any(event.person for event in events)
    assert door.site.audit.get_names() == roster.get_names()
    with cluster.station.site.roster.change("test") as change:
        new_id = change.add_person("Later Member")
    cluster.wait_for_sync(door)
    assert [event.person for event in door.site.audit.get_latest(100) if event.person] == [new_id]
    create_backup(door.site, "test", tmp_path / "backup", "a long passphrase")
    door.restore_backup(tmp_path / "backup")
    assert {event.actor for event in door.site.audit.get_latest(1000) if event.person} == {"station"}


def test_door_that_leaves_deletes_logged_names_that_its_roster_lacks(cluster, node_pair):
    _, door = node_pair
    door.site.audit.db.execute("INSERT INTO names VALUES ('0123', 'Lost With The WAL')")
    door.run("doors", "leave", "--yes")
    assert door.site.audit.get_names() == {}
