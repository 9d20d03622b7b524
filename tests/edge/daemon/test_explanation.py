"""`explain` against the decisions of a running door, over generated people, settings and faults."""

import random
import time
from contextlib import ExitStack, closing
from datetime import date
from itertools import combinations

import pytest

from edge.daemon.runtime.health import FaultSeverity
from edge.domain.policy import format_factors
from edge.operations import access, credentials, modes, people, rules
from edge.operations.explanation import explain_access
from edge.store.secrets import write_osdp_key
from edge.transport.control import client
from tests.support.daemon import get_frames, run_daemon
from tests.support.osdp_panel import KEY, OSDP_ADDRESS, PtyChannel, run_control_panel
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, run_cli

METHODS = ["hand", "code", "any", "code+hand"]
STATES = [
    *("healthy", "camera", "dead_bank", "code_throttle", "hand_throttle", "untrusted_clock", "lockdown"),
    *("card_throttle", "short_pin", "daily_pin_limit"),
    *("box_in_use", "enrolment", "database", "upgrading", "edited_settings", "panel_online", "panel_offline"),
    "dead_infrared",
]


def generate_people(site, rng):
    """Add two people to the two enrolled ones. Return each person's inputs by factor, by person id."""
    rules.set_schedule(site, "test", "never", ["holidays 09:00-10:00"])
    rules.set_schedule(site, "test", "always", ["daily 00:00-24:00"])
    for name in ("never", "always"):
        rules.set_group(site, "test", name, schedule=name)
    inputs_by_person = {
        site.roster.get_person_by_name(f"Hand {n}").id: {"hand": get_frames(n)} for n in (1, 2)
    }
    inputs_by_person |= {people.add_person(site, "test", name).id: {} for name in ("A", "B")}
    for index, (person_id, inputs) in enumerate(inputs_by_person.items()):
        if index == 0 or rng.random() < 0.6:
            inputs["code"] = str(rng.randrange(10**11, 10**12))
            credentials.set_code(site, "test", person_id, inputs["code"])
        if index == 0 or rng.random() < 0.5:
            inputs["card"] = f"{rng.randrange(10**6, 10**7):010}"
            credentials.add_card(site, "test", person_id, inputs["card"], "26")
        # The first person has every credential and valid access, so that only the door's state denies them.
        limits = [{"groups": ["always"]}, {"everywhere": True}] * 3
        if index:
            limits += [{"groups": ["never"]}, {"everywhere": True, "expires": date(2020, 1, 1)}]
            people.set_suspended(site, "test", [person_id], rng.random() < 0.1)
        method = rng.choice([None, *METHODS]) if index else "any"
        access.update_access(site, "test", [person_id], method=method, **rng.choice(limits))
    return inputs_by_person


def present_factors(harness, inputs, factors):
    """Present `factors` from `inputs` in order, and return the last decision event, or None."""
    feedback, initial_count = harness.components.box.feedback, len(harness.list_events("granted", "denied"))
    initial_read_count = len(harness.list_events("read_sent"))
    for index, factor in enumerate(factors):
        if index and not harness.components.code_authenticator.first_factor:
            break  # The door has already decided.
        feedback.last_signal = None
        if factor == "hand":
            harness.send_frames(inputs["hand"])
        else:
            harness.sim.type_code(inputs[factor], key_interval_seconds=0.3 if factor == "code" else 0)
            wait_until(lambda: feedback.last_signal or harness.list_events("read_sent")[initial_read_count:])
    harness.components.code_authenticator.first_factor = None
    return next(reversed(harness.list_events("granted", "denied")[initial_count:]), None)


def enter_state(state, harness, clock, exit_stack):
    site = harness.site
    if state in ("camera", "dead_bank"):
        harness.sim.set_fault("unplug" if state == "camera" else "dead_second_bank", True)
        wait_until(lambda: {"camera", "white_banks"} & harness.get_status()["faults"].keys(), 60)
    elif state == "dead_infrared":
        harness.sim.set_fault("dead_infrared", True)
        harness.components.capture_loop._optics_monitor.schedule_recheck()
        wait_until(lambda: "infrared_light" in harness.get_status()["faults"], 60)
    elif state == "code_throttle":
        for pin in ("90000001", "90000002"):
            present_factors(harness, {"code": pin}, ["code"])
    elif state == "card_throttle":
        for _ in range(5):
            harness.components.guess_monitor.limiter.throttles["card"].record_failure(time.monotonic())
    elif state in ("short_pin", "daily_pin_limit"):
        monitor = harness.components.guess_monitor
        wait_until(lambda: 12 in monitor.limiter.daily_limits)
        monitor.limiter.daily_limits = {12: int(state == "daily_pin_limit")}
        present_factors(harness, {"code": "900000000001"}, ["code"])
    elif state == "hand_throttle":
        for stranger in (50, 51):
            present_factors(harness, {"hand": get_frames(stranger)}, ["hand"])
    elif state == "untrusted_clock":
        clock.trusted_flag = False
    elif state == "lockdown":
        modes.set_lockdown(site, "test", True)
    elif state in ("box_in_use", "enrolment"):
        person_id = site.roster.get_person_by_name("Hand 2").id
        exit_stack.enter_context(client.acquire_box(site, "test", state == "enrolment", person_id))
    elif state == "database":
        harness.components.health.set_fault("test", "a database is corrupt", FaultSeverity.BLOCKS_ENTRY)
    elif state == "upgrading":
        site.paths.upgrade_snapshot.mkdir()
    elif state == "edited_settings":  # The daemon reads its settings only at startup.
        site.change_settings(
            {"door.method": "any" if site.config.door.method == "code+hand" else "code+hand"}
        )


@pytest.mark.parametrize(("seed", "state"), list(enumerate(STATES)))
def test_explanation_matches_door_decision(site, seed, state):
    rng, clock = random.Random(seed), FakeClock()
    inputs_by_person = generate_people(site, rng)
    site.change_settings(
        {"door.method": rng.choice(METHODS), "door.failures_before_wait": 2, "door.wait_seconds": 300}
    )
    with ExitStack() as exit_stack:
        if state.startswith("panel"):
            channel = exit_stack.enter_context(closing(PtyChannel()))
            site.change_settings({"osdp.port": channel.port, "osdp.address": OSDP_ADDRESS})
            write_osdp_key(site.keys, KEY)
        harness = exit_stack.enter_context(run_daemon(site, clock=clock))
        if state == "panel_online":
            exit_stack.enter_context(run_control_panel(channel))
            wait_until(lambda: harness.get_status()["panel_online"])
        enter_state(state, harness, clock, exit_stack)
        for person_id, inputs in inputs_by_person.items():
            explanation, granted_sets = explain_access(site, person_id), []
            denial_reasons = {method: denial.reason for method, denial in explanation.denials.items()}
            for factors in (*combinations(sorted(inputs), 1), *combinations(sorted(inputs), 2)):
                if any(granted_set < set(factors) for granted_set in granted_sets):
                    continue
                event = present_factors(harness, inputs, factors)
                if event and event.type == "granted":
                    granted_sets.append(set(factors))
                elif expected_reason := denial_reasons.get(format_factors(set(factors))):
                    if expected_reason in ("camera_fault", "box_in_use"):
                        assert not event or "hand" not in event.details["method"]  # No hand was seen.
                    else:
                        assert event.reason == expected_reason, factors
            assert explanation.granted_factors == list(map(format_factors, granted_sets))
            assert explanation.decision.is_allowed == bool(granted_sets)


def test_camera_fault_counts_only_for_current_time(site, harness):
    harness.sim.set_fault("unplug", True)
    wait_until(lambda: "camera" in harness.get_status()["faults"])
    assert "is refused (camera_fault)" in run_cli(site.path, "explain", "Hand 2").out
    output = run_cli(site.path, "explain", "Hand 2", "--at", "tomorrow").out
    assert "is let in by hand:" in output and "faults just now: camera" in output


def test_stopped_daemon_is_reported_and_settings_still_apply(site):
    assert "is let in by hand once the daemon runs" in run_cli(site.path, "explain", "Hand 2").out
    assert run_cli(site.path, "explain", "Hand 2", "--json").rows[0]["stopped"]
    site.change_settings({"osdp.port": "/dev/null"})
    assert run_cli(site.path, "explain", "Hand 2", "--json").rows[0]["reason"] == "no_card_number"
