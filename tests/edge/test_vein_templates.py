"""Stored hands with and without veins: how they are listed, and that copies of the roster keep the veins."""

from base64 import b64decode

import pytest

from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.tools.commissioning.doctor import run_checks
from models.matching.template import get_template_format
from tests.support.cluster import run_fast_cluster
from tests.support.hands import get_infrared_capture, get_template
from tests.support.mosquitto import Broker
from tests.support.storage import run_cli


def add_person(site, name, *templates):
    with site.roster.change("test") as change:
        person_id = change.add_person(name, "Signed form")
        for label, template in zip(("right", "left"), templates, strict=False):
            change.add_hand(person_id, template, get_template_format(template), label=label)


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        add_person(site, "Mixed", get_template(1, True), get_template(2))
        add_person(site, "New", get_template(0, True))
        add_person(site, "No hand")
        add_person(site, "Old", get_template(3), get_template(4))
        yield site


def test_people_commands_show_hands_without_veins(site):
    rows = run_cli(site.path, "people", "list", "--no-veins", "--json").rows
    assert [(row["name"], row["hands_without_veins"]) for row in rows] == [("Mixed", 1), ("Old", 2)]
    lines = run_cli(site.path, "people", "show", "Mixed").out.splitlines()
    assert [line.split()[1] for line in lines if "veins" in line] == ["yes", "no:"]


def test_doctor_counts_hands_without_veins_only_at_door_with_infrared(site):
    def list_results():
        return [
            result for result in run_checks(site, "test", 0, print) if result.component == "enrolled veins"
        ]

    (result,) = list_results()
    assert result.ok
    assert result.measurement.startswith("3 hands") and "people list --no-veins" in result.measurement
    site.change_settings({"box.pins.infrared": None})
    assert not list_results()


def assert_veins_are_stored(node, name, person):
    """Assert that `name` at `node` has the template with veins of the synthetic hand `person`."""
    (document,) = node.run("people", "export", name, "--templates").rows
    assert [hand["has_veins"] for hand in document["hands"]] == [True]
    assert list(map(b64decode, document["templates"].values())) == [get_template(person, True)]
    decision = Recogniser(node.site).recognise_capture(get_infrared_capture(person))
    assert decision.hand_id == document["hands"][0]["id"]


def test_veins_survive_replication_key_rotation_and_restore(tmp_path):
    with Broker(tmp_path / "broker") as broker, run_fast_cluster(tmp_path, broker) as cluster:
        station, door = cluster.station, cluster.add_door("side")
        add_person(station.site, "Hand A", get_template(0, True))
        cluster.connect()
        cluster.wait_for_sync(door)
        for node in (station, door):
            node.run("key", "rotate")
            assert_veins_are_stored(node, "Hand A", 0)
        station.run("backup", tmp_path / "backup", HANDGATE_PASSPHRASE="a long passphrase")
        station.restore_backup(tmp_path / "backup", tmp_path / "replacement")
        assert_veins_are_stored(station, "Hand A", 0)
