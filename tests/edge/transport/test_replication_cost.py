"""The bytes that replication sends and the rows that it writes depend on the change, not on the site."""

import pytest

from edge.store.roster import record_store
from edge.store.roster.report_times import read_time_shards
from edge.transport.replication import page_fetcher, page_publisher
from edge.transport.replication import station as station_module
from edge.transport.replication.replica_status import REPORT_INTERVAL_SECONDS, ReplicaState
from hw.osdp.cards import Card
from tests.support.polling import wait_until
from tests.support.storage import enrol_people, make_template

TIMEOUT_SECONDS = 120


def add_members(site, indices):
    with site.roster.change("test") as change:
        return [change.add_person(f"Member {index}", member_id=str(index)) for index in indices]


def wait_for_copy(cluster, door):
    roster = cluster.station.site.roster
    wait_until(
        lambda: door.site.roster.get_checksum() == roster.get_checksum(), TIMEOUT_SECONDS, cluster.step
    )
    cluster.step_until_idle()


def list_payload_sizes(subscriber):
    """Return the size of each replication message that the broker has accepted, and clear the list."""
    subscriber.publish("end", b"marks the end of the messages", retain=False)
    wait_until(lambda: subscriber.get_payloads("end"))
    sizes = [len(payload) for payload in subscriber.get_payloads("handgate/roster/#")]
    subscriber.messages.clear()
    return sizes


def test_bytes_published_for_one_suspension_do_not_grow_with_roster(cluster, broker):
    station, door, byte_counts = cluster.station, cluster.add_door("side"), []
    cluster.connect()
    with broker.open_subscriber() as subscriber:
        for indices in (range(63), range(64, 3007)):  # The suspension then fills the last page.
            person_id = add_members(station.site, indices)[20]
            wait_for_copy(cluster, door)
            list_payload_sizes(subscriber)
            with station.site.roster.change("test") as change:
                change.set_suspended(person_id, True)
            wait_for_copy(cluster, door)
            assert door.site.roster.get_person(person_id).suspended
            byte_counts.append(sum(list_payload_sizes(subscriber)))
    # The number of reports varies, and each report and its reply take about 700 bytes.
    assert 0 < byte_counts[1] < min(byte_counts[0] + 3000, 10_000), byte_counts


@pytest.mark.parametrize("step_count", [0, 1], ids=["before_publishing", "during_publishing"])
def test_suspension_overtakes_bulk_change(cluster, monkeypatch, step_count):
    monkeypatch.setattr(page_publisher, "_PUBLISH_BATCH_PAGES", 2)
    for name in ("FETCH_BATCH_PAGES", "_MIN_BATCH_PAGES"):
        monkeypatch.setattr(page_fetcher, name, 2)
    station, door = cluster.station, cluster.add_door("side")
    person_id, *other_ids = add_members(station.site, range(600))
    cluster.connect()
    wait_for_copy(cluster, door)
    with station.site.roster.change("test") as change:
        for other_id in other_ids:
            change.set_access(other_id, {"everywhere": True, "expires": "2090-01-01"})
    cluster.step(step_count)
    with station.site.roster.change("test") as change:
        change.set_suspended(person_id, True)
    cluster.step()
    assert door.site.roster.get_person(person_id).suspended
    assert 0 < sum("expires" in person.access for person in door.site.roster.list_people()) < 100
    wait_for_copy(cluster, door)
    assert door.records == station.records


def test_no_message_of_first_copy_exceeds_one_megabyte(cluster, broker):
    station, door = cluster.station, cluster.add_door("side")
    person_ids = add_members(station.site, range(1000))
    with station.site.roster.change("test") as change:
        for index, person_id in enumerate(person_ids):
            change.add_card(person_id, Card("26", 12, index + 1))
        for person_id in person_ids[:8]:  # Adjacent people, each with over 1 MB of templates in total.
            change.record_consent(person_id, "Signed form")
            for index in range(4):
                change.add_hand(person_id, make_template(f"{person_id} {index}", 300_000), 1)
    with broker.open_subscriber() as subscriber:
        cluster.connect()
        wait_for_copy(cluster, door)
        sizes = list_payload_sizes(subscriber)
    assert door.records == station.records
    assert max(sizes) <= 1_000_000 < sum(sizes) / 8


def test_idle_reports_of_many_doors_share_one_write(cluster):
    station, doors = cluster.station, [cluster.add_door(f"door-{index}") for index in range(12)]
    enrol_people(station.site, "Hand A")
    cluster.connect()
    cluster.wait_for_sync(*doors)
    db, round_count = station.site.roster.db, 8

    def exchange_reports():
        """Advance the station's clock by one interval, and step until each door's report has a reply."""
        station.clock.advance(seconds=REPORT_INTERVAL_SECONDS)
        reporters = [door.replicator._reporter for door in doors]
        for reporter in reporters:
            reporter._due_at = reporter._uses_due_at = 0.0
        wait_until(lambda: all(item._uses_due_at for item in reporters), before_poll=cluster.step)

    exchange_reports()
    initial_row_count, initial_times = db.fetch_value("SELECT total_changes()"), read_time_shards(db)
    for _ in range(round_count):
        exchange_reports()
        assert set(cluster.states.values()) == {ReplicaState.UP_TO_DATE}
    row_count = db.fetch_value("SELECT total_changes()") - initial_row_count
    assert read_time_shards(db) != initial_times
    assert 0 < row_count < len(doors) * round_count / 3, row_count


def test_sparse_stream_is_renumbered_and_doors_keep_their_records(cluster, broker, monkeypatch):
    monkeypatch.setattr(station_module, "_MIN_SPARSE_LENGTH", 100)
    station, side, back = cluster.station, cluster.add_door("side"), cluster.add_door("back")
    (erased_id,) = enrol_people(station.site, "Erased")
    enrol_people(station.site, "Hand A")
    person_ids, roster = add_members(station.site, range(40)), station.site.roster
    for year in range(2080, 2090):
        with roster.change("test") as change:
            for person_id in person_ids:
                change.set_access(person_id, {"everywhere": True, "expires": f"{year}-01-01"})
    cluster.connect()
    cluster.wait_for_sync(side, back)
    back.disconnect()
    with roster.change("test") as change:
        change.erase_person(erased_id)
        change.set_suspended(person_ids[0], True)
    old_state, expected_records = record_store.load_state(roster.db), station.records
    station.replicator._sweep_due_at = 1e-9  # The periodic sweep is due.
    cluster.step_until_idle()
    state = record_store.load_state(roster.db)
    assert state.stream != old_state.stream and state.length < old_state.length / 4
    assert len(broker.fetch_retained("handgate/roster/+/station/pages/+")) == record_store.count_pages(
        state.length
    )
    assert station.records == expected_records
    with roster.change("test") as change:
        change.set_suspended(person_ids[1], True)
    back.connect()
    for door in (side, back):
        wait_for_copy(cluster, door)
        assert door.records == station.records
