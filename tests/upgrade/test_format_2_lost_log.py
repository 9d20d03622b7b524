"""Sites of commit a0f3761 keep their access rights if the log is lost before or after the upgrade."""

import pytest

from tests.support.storage import run_cli
from tests.upgrade.archives import extract_archive
from tests.upgrade.test_format_2 import (
    ARCHIVE,
    broker,
    connect_nodes,
    get_people_by_name,
    has_same_records,
    publish_retained_messages,
    restore_backup,
    stored,
)

__all__ = ["broker", "stored"]  # The imported fixtures.


@pytest.fixture
def expected_people(tmp_path):
    """Return the station's people after an upgrade with its log intact."""
    (tmp_path / "intact").mkdir()
    return get_rights_by_name(extract_archive(ARCHIVE, tmp_path / "intact") / "site")


def get_rights_by_name(site_path):
    return {name: row | {"last_used": None} for name, row in get_people_by_name(site_path).items()}


def delete_log(site_path):
    for path in site_path.glob("audit.db*"):
        path.unlink()


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_restore_without_log_keeps_later_changes_and_replicates(stored, broker, expected_people, is_upgraded):
    station_path, door_path = stored / "site", stored / "side"
    if is_upgraded:
        get_people_by_name(station_path)
    delete_log(station_path)
    restore_backup(stored, "site")
    assert get_rights_by_name(station_path) == expected_people
    publish_retained_messages(stored, broker)
    with connect_nodes(broker, station_path, door_path) as replicate_until:
        replicate_until(has_same_records)
    assert get_rights_by_name(station_path) == expected_people
    run_cli(station_path, "audit", "verify")


@pytest.mark.parametrize("names", [["site"], ["side"], ["site", "side"]], ids="+".join)
def test_doors_upgrade_and_converge_after_log_restart(stored, broker, expected_people, names):
    station_path, door_path = stored / "site", stored / "side"
    for name in names:
        delete_log(stored / name)
        run_cli(stored / name, "audit", "restart")
    publish_retained_messages(stored, broker)
    with connect_nodes(broker, station_path, door_path) as replicate_until:
        replicate_until(has_same_records)
        assert get_rights_by_name(station_path) == expected_people
        run_cli(station_path, "people", "resume", "Suspended D")
        replicate_until(has_same_records)
    assert not get_people_by_name(door_path)["Suspended D"]["suspended"]
