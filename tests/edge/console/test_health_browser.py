"""In Chromium, no page says that all is well during any fault, at the station or at its second door.

The tests share one site and one open Health page, which is never reloaded. Each starts and ends with the
control: on the healthy site, the same search finds every claim.
"""

import re
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import get_args

import pytest
from playwright.sync_api import expect

from edge.backend.simulator import SimulatorRequest
from edge.clock import format_timestamp
from edge.daemon.capture import hand_detector, optics
from edge.operations import alarms
from edge.operations.backup import archive
from edge.operations.backup.create import create_backup
from edge.site import Site
from edge.site.check_results import read_verification
from edge.store.roster.replication_state import REPORT_TIMES_META_KEY
from edge.tools.demo_site import add_side_door, create_demo_site
from edge.tools.process import spawn_console, spawn_daemon
from edge.transport.replication.replica_status import REPORT_TIMEOUT_SECONDS
from hw.sim.faults import Fault
from hw.wiring import InputName
from tests.support.browser import (
    check_accessibility,
    expect_text,
    launch_browser,
    open_browser_context,
    sign_in,
    submit_form,
)
from tests.support.daemon import get_frames, run_daemon
from tests.support.fault_injection import fail_backup
from tests.support.log_tampering import alter_first_event
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import run_cli

DOOR_NAMES = ("front", "side")
TIMEOUT_SECONDS = 90
SIMULATOR_ACTIONS = get_args(SimulatorRequest.model_fields["action"].annotation)
ALARM_INPUTS = [name for name in get_args(InputName) if name in SIMULATOR_ACTIONS and name != "exit"]
SPOOF_FAULT = "screen"  # It makes the hand a screen, and the box keeps working.
# A shell command, an option or a setting's name.
INSTALLER_TEXT_PATTERN = re.compile(r"`|handgate \w|sudo |--\w|\b(box|door|mqtt|storage)\.[a-z]")


class PersistentFaults(set):
    """The faults of a simulated box whose camera is not cured by a restart."""

    def __isub__(self, _):
        return self


class TwoDoorSite:
    def __init__(self, directory, exit_stack):
        self.directory, self.exit_stack = directory, exit_stack
        self.broker = exit_stack.enter_context(Broker(directory / "broker"))
        self.passwords = create_demo_site(directory / "front", hand_count=1)
        self.station = exit_stack.enter_context(Site(directory / "front"))
        add_side_door(self.station, directory / "side", self.broker.settings)
        self.sites = {"front": self.station, "side": exit_stack.enter_context(Site(directory / "side"))}
        self.make_backup("front")
        self.daemon_stacks = {name: exit_stack.enter_context(ExitStack()) for name in DOOR_NAMES}
        self.harnesses = {
            name: self.daemon_stacks[name].enter_context(run_daemon(site, speed=2))
            for name, site in self.sites.items()
        }
        wait_until(lambda: all(map(read_verification, self.sites.values())), TIMEOUT_SECONDS)
        _, address = exit_stack.enter_context(spawn_console(self.station))
        browser = exit_stack.enter_context(launch_browser())
        self.context = exit_stack.enter_context(open_browser_context(browser, address))
        self.page = self.context.new_page()
        self.open_health_page()

    def open_health_page(self):
        self.page.goto("/sign-in")
        sign_in(self.page, "manager", self.passwords["manager"])
        self.page.goto("/health")

    def make_backup(self, door_name):
        create_backup(
            self.sites[door_name], "test", self.directory / f"{door_name}.backup", "a long passphrase"
        )

    def replace_daemon(self, door_name):
        """Stop the daemon's thread, and return a daemon process, which can be killed."""
        self.daemon_stacks[door_name].close()
        return self.daemon_stacks[door_name].enter_context(spawn_daemon(self.sites[door_name]))

    def acknowledge_alarms(self):
        counts = {alarm.id: alarm.count for alarm in alarms.list_alarms(self.station)}
        alarms.acknowledge_alarms(self.station, "test", counts)

    def expect_verdict(self, door_name, is_well):
        """Wait until the open page has each claim that all is well, or none. Then check each other page."""
        for claim in (
            self.page.locator("#health-summary", has_text="All is well"),
            self.page.locator("#health-mark.good"),
            self.page.locator(".tiles .good", has_text="Faults"),
            self.page.locator(f"#door-{door_name} .good"),
        ):
            expect(claim).to_have_count(int(is_well), timeout=TIMEOUT_SECONDS * 1000)
        assert not INSTALLER_TEXT_PATTERN.search(self.page.locator("main").inner_text())
        paths = self.page.locator(".side a").evaluate_all("links => links.map(link => link.pathname)")

        def collect_verdicts():
            status = run_cli(self.station.path, "status", "--json").rows[0]
            return {
                status["healthy"],
                *("All is well" in self.context.request.get(path).text() for path in paths),
            }

        # A door may report a fault once more while it recovers. A false claim gets no second chance.
        wait_until(lambda: collect_verdicts() == {is_well}, TIMEOUT_SECONDS if is_well else 0)

    @contextmanager
    def expect_recovery(self, door_name):
        self.expect_verdict(door_name, is_well=True)
        yield
        self.expect_verdict(door_name, is_well=True)


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as exit_stack:
        patch.setattr(archive, "COST", 4)
        patch.setattr(optics, "_RECHECK_DELAY_SECONDS", 0.02)
        yield TwoDoorSite(tmp_path_factory.mktemp("doors"), exit_stack)


def wait_for_box_faults(harness, has_faults):
    """Wait until the daemon has a fault, or none. It checks its lights now, not after the next hand."""
    schedule_check = harness.components.capture_loop._optics_monitor.schedule_recheck
    wait_until(lambda: bool(harness.components.health.faults) == has_faults, TIMEOUT_SECONDS, schedule_check)


def test_healthy_site_is_green_and_simulator_drives_either_door(doors):
    doors.expect_verdict("side", is_well=True)
    submit_form(doors.page, "Run the checks")
    expect(doors.page.locator("#checks .good", has_text="People and log")).to_be_visible(
        timeout=TIMEOUT_SECONDS * 1000
    )
    doors.expect_verdict("front", is_well=True)
    check_accessibility(doors.page, "health-well")
    with doors.context.new_page() as page, doors.expect_recovery("side"):
        page.goto("/")
        switch = page.get_by_role("group", name="Simulate at side").get_by_role(
            "button", name="Camera unplugged"
        )
        switch.click()
        expect(page.get_by_label("Door side", exact=True)).to_contain_text("The camera is not working")
        assert "camera" not in doors.harnesses["front"].get_status()["faults"]
        check_accessibility(page, "now-two-doors")
        check_accessibility(doors.page, "health-fault")
        expect(switch).to_have_attribute("aria-pressed", "true")
        switch.click()
        expect(switch).to_have_attribute("aria-pressed", "false")


@pytest.mark.parametrize("door_name", DOOR_NAMES)
@pytest.mark.parametrize("fault", [fault for fault in get_args(Fault) if fault != SPOOF_FAULT])
def test_fault_of_the_box(doors, monkeypatch, door_name, fault):
    monkeypatch.setattr(hand_detector, "_BACKGROUND_RESET_SECONDS", 0.5)  # Until then, dirt counts as a hand.
    harness = doors.harnesses[door_name]
    harness.sim._scene.faults = PersistentFaults()
    with doors.expect_recovery(door_name):
        harness.sim.set_fault(fault, True)
        wait_for_box_faults(harness, has_faults=True)
        doors.expect_verdict(door_name, is_well=False)
        harness.sim.set_fault(fault, False)
        wait_for_box_faults(harness, has_faults=False)


@pytest.mark.parametrize("door_name", DOOR_NAMES)
def test_refused_screen_is_counted_for_its_door(doors, door_name):
    harness = doors.harnesses[door_name]
    harness.sim.set_fault(SPOOF_FAULT, True)
    assert harness.send_frames(get_frames(1), stay_seconds=1)["reason"] == "glows_in_the_dark"
    harness.sim.set_fault(SPOOF_FAULT, False)
    wait_for_box_faults(harness, has_faults=False)
    denial_count = sum(event.reason == "glows_in_the_dark" for event in harness.list_events("denied"))
    expect(doors.page.locator(".trends li", has_text="Looked like a screen")).to_contain_text(
        f"{denial_count} at {door_name}"
    )


@pytest.mark.parametrize("door_name", DOOR_NAMES)
@pytest.mark.parametrize("input_name", ALARM_INPUTS)
def test_alarm_until_it_is_acknowledged(doors, door_name, input_name):
    with doors.expect_recovery(door_name):
        doors.harnesses[door_name].sim.set_input(input_name, True)
        wait_until(lambda: alarms.list_alarms(doors.station), TIMEOUT_SECONDS)
        doors.expect_verdict(door_name, is_well=False)
        doors.harnesses[door_name].sim.set_input(input_name, False)
        expect(doors.page.locator(f"#door-{door_name} dd").first).to_have_text("Locked")
        doors.expect_verdict(door_name, is_well=False)
        doors.acknowledge_alarms()


@pytest.mark.parametrize("door_name", DOOR_NAMES)
def test_failed_backup(doors, door_name):
    with doors.expect_recovery(door_name):
        fail_backup(doors.sites[door_name], doors.directory / "failed.backup")
        doors.expect_verdict(door_name, is_well=False)
        expect(doors.page.locator(".tiles .good", has_text="Last backup")).to_have_count(
            int(door_name != "front")
        )
        doors.make_backup(door_name)


@pytest.mark.parametrize("door_name", DOOR_NAMES)
def test_altered_log(doors, door_name):
    site = doors.sites[door_name]
    with doors.context.new_page() as log_page, doors.expect_recovery(door_name):
        log_page.set_viewport_size({"width": 390, "height": 844})
        log_page.goto("/log")
        submit_form(log_page, "Verify now")
        answer = log_page.locator("#verification-answer")
        expect(answer.locator(".good")).to_be_in_viewport(ratio=1, timeout=TIMEOUT_SECONDS * 1000)
        with alter_first_event(site.paths.audit):
            run_cli(site.path, "audit", "verify", code=1)
        doors.expect_verdict(door_name, is_well=False)
        expect(answer).to_contain_text("damaged, or has been altered")
        expect(answer.locator(".good")).to_have_count(0)
        check_accessibility(log_page, f"log-altered-{door_name}")
        run_cli(site.path, "audit", "verify")


def test_lost_broker(doors):
    with doors.expect_recovery("side"):
        doors.broker.kill()
        doors.expect_verdict("side", is_well=False)
        assert not run_cli(doors.station.path, "doors", "list", "--json").rows[0]["healthy"]
        doors.broker.start()
    assert run_cli(doors.station.path, "doors", "list", "--json").rows[0]["healthy"]


def test_killed_daemons(doors):
    """This must be the last test, because it stops both doors."""
    processes = {name: doors.replace_daemon(name) for name in DOOR_NAMES}
    wait_until(lambda: doors.context.request.get("/").ok, TIMEOUT_SECONDS)
    doors.open_health_page()
    doors.expect_verdict("side", is_well=True)

    def expire_reports():
        timestamp = format_timestamp(
            doors.station.clock.now() - timedelta(seconds=REPORT_TIMEOUT_SECONDS + 1)
        )
        db = doors.station.roster.db
        db.set_meta(
            REPORT_TIMES_META_KEY, {key: {"heard": timestamp} for key in db.get_meta(REPORT_TIMES_META_KEY)}
        )

    processes["side"].kill()
    processes["side"].wait()
    expire_reports()
    doors.expect_verdict("side", is_well=False)
    expect_text(doors.page, "Its state is not known")
    check_accessibility(doors.page, "health-silent-door")

    expect(doors.page.locator("#door-front .good")).to_be_visible()
    processes["front"].kill()
    expect_text(doors.page, "No contact with the door")
    expect(doors.page.locator("[data-all-well]:visible")).to_have_count(0)
    assert doors.context.request.get("/health").status == 503
