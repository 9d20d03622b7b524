"""A property test of the relay under random inputs, commands, faults, restarts and clock jumps."""

import math
import sqlite3
import time
from contextlib import ExitStack, closing, nullcontext, suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from edge.clock import Clock
from edge.daemon.admission.access_controller import AuthenticationAttempt
from edge.daemon.commands import CommandHandler
from edge.daemon.components import DaemonComponents
from edge.daemon.runtime.health import FaultSeverity
from edge.errors import HandgateError
from edge.operations import access, rules
from edge.site import Site
from edge.site.box import open_box
from edge.store.roster.rules import LOCKDOWN

pytestmark = pytest.mark.usefixtures("instant_relay_edges")

BLOCKING_FAULT = "any name"
UNLOCK_SECONDS = 5
MONDAY_NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)

WEIGHTED_BOOLEANS = (False, False, True)
ACTIONS = [  # Repetition increases an action's probability.
    *[("present_hand", person_name) for person_name in ("anytime", "office") * 3 + ("suspended", "erased")],
    *[("toggle_input", name) for name in ("exit", "door") * 6 + ("fire", "tamper")],
    *[("advance_time", seconds) for seconds in (0.1, 1, 2.5, 2.5, 4.99, 5, 31, 1000) * 2],
    *[
        ("set_wall_clock", hours, not is_untrusted)
        for hours in (-87_600, 0, 7)
        for is_untrusted in WEIGHTED_BOOLEANS[1:]
    ],
    *[("hold_open", seconds) for seconds in (None, 2, 100)],
    *[(name, is_active) for name in ("set_lockdown", "set_log_failure") for is_active in WEIGHTED_BOOLEANS],
    *[
        ("set_fault", component, is_active)
        for component in (BLOCKING_FAULT, "camera")
        for is_active in WEIGHTED_BOOLEANS
    ],
    ("end_hold",),
    ("release",),
    ("restart_daemon",),
]


class SettableClock(Clock):
    current_time, trusted_flag = MONDAY_NOON, True

    def now(self):
        return self.current_time

    def is_trusted(self):
        return self.trusted_flag


class DoorModel:
    """Applies each action to the real components, and independently models when the relay may be released."""

    def __init__(self, site, person_ids, active_high):
        self.site, self.person_ids = site, person_ids
        self.now = -1e6  # Earlier than any deadline that is computed from the real monotonic clock.
        self.settings = site.config.box.model_copy(update={"relay_active_high": active_high})
        self.inputs = dict.fromkeys(["exit", "door", "fire", "tamper"], False)
        self.log_connection = sqlite3.connect(site.paths.audit)  # Reads only committed events.
        site.clock.current_time, site.clock.trusted_flag = MONDAY_NOON, True
        self.set_log_failure(False)
        self.start()
        self.set_lockdown(False)

    def start(self):
        self.box = open_box(self.settings, clock=lambda: self.now)
        for name, is_active in self.inputs.items():
            self.box.sim.set_input(name, is_active)
        self.components = components = DaemonComponents(self.site, self.box)
        components.open_site = lambda: nullcontext(self.site)
        components.door._clock = lambda: self.now
        self.release_deadline = self.hold_deadline = -math.inf
        components.mode_controller.refresh_mode(self.site)
        self.box.inputs.set_listener(components.door.handle_input)
        components.door.start(self.box.inputs.read)
        assert self.box.sim.release_count == self.inputs["fire"]
        self.expected_release_count = self.box.sim.release_count

    def close(self):
        self.box.close()
        self.log_connection.close()

    def get_last_event(self):
        return self.log_connection.execute(
            "SELECT seq, type FROM events ORDER BY seq DESC LIMIT 1"
        ).fetchone()

    def run_and_check_logged(self, action, event_type):
        """Run `action`, and return whether it committed an `event_type` event.

        Asserts that the event is committed before the relay is released.
        """
        previous_seq, _ = self.get_last_event()
        original_release = self.box.relay.release

        def assert_logged_and_release():
            assert self.box.relay.is_released or self.get_last_event() == (previous_seq + 1, event_type)
            original_release()

        self.box.relay.release = assert_logged_and_release
        with suppress(HandgateError):
            action()
        del self.box.relay.release
        return self.get_last_event() == (previous_seq + 1, event_type)

    def run_command(self, method_name, **fields):
        getattr(CommandHandler(self.components, ExitStack()), method_name)(**fields)

    def present_hand(self, person_name):
        attempt = AuthenticationAttempt(frozenset({"hand"}), time.monotonic(), self.person_ids[person_name])
        is_granted = self.run_and_check_logged(
            lambda: self.components.access_controller.request_access(self.site, attempt), "granted"
        )
        clock = self.site.clock
        is_within_schedule = (
            clock.trusted_flag and clock.current_time.weekday() < 5 and 8 <= clock.current_time.hour < 18
        )
        is_blocked = (
            self.is_locked_down or self.is_log_failing or BLOCKING_FAULT in self.components.health.faults
        )
        assert is_granted == (
            not is_blocked and (person_name == "anytime" or (person_name == "office" and is_within_schedule))
        )
        if is_granted:
            self.record_release()

    def toggle_input(self, name):
        self.inputs[name] = not self.inputs[name]
        self.box.sim.set_input(name, self.inputs[name])
        if name == "exit" and self.inputs[name]:
            self.record_release()
        if name == "fire":
            self.hold_deadline = -math.inf
            self.expected_release_count = self.box.sim.release_count

    def record_release(self):
        assert self.box.relay.is_released
        self.release_deadline = self.now + UNLOCK_SECONDS
        self.expected_release_count = self.box.sim.release_count

    def hold_open(self, seconds):
        if self.run_and_check_logged(
            lambda: self.run_command("hold_open", actor="test", seconds=seconds), "hold_open"
        ):
            assert not self.is_locked_down
            self.hold_deadline = max(self.hold_deadline, self.now + (seconds or math.inf))
            self.expected_release_count = self.box.sim.release_count

    def release(self):
        if self.run_and_check_logged(lambda: self.run_command("release_door", actor="test"), "released"):
            assert not self.is_locked_down
            self.record_release()

    def end_hold(self):
        self.run_command("end_hold", actor="test")
        self.hold_deadline = -math.inf

    def set_lockdown(self, is_active):
        if not self.is_log_failing:
            with self.site.roster.change("test") as change:
                change.set_rule(*LOCKDOWN, {"on": is_active})
            self.run_command("refresh_lockdown")
            self.is_locked_down = is_active
            if is_active:
                self.hold_deadline = -math.inf

    def advance_time(self, seconds):
        self.now += seconds
        self.components.door.wait(0)

    def set_wall_clock(self, offset_hours, is_trusted):
        self.site.clock.current_time = MONDAY_NOON + timedelta(hours=offset_hours)
        self.site.clock.trusted_flag = is_trusted

    def set_log_failure(self, is_active):
        self.site.audit.db.execute(f"PRAGMA query_only={is_active}")
        self.is_log_failing = is_active

    def set_fault(self, component, is_active):
        self.components.health.set_fault(
            component,
            "broken" if is_active else None,
            FaultSeverity.BLOCKS_ENTRY if component == BLOCKING_FAULT else FaultSeverity.WARNING,
        )

    def restart_daemon(self):
        self.components.door.stop()
        assert not self.box.relay.is_released
        assert self.box.sim.release_count == self.expected_release_count
        self.box.close()
        self.start()

    def check_relay_invariants(self):
        assert self.box.sim.release_count == self.expected_release_count
        if self.inputs["fire"] or self.now < self.hold_deadline:
            assert self.box.relay.is_released and self.box.sim.contact.is_released
        elif self.box.relay.is_released:
            assert self.now < self.release_deadline


def populate_roster(site):
    with site.roster.change("test") as change:
        person_ids = {
            name: change.add_person(name, "test") for name in ("anytime", "office", "suspended", "erased")
        }
        change.set_suspended(person_ids["suspended"], True)
        change.erase_person(person_ids["erased"])
    rules.set_schedule(site, "test", "office", ["mon-fri 08:00-18:00"])
    rules.set_group(site, "test", "staff", schedule="office")
    access.update_access(site, "test", [site.roster.get_person_by_name("office").id], groups=["staff"])
    return person_ids


@pytest.mark.parametrize("active_high", [True, False])
def test_relay_releases_only_for_logged_grant_logged_command_exit_or_fire(tmp_path, active_high):
    Site.create(tmp_path, simulated=True, settings={"door.time_zone": "UTC"}).close()
    with Site(tmp_path, SettableClock()) as site:
        person_ids = populate_roster(site)

        # `st.lists` tends to repeat a few elements, and misses bugs that need four distinct actions.
        @settings(derandomize=True, deadline=None, max_examples=10)
        @given(st.randoms(use_true_random=True))
        def run_random_actions(rng):
            with closing(DoorModel(site, person_ids, active_high)) as model:
                for action_name, *arguments in rng.choices(ACTIONS, k=500):
                    note(f"{action_name} {arguments}")
                    getattr(model, action_name)(*arguments)
                    model.check_relay_invariants()

        run_random_actions()
