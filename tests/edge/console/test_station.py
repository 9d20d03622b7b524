"""The consoles of a station and a follower, which replicate through a real MQTT broker."""

from edge.operations import people
from edge.transport.replication import reports
from tests.support.cluster import run_fast_cluster
from tests.support.console import manager_session
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until


def test_station_console_controls_all_doors_and_follower_cannot_edit_people(tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "_MIN_REPORT_INTERVAL_SECONDS", 0.01)
    with Broker(tmp_path / "broker") as broker, run_fast_cluster(tmp_path, broker) as cluster:
        station, side_door, _ = cluster.station, cluster.add_door("side"), cluster.add_door("back")
        person_id = people.add_person(station.site, "test", "Hand A").id
        with (
            manager_session(station.site) as (_, station_client),
            manager_session(side_door.site) as (side_harness, door_client),
        ):
            wait_until(lambda: side_door.site.roster.find_person(person_id))
            response = door_client.post_form(f"/people/{person_id}/name", name="Hand B")
            assert "enrolment station" in response.text

            side_door.site.audit.append("denied", person=person_id, reason="expired", detail={"duress": True})
            wait_until(lambda: "may be under threat at door side" in station_client.get("/log").text)
            assert "Access has ended" in station_client.get("/health").text
            side_harness.sim.set_fault("unplug", True)
            wait_until(lambda: "The camera is not working" in station_client.get("/health").text)
            assert station_client.get("/").text.count("Not heard from") == 1

            station_client.post_form(f"/people/{person_id}/suspend")
            wait_until(lambda: "Door back has not yet confirmed" in station_client.get("/").text)

            station_client.post_form("/door/lockdown", all_doors="true")
            wait_until(lambda: "Doors front, side: in lockdown" in station_client.get("/").text)
            assert "at the station" in door_client.post_form("/door/end-lockdown").text
            station_client.post_form("/door/end-lockdown", all_doors="true")
            wait_until(lambda: side_harness.get_status()["mode"] == "normal")
