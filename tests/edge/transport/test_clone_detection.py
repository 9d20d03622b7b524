"""A copy of a door's card stays off the broker. A renamed, moved or restored door does not."""

import shutil

import pytest

from edge.site import Site, clone_detection
from edge.transport.mqtt.connection import connect
from tests.support.daemon import FAST_SETTINGS, run_daemon
from tests.support.polling import wait_until
from tests.support.storage import run_cli

AVAILABILITY_TOPIC = "handgate/doors/front/availability"
PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "a long enough phrase"}


@pytest.fixture
def serial_path(tmp_path, monkeypatch):
    path = tmp_path / "serial-number"
    path.write_text("1000aaaa\0")
    monkeypatch.setattr(clone_detection, "SERIAL_NUMBER_PATH", path)
    return path


@pytest.fixture
def site_path(tmp_path, broker, serial_path):
    with Site.create(tmp_path / "site", simulated=True, settings=FAST_SETTINGS | broker.settings) as site:
        return site.path


def get_clone_fault(path):
    with Site(path) as site:
        return clone_detection.get_clone_fault(site.paths)


def refresh_host_record(path):
    with Site(path) as site:
        clone_detection.refresh_host_record(site.paths, site.audit.db, site.config.door.name)


def write_host_value(path, value):
    with Site(path) as site:
        site.audit.db.execute("UPDATE meta SET value = ? WHERE key = 'mqtt_host'", [value])


@pytest.mark.parametrize("door_name", ["front", "side"])
def test_cloned_station_publishes_nothing_until_claimed(site_path, serial_path, broker, door_name):
    run_cli(site_path, "doors", "station")
    serial_path.write_text("1000bbbb\0")
    with Site(site_path) as site, broker.open_subscriber() as listener:
        site.change_settings({"door.name": door_name})
        with run_daemon(site) as harness:
            wait_until(lambda: "clone" in harness.get_status()["faults"])
            cause = harness.get_status()["faults"]["clone"]
            assert all(text in cause for text in ("door front", "1000aaaa", "handgate mqtt claim"))
        assert not broker.fetch_retained()
        with run_daemon(site) as harness:
            wait_until(lambda: "clone" in harness.get_status()["faults"])
            run_cli(site_path, "mqtt", "claim")
            wait_until(lambda: listener.get_payloads(f"handgate/doors/{door_name}/availability"))
            wait_until(lambda: listener.get_payloads("handgate/roster/#"))
            assert "clone" not in harness.get_status()["faults"]


def test_copied_directory_is_clone_but_moved_directory_is_not(site_path, tmp_path):
    copy_path = shutil.copytree(site_path, tmp_path / "copy")
    assert str(site_path) in get_clone_fault(copy_path)
    assert get_clone_fault(site_path) is None
    assert get_clone_fault(site_path.rename(tmp_path / "moved")) is None


def test_renamed_door_is_not_clone_and_its_clone_reports_new_name(site_path, serial_path):
    with Site(site_path) as site:
        site.change_settings({"door.name": "lobby"})
    refresh_host_record(site_path)
    assert get_clone_fault(site_path) is None
    serial_path.write_text("1000bbbb\0")
    assert "door lobby" in get_clone_fault(site_path)


def test_restore_on_replacement_is_not_clone(site_path, serial_path, tmp_path):
    run_cli(site_path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    serial_path.write_text("1000bbbb\0")
    run_cli(tmp_path / "replacement", "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    assert get_clone_fault(tmp_path / "replacement") is None
    serial_path.write_text("1000cccc\0")
    assert "1000bbbb" in get_clone_fault(tmp_path / "replacement")


def test_card_cloned_before_first_start_remains_clone(site_path, serial_path):
    serial_path.write_text("1000bbbb\0")
    refresh_host_record(site_path)
    assert "1000aaaa" in get_clone_fault(site_path)


def test_copy_of_moved_directory_is_clone(site_path, tmp_path):
    refresh_host_record(moved_path := site_path.rename(tmp_path / "moved"))
    assert str(moved_path) in get_clone_fault(shutil.copytree(moved_path, tmp_path / "copy"))


def test_daemon_without_broker_records_missing_host(tmp_path, serial_path):
    with Site.create(tmp_path / "site", simulated=True, settings=FAST_SETTINGS) as site:
        site.audit.db.execute("DELETE FROM meta WHERE key = 'mqtt_host'")
        serial_path.write_text("1000bbbb\0")
        assert get_clone_fault(site.path) is None and site.audit.db.get_meta("mqtt_host") is None
        with run_daemon(site):
            wait_until(lambda: site.audit.db.get_meta("mqtt_host"))
        assert site.audit.db.get_meta("mqtt_host")["serial"] == "1000bbbb"


@pytest.mark.parametrize("value", ['{"serial', '{"sdrial": null}', "7"])
def test_claim_repairs_corrupt_host_record(site_path, value):
    write_host_value(site_path, value)
    refresh_host_record(site_path)
    assert "is corrupt" in get_clone_fault(site_path)
    run_cli(site_path, "mqtt", "claim")
    assert get_clone_fault(site_path) is None


def test_undetected_copy_does_not_disconnect_original(site_path, tmp_path):
    with (
        Site(shutil.copytree(site_path, tmp_path / "copy")) as copied_site,
        Site(site_path) as site,
        connect(site, "events") as connection,
        connect(copied_site, "events"),
    ):
        connection.publish(AVAILABILITY_TOPIC, "online")
        connection.wait_for_acks()
