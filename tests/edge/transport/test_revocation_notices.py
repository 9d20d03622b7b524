"""What a command says about the doors that have not confirmed its revocation."""

import subprocess
import sys

import pytest

from edge.cli import confirmation as cli_confirmation
from edge.errors import CorruptDataError
from edge.operations import confirmation
from edge.transport.replication.replica_status import REPORT_TIMEOUT_SECONDS
from tests.support.daemon import run_daemon
from tests.support.revocations import REVOKING_COMMANDS, populate_site, run_command_line
from tests.support.storage import make_site

FOLLOWER_COMMANDS = (
    "people suspend 'Member A'",
    "people remove-hand 'Member A' right",
    "code remove 'Member A'",
    "card remove 'Member A'",
)


@pytest.fixture
def side_door(cluster):
    """Return a door that is in sync with a populated station. No daemon runs."""
    populate_site(cluster.station.site)
    door = cluster.add_door("side")
    cluster.connect()
    cluster.wait_for_sync(door)
    return door


@pytest.fixture
def forbid_waiting(monkeypatch):
    """Fail the test if a command polls the confirmation status more than once."""
    get_status, polled_sites = confirmation.get_confirmation_status, []

    def get_status_once(site):
        assert site not in polled_sites, "the command waited for a confirmation"
        polled_sites.append(site)
        return get_status(site)

    monkeypatch.setattr(confirmation, "get_confirmation_status", get_status_once)


def test_every_revoking_command_names_unconfirmed_doors_at_once(cluster, side_door, forbid_waiting):
    cluster.add_door("back")
    for command in REVOKING_COMMANDS:
        result = run_command_line(cluster.station.path, command)
        assert result.err.count("not yet confirmed by doors back, side,") == 1, command
        assert "systemctl start handgate" in result.err and "confirmed" not in result.out, command


def test_grant_or_local_or_rejected_change_prints_no_notice(cluster, side_door):
    for command in ("people add 'Member C'", "people resume 'Member A'", "open-hours night", "people list"):
        assert "confirmed" not in run_command_line(cluster.station.path, command).err, command
    assert "confirmed" not in run_command_line(side_door.path, "group set staff", code=1).err


def test_command_waits_for_reachable_door_and_names_only_the_other(cluster, side_door, monkeypatch):
    monkeypatch.setattr(cli_confirmation, "_TIMEOUT_SECONDS", 60)
    for node in cluster.nodes:
        node.disconnect()
    with run_daemon(cluster.station.site), run_daemon(side_door.site):
        assert cluster.station.run("people", "suspend", "Member A").err == ""
        assert side_door.site.roster.list_suspended_ids()
        cluster.add_door("back")
        error_text = cluster.station.run("card", "remove", "Member A").err
    assert "by door back," in error_text and "check the network" in error_text


def test_command_times_out_for_door_that_has_just_disconnected(cluster, side_door):
    for node in cluster.nodes:
        node.disconnect()
    with run_daemon(cluster.station.site):
        result = cluster.station.run("people", "suspend", "Member A")
    assert result.out == "Suspended Member A.\n" and "by door side," in result.err


def test_command_does_not_wait_for_silent_door(cluster, forbid_waiting):
    populate_site((station := cluster.station).site)
    door = cluster.add_door("side")
    station.clock.advance(seconds=-2 * REPORT_TIMEOUT_SECONDS)  # The door's report gets this timestamp.
    cluster.connect()
    cluster.wait_for_sync(door)
    for node in cluster.nodes:
        node.disconnect()
    with run_daemon(station.site):
        assert "by door side," in station.run("people", "suspend", "Member A").err


def test_revocation_in_pending_file_names_unconfirmed_door(cluster, side_door):
    with cluster.station.site.roster.db.write_transaction():
        assert "by door side," in cluster.station.run("people", "suspend", "Member A").err


def test_command_that_fails_after_its_commit_names_unconfirmed_door(cluster, side_door, monkeypatch):
    monkeypatch.setattr("edge.store.roster.roster.ERASE_TIMEOUT_SECONDS", 0)
    with cluster.station.site.roster.db.write_transaction():
        error_text = cluster.station.run("people", "erase", "Member A", "--yes", code=1).err
    assert "already refused" in error_text and "by door side," in error_text


def test_unreadable_status_counts_as_unconfirmed(cluster, side_door, monkeypatch):
    def raise_corruption(*_):
        raise CorruptDataError("the reports are corrupt")

    monkeypatch.setattr(confirmation, "list_replica_status", raise_corruption)
    assert "by door side," in cluster.station.run("people", "suspend", "Member A").err


def test_standalone_door_prints_and_imports_nothing(tmp_path):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import edge.__main__"
    arguments = ["--data", make_site(tmp_path / "site", "Member A"), "people", "suspend", "Member A"]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    module_names = result.stdout.split()
    assert "edge.operations.people" in module_names and confirmation.__name__ not in module_names
    assert result.stderr == ""


def test_follower_says_that_station_has_not_confirmed(side_door, forbid_waiting):
    for command in FOLLOWER_COMMANDS:
        error_text = run_command_line(side_door.path, command).err
        assert "holds at this door, but the station (front) has not yet confirmed it" in error_text, command
    person = side_door.site.roster.get_person_by_name("Member A")
    assert person.suspended and not person.factors


def test_follower_waits_for_reachable_station(cluster, side_door, monkeypatch):
    monkeypatch.setattr(cli_confirmation, "_TIMEOUT_SECONDS", 60)
    for node in cluster.nodes:
        node.disconnect()
    with run_daemon(cluster.station.site), run_daemon(side_door.site):
        assert "The station has confirmed" in side_door.run("people", "suspend", "Member A").err
        assert cluster.station.site.roster.list_suspended_ids()
