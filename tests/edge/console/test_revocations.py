"""Console actions that take access away: with unconfirmed doors, at a follower, and with invalid settings."""

import re
from contextlib import closing

import pytest

from edge.operations import operators
from edge.site import Site
from edge.tools.process import spawn_console
from tests.support.cluster import poll_nodes, run_fast_cluster
from tests.support.console import PASSWORD, ConsoleClient, manager_session
from tests.support.daemon import enrol_drawn_hand, get_frames, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.revocations import populate_site
from tests.support.storage import break_settings

STATION_WARNING = "Door side has not yet confirmed your change"
FOLLOWER_WARNING = "holds at this door, but the station has not yet confirmed it"


@pytest.fixture
def cluster(tmp_path):
    with Broker(tmp_path / "broker") as broker, run_fast_cluster(tmp_path, broker) as cluster:
        yield cluster


def add_synced_door(cluster):
    """Add the door "side", replicate the roster to it, and disconnect both nodes."""
    door = cluster.add_door("side")
    cluster.connect()
    cluster.wait_for_sync(door)
    for node in cluster.nodes:
        node.disconnect()
    return door


def list_follower_actions(person):
    """Return (path, form fields) for each revocation that any door can make."""
    path = f"/people/{person.id}"
    return [
        (f"{path}/suspend", {}),
        (f"{path}/remove", {"kind": "hand", "which": person.hands[0].id}),
        (f"{path}/remove", {"kind": "card", "which": person.cards[0].id}),
        (f"{path}/remove", {"kind": "pin"}),
    ]


def submit_revoking_forms(client, person):
    """Submit each form that can take access away at a station. Yield the form's path after each."""
    path = f"/people/{person.id}"
    upload = {"file": ("members.csv", b"ID,Name,Suspended\n2,Member B,yes\n")}
    client.post_form("/import/upload", files=upload)
    draft_id = re.search(r'name="plan" value="([^"]+)"', client.get("/import").text)[1]
    for form_path, fields in [
        ("/import/apply", {"plan": draft_id, "whole": "true"}),
        (f"{path}/pin", {}),
        *list_follower_actions(person),
        (f"{path}/access", {}),
        ("/rules/group", {"name": "staff", "doors": "front"}),
        ("/rules/schedule", {"name": "night", "hours": ["02:00-02:30"] * 8}),
        ("/rules/holiday", {"name": "Closure", "first": "2030-01-02"}),
        ("/rules/remove", {"kind": "holiday", "name": "Festival"}),
        (f"{path}/erase", {"name": person.name}),
    ]:
        response = client.post_form(form_path, **fields)
        assert response.status_code == 303, (form_path, response.text)
        yield form_path


def test_every_revoking_form_warns_until_door_confirms(cluster):
    site = cluster.station.site
    person = site.roster.get_person(populate_site(site))
    door = add_synced_door(cluster)
    with manager_session(site) as (_, client):
        for path in submit_revoking_forms(client, person):
            assert STATION_WARNING in client.get("/people").text, path
            door.connect()
            cluster.step_until(lambda: STATION_WARNING not in client.get("/pulse").text)
            door.disconnect()
        assert client.post_form("/people/new", name="Member C").status_code == 303
        assert STATION_WARNING not in client.get("/people").text


def test_replacing_hand_with_invalid_settings_warns_about_unconfirmed_door(cluster):
    site = cluster.station.site
    path = f"/people/{enrol_drawn_hand(site, 1)}/hand"
    add_synced_door(cluster)
    with manager_session(site) as (harness, client):
        break_settings(site.path)
        client.post_form(path, consent="signed form", agreed="true", replace="true")
        wait_until(lambda: "Put one open hand" in client.get(path).text, 120)
        for pose in range(3):
            harness.sim.insert_hand(**get_frames(1, pose + 3))
            expected_text = f"Placement {pose + 1} of 3 is good" if pose < 2 else "hand is enrolled"
            wait_until(lambda text=expected_text: text in client.get(path).text, 120)
            harness.sim.remove_hand()
            wait_until(lambda: "<polygon" not in client.get(path).text)
        assert STATION_WARNING in client.get("/people").text


def test_every_revoking_form_works_if_backend_starts_with_invalid_settings(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        person = site.roster.get_person(populate_site(site))
        with run_daemon(site):
            break_settings(site.path)
            # The daemon starts the back end when the first operator is added.
            operators.add_operator(site, "test", "boss", "manager", lambda: PASSWORD)
            with spawn_console(site) as (_, address), closing(ConsoleClient(site, address)) as client:
                client.sign_in("boss", PASSWORD)
                assert list(submit_revoking_forms(client, person))
        assert not site.roster.find_person(person.id)


def test_follower_offers_only_revocations(cluster):
    path = f"/people/{populate_site(cluster.station.site)}"
    with manager_session(add_synced_door(cluster).site) as (_, client):
        html = client.get(path).text
    assert html.count(f'action="{path}/remove"') == 3 and f'action="{path}/suspend"' in html
    assert not re.search(rf'action="{path}/(name|access|pin|card|erase)"', html)
    assert FOLLOWER_WARNING not in html


def test_follower_warns_until_station_confirms(cluster):
    station = cluster.station
    person = station.site.roster.get_person(populate_site(station.site))
    with manager_session(add_synced_door(cluster).site) as (_, client):
        for path, fields in list_follower_actions(person):
            assert client.post_form(path, **fields).status_code == 303, fields
            assert FOLLOWER_WARNING in client.get("/people").text, fields
            station.connect()
            wait_until(
                lambda: FOLLOWER_WARNING not in client.get("/pulse").text, 60, lambda: poll_nodes([station])
            )
            station.disconnect()
        assert "End the suspension" not in client.get(f"/people/{person.id}").text
    person = station.site.roster.get_person(person.id)
    assert person.suspended and not person.factors
