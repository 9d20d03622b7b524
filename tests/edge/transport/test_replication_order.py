"""A revocation reaches a door whatever backlog, lock or invalid message is in its way."""

import zlib

import pytest

from edge.domain.cards import parse_card
from edge.operations import modes, people
from edge.store.cipher import seal
from edge.store.roster.record_store import PAGE_POSITIONS
from edge.store.roster.rules import is_in_lockdown
from edge.transport.replication.page_publisher import FETCH_BATCH_PAGES
from edge.transport.replication.wire import seal_document
from tests.support.cluster import PAGES_TOPIC, POSITION_TOPIC
from tests.support.fault_injection import hold_write_lock
from tests.support.mqtt_proxy import DelayingProxy

BATCH_PEOPLE = FETCH_BATCH_PAGES * PAGE_POSITIONS


def add_people(node, count):
    with node.site.roster.change("test") as change:
        return [change.add_person(f"Person {index}") for index in range(count)]


def suspend_people(node, person_ids):
    people.set_suspended(node.site, "test", person_ids, True)


def list_suspended_ids(node):
    with node.site.roster.effective_snapshot():
        return node.site.roster.list_suspended_ids()


def get_person_id(node, name="Hand A"):
    return node.site.roster.get_person_by_name(name).id


def test_returning_door_applies_suspension_before_backlog_and_end_of_lockdown(cluster, node_pair):
    station, door = node_pair
    modes.set_site_lockdown(station.site, "test", True)
    cluster.wait_for_sync(door)
    door.disconnect()
    suspend_people(station, [get_person_id(station)])
    add_people(station, 2 * BATCH_PEOPLE + 50)
    modes.set_site_lockdown(station.site, "test", False)
    cluster.step_until_idle()
    door.connect()
    cluster.step_until(lambda: list_suspended_ids(door))
    assert door.site.roster.count_people() < 2 * BATCH_PEOPLE and is_in_lockdown(door.site.roster)
    cluster.wait_for_sync(door)
    assert not is_in_lockdown(door.site.roster)


def test_door_that_missed_only_an_erasure_is_behind(cluster, node_pair):
    station, door = node_pair
    [person_id] = add_people(station, 1)
    station.replicator.run_step(0)
    station.disconnect()  # The door's report of the new person is lost.
    cluster.step_until(lambda: door.site.roster.find_person(person_id))
    door.disconnect()
    station.connect()
    people.erase_people(station.site, "test", [person_id])
    cluster.step_until_idle()
    assert cluster.states == {"side": "behind"}


def test_locked_door_applies_more_than_one_batch_of_suspensions(cluster, node_pair):
    station, door = node_pair
    person_ids = add_people(station, BATCH_PEOPLE + 50)
    cluster.wait_for_sync(door)
    with hold_write_lock(door.site.paths.roster):
        suspend_people(station, person_ids[:1])
        cluster.step_until(lambda: list_suspended_ids(door))
        suspend_people(station, person_ids[1:])
        cluster.step_until(lambda: len(list_suspended_ids(door)) == len(person_ids))
    cluster.wait_for_sync(door)


@pytest.mark.parametrize("is_committed", [False, True])
def test_station_that_connects_while_locked_publishes_suspension(cluster, node_pair, is_committed):
    station, door = node_pair
    station.disconnect()
    person_ids = [get_person_id(station)]
    suspend_people(station, person_ids * is_committed)
    with hold_write_lock(station.site.paths.roster):
        station.connect()
        suspend_people(station, person_ids * (not is_committed))
        cluster.step_until(lambda: list_suspended_ids(door) == person_ids)


def test_lost_pending_message_is_fetched_again(cluster, node_pair):
    station, door = node_pair
    with hold_write_lock(station.site.paths.roster):
        suspend_people(station, [get_person_id(station)])
        station.replicator.run_step(0)
        door.wait_for_delivery()
        assert any("/pending/" in topic for topic in door.replicator._connection.receive_messages(0))
        door.replicator._reporter.request_report()
        cluster.step_until(lambda: list_suspended_ids(door))


def test_interrupted_first_copy_rejects_older_retained_messages(cluster, broker, node_pair):
    station, door = node_pair
    door.disconnect()
    old_messages = broker.fetch_retained(POSITION_TOPIC) | broker.fetch_retained(PAGES_TOPIC)
    suspend_people(station, [get_person_id(station)])
    add_people(station, BATCH_PEOPLE + 50)
    new_door = cluster.add_door("back")
    cluster.step_until_idle()
    new_door.connect()
    cluster.step_until(new_door.site.roster.count_people)
    new_door.disconnect()
    station.disconnect()
    with broker.open_subscriber() as listener:
        for message in old_messages.items():
            listener.publish(*message)
    new_door.connect()
    cluster.step(5)
    assert "Hand A" not in new_door.names
    station.connect()
    cluster.wait_for_sync(new_door)


@pytest.mark.parametrize("case", ["not an object", "null tag", "long field", "another person's card"])
def test_invalid_revocation_message_changes_and_blocks_nothing(cluster, broker, node_pair, case):
    station, door = node_pair
    with station.site.roster.change("test") as change:
        card_id = change.add_card(get_person_id(station, "Hand B"), parse_card("1:1"))
    cluster.wait_for_sync(door)
    site_key, records = door.replicator._site_key, station.records
    record = {
        "null tag": {"suspension/a": [0, 0, True, None]},
        "long field": {f"suspension/{'a' * 1000}": [0, 0, True]},
    }.get(case, {f"lost/{card_id}": [0, 0, True]})
    payload = seal_document(site_key, "revocations", {"door": "x", "records": {get_person_id(door): record}})
    if case == "not an object":
        payload = seal(site_key, zlib.compress(b"5"), "revocations")
    with broker.open_subscriber() as listener:
        listener.publish(door.replicator._topics.build_revocations_prefix("other") + "0", payload)
    cluster.connect()
    cluster.step_until_idle()
    cluster.wait_for_sync(door)
    assert station.records == records
    assert not any(node.replicator._unmerged_messages for node in node_pair)


def test_door_does_not_republish_revocation_of_another_door(cluster, broker, node_pair):
    station, door = node_pair
    other_door = cluster.add_door("back")
    other_door.connect()
    cluster.wait_for_sync(door, other_door)
    station.disconnect()
    suspend_people(door, [get_person_id(door)])
    cluster.step_until(lambda: list_suspended_ids(other_door))
    cluster.step(2)
    assert len(broker.fetch_retained("handgate/roster/+/doors/revocations/#")) == 1


def test_door_replicates_if_broker_refuses_revocations_subscription(cluster, broker, node_pair):
    station, door = node_pair
    with DelayingProxy(broker, 0, refused_suffix=b"/doors/revocations/#").listen() as port:
        door.site.change_settings({"mqtt.port": port})
        door.connect()
        suspend_people(station, [get_person_id(station)])
        cluster.step_until(lambda: list_suspended_ids(door))
        door.disconnect()
