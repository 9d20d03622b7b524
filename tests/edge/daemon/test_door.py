import pytest

from edge.daemon.admission.door import DoorController
from edge.domain.settings.box import BoxSettings
from edge.domain.settings.door import DoorSettings
from edge.site.box import open_box
from hw.relay import HEARTBEAT_INTERVAL_SECONDS

pytestmark = pytest.mark.usefixtures("instant_relay_edges")


class DoorHarness:
    """The real `DoorController`, relay and inputs on mock pins, with a fake clock."""

    def __init__(self, **settings):
        self.now, self.events = 0.0, []
        self.box = box = open_box(BoxSettings(simulated=True, **settings), clock=lambda: self.now)
        self.contact = box.sim.contact
        self.door = DoorController(
            DoorSettings(),
            box.relay,
            lambda event_type, **_: self.events.append(event_type),
            lambda: self.now,
        )

    def start(self):
        self.box.inputs.set_listener(self.door.handle_input)
        self.door.start(self.box.inputs.read)
        return self

    def advance_time(self, seconds, **inputs):
        """Run the door's loop for `seconds`, then set `inputs`. Return (door state, relay is released)."""
        end_time = self.now + seconds
        while self.now < end_time:
            self.now = min(self.now + HEARTBEAT_INTERVAL_SECONDS, end_time)
            self.door.wait(0)
        for name, is_active in inputs.items():
            self.box.sim.set_input(name, is_active)
        return str(self.door.state), self.box.relay.is_released


@pytest.fixture(params=[True, False], ids=["active-high", "active-low"])
def unstarted_harness(request):
    harness = DoorHarness(relay_active_high=request.param)
    with harness.box:
        yield harness


@pytest.fixture
def plain_timer_harness():
    harness = DoorHarness(heartbeat=False)
    with harness.box:
        yield harness.start()


@pytest.fixture
def harness(unstarted_harness):
    return unstarted_harness.start()


def test_grant_releases_relay_once_for_configured_duration(harness):
    harness.door.release()
    assert [harness.advance_time(4.9), harness.advance_time(0.1)] == [("released", True), ("locked", False)]
    harness.advance_time(60)
    assert (harness.contact.actuation_count, harness.contact.is_released) == (1, False)


def test_one_hour_hold_actuates_contact_once(harness):
    harness.door.hold_open()
    assert harness.advance_time(3600) == ("free", True)
    assert (harness.contact.actuation_count, harness.contact.is_released) == (1, True)
    assert not harness.door.has_relay_timed_out


def test_contact_drops_within_two_seconds_after_main_loop_stops(harness):
    harness.door.hold_open()
    harness.advance_time(10)
    for step in range(20):
        harness.now += 0.1
        harness.door.advance_timers()
        harness.box.sim.set_input("door", step % 2)
        assert harness.contact.is_released or not harness.box.relay.is_released
    assert not harness.contact.is_released
    assert harness.box.sim.relay_pin.state == harness.box.wiring.relay.active_high


def test_late_wakeup_after_release_does_not_pulse_relay(harness):
    harness.door.release()
    harness.now += 20
    harness.door.wait(0)
    assert (harness.contact.actuation_count, harness.contact.is_released) == (1, False)


def test_plain_timer_gets_no_heartbeat_and_reports_locked_after_timeout(plain_timer_harness):
    harness = plain_timer_harness
    harness.advance_time(0, fire=True)
    assert (harness.advance_time(11), harness.door.has_relay_timed_out) == (("fire", True), False)
    for _ in range(100):
        assert harness.advance_time(0.1)[1] <= harness.contact.is_released
    assert (harness.contact.is_released, harness.door.has_relay_timed_out) == (False, True)
    assert harness.box.sim.relay_pin.change_count == 1


def test_consecutive_releases_restart_plain_timer(plain_timer_harness):
    for _ in range(10):
        plain_timer_harness.door.release()
        plain_timer_harness.advance_time(4)
    assert (plain_timer_harness.contact.actuation_count, plain_timer_harness.contact.is_released) == (1, True)


def test_door_close_relocks_immediately(harness):
    harness.door.release()
    assert harness.advance_time(1, door=True) == ("passing", True)
    assert harness.advance_time(1, door=False) == ("locked", False)
    assert harness.events == ["door_opened", "door_closed"]


def test_door_left_open_relocks_then_raises_held_open_alarm(harness):
    harness.door.release()
    harness.advance_time(2, door=True)
    assert harness.advance_time(3) == ("open", False)
    assert harness.advance_time(26.9) == ("open", False)
    assert harness.advance_time(0.2) == ("held_open", False)
    assert harness.door.alarms == ["held_open"]
    assert harness.advance_time(60, door=False) == ("locked", False)
    assert harness.events == ["door_opened", "held_open", "door_closed"]


def test_opening_locked_door_raises_forced_open_alarm(harness):
    harness.advance_time(1, door=True)
    assert harness.advance_time(0.5) == ("forced_open", False)
    assert harness.events == ["door_opened", "forced_open"]


def test_stuck_exit_button_releases_once(harness):
    assert harness.advance_time(1, exit=True) == ("released", True)
    assert harness.advance_time(5) == ("locked", False)
    assert (harness.events, harness.door.is_exit_stuck) == (["exit_button"], False)
    harness.advance_time(60)
    assert harness.door.is_exit_stuck


def test_fire_input_releases_while_active_and_ends_hold(harness):
    harness.door.hold_open()
    harness.advance_time(1, fire=True)
    harness.advance_time(1, door=True)
    assert harness.advance_time(999, door=False) == ("fire", True)
    assert harness.advance_time(1, fire=False) == ("locked", False)
    assert harness.events == ["fire", "hold_open_ended", "door_opened", "door_closed", "fire_cleared"]


def test_hold_ignores_door_inputs_and_ends_at_deadline(harness):
    harness.door.hold_open(100)
    harness.advance_time(1, exit=True, door=True)
    assert [harness.advance_time(98), harness.advance_time(1), harness.advance_time(30)] == [
        ("free", True),
        ("open", False),
        ("held_open", False),
    ]


def test_tamper_raises_alarm_without_release(harness):
    assert harness.advance_time(1, tamper=True) == ("locked", False)
    assert (harness.door.alarms, harness.events) == (["tamper"], ["tamper"])


def test_startup_with_open_door_causes_no_release_or_alarm(unstarted_harness):
    unstarted_harness.advance_time(0, exit=True, door=True)
    assert unstarted_harness.start().advance_time(0) == ("open", False)
    assert (unstarted_harness.box.sim.release_count, unstarted_harness.events) == (0, [])


def test_startup_with_active_fire_input_releases(unstarted_harness):
    unstarted_harness.advance_time(0, fire=True)
    assert unstarted_harness.start().advance_time(0) == ("fire", True)


def test_stopped_controller_ignores_release_requests(harness):
    harness.door.hold_open()
    harness.door.stop()
    harness.door.release()
    assert not harness.advance_time(0, exit=True)[1]
    assert harness.box.sim.release_count == 1


def test_shorter_hold_or_release_does_not_shorten_hold(harness):
    harness.door.hold_open(1000)
    harness.door.hold_open(5)
    harness.door.release()
    harness.advance_time(1, door=True)
    harness.advance_time(1, door=False)
    assert [harness.advance_time(997.9), harness.advance_time(0.2)] == [("free", True), ("locked", False)]
    assert harness.contact.actuation_count == 1


def test_lockdown_cancels_release_and_allows_only_exit_and_fire(harness):
    harness.door.release()
    harness.door.set_rules(True, 60)
    assert not (harness.box.relay.is_released or harness.door.release() or harness.door.hold_open())
    harness.advance_time(5, exit=True)
    harness.door.set_rules(True)
    assert (harness.advance_time(4), harness.door.mode) == (("released", True), "lockdown")
    harness.advance_time(5, fire=True)
    assert (harness.advance_time(60), harness.door.mode) == (("fire", True), "fire")
    assert not harness.door.release()
    assert (harness.advance_time(1, fire=False), harness.door.mode) == (("locked", False), "lockdown")


def test_opening_hours_resume_after_fire_or_hold_and_expire_unless_renewed(harness):
    harness.door.set_rules(False, 100)
    harness.advance_time(1, fire=True)
    harness.advance_time(1, fire=False)
    harness.door.hold_open(5)
    assert harness.advance_time(97) == ("free", True)
    assert (harness.door.mode, harness.contact.actuation_count) == ("open_hours", 1)
    assert harness.advance_time(1) == ("locked", False)
    assert (harness.events.count("open_hours"), harness.events[-1]) == (3, "open_hours_ended")


def run_scenario(harness, scenario):
    """Run `scenario`, a string of step names and delays in seconds, and return the logged alarms."""
    input_steps = {
        "open": {"door": True},
        "close": {"door": False},
        "exit_on": {"exit": True},
        "exit_off": {"exit": False},
    }
    command_steps = {"grant": harness.door.release, "hold": lambda: harness.door.hold_open(100)}
    for step in scenario.split():
        if step in command_steps:
            command_steps[step]()
        else:
            harness.advance_time(0 if step in input_steps else float(step), **input_steps.get(step, {}))
    harness.advance_time(2)
    return [event for event in harness.events if event in ("forced_open", "held_open")]


@pytest.mark.parametrize(
    "scenario",
    [
        "grant 1 open 2 close 0.1 open 0.1 close",
        "grant 1 open 0.05 close 0.1 open 3 close",
        "grant 1 open 20 close 0.1 open 0.1 close 0.3 open 0.1 close",
        "grant 5.4 open 3 close",
        "hold 100.4 open 3 close",
        "hold 1 open 110 close 0.2 open 0.1 close",
        "open 0.3 exit_on 0.2 exit_off 3 close",
        "exit_on 20 open 3 close 4 open 3 close",
        "exit_on 20 exit_off 0.3 open 3 close",
    ],
)
def test_contact_bounce_and_late_inputs_raise_no_false_alarm(harness, scenario):
    assert run_scenario(harness, scenario) == []


@pytest.mark.parametrize(
    ("scenario", "expected_alarms"),
    [
        ("open 0.05 close", "forced_open"),
        ("open 0.05 close 0.1 open 5 close 0.1 open 0.1 close", "forced_open"),
        ("open 1 close 1 open", "forced_open forced_open"),
        ("open 0.2 grant", "forced_open"),
        ("open 0.2 hold", "forced_open"),
        ("open 0.6 exit_on", "forced_open"),
        ("grant 6.1 open", "forced_open"),
        ("grant 1 open 1 close 1.1 open", "forced_open"),
        ("exit_on 61 open", "forced_open"),
        ("exit_on 61 exit_off 0.1 open", "forced_open"),
        ("grant 1 open 20 close 0.2 open 10", "held_open"),
        ("grant 1 open 31 close 0.1 open 0.1 close", "held_open"),
        ("grant 5.5 open 30", "held_open"),
        ("exit_on 10 open 30", "held_open"),
    ],
)
def test_contact_bounce_neither_suppresses_nor_duplicates_alarms(harness, scenario, expected_alarms):
    assert run_scenario(harness, scenario) == expected_alarms.split()


def test_contact_bounce_on_opening_does_not_drop_relay(harness):
    run_scenario(harness, "grant 1 open 0.05 close 0.1 open")
    assert harness.contact.actuation_count == 1
