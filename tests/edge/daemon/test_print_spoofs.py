"""Colour print spoofs at a running daemon, with two banks of white LEDs and with one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from edge.domain.settings.box import BoxSettings
from edge.errors import HandgateError
from edge.operations.enrolment import EnrolmentBatch, guided
from hw.signals import Signal
from hw.sim.side_lighting import render_flat_side_frame
from tests.support.daemon import get_frames
from tests.support.polling import wait_until

CODE = "481516"


@pytest.fixture(autouse=True)
def stored_code(site):
    with site.roster.change("test") as change:
        change.set_code(site.roster.get_person_by_name("Hand 1").id, CODE)


def make_print_spoof(person_seed):
    return get_frames(person_seed) | {"side": render_flat_side_frame(get_frames(person_seed)["white"])}


def present_with_code(harness, hand_frames):
    harness.sim.type_code(CODE)
    wait_until(lambda: harness.components.code_authenticator.first_factor)
    return harness.present_hand(hand_frames)


def test_colour_print_is_denied_as_flat_with_or_without_code(harness):
    assert harness.present_hand(make_print_spoof(1)) == "flat"
    assert present_with_code(harness, make_print_spoof(1)) == "flat"
    assert harness.present_hand(get_frames(1)) == "match"
    assert harness.list_events("granted")[0].details["shape_check"] is True


def test_black_side_frame_is_denied_without_reporting_led_fault(harness):
    black_side_frames = get_frames(1) | {"side": get_frames(1)["white"] * 0}
    assert [present_with_code(harness, black_side_frames) for _ in range(2)] == ["lights_disagree"] * 2
    assert "white_banks" not in harness.get_status()["faults"]


@pytest.mark.parametrize("bank", ["first", "second"])
def test_failed_led_bank_requires_code_and_still_denies_print(harness, bank):
    harness.sim.set_fault(f"dead_{bank}_bank", True)
    assert harness.present_hand(get_frames(1)) != "match"
    wait_until(lambda: bank in harness.get_status()["faults"].get("white_banks", ""))
    assert harness.present_hand(get_frames(1)) == "no_shape_check"
    assert harness.components.box.feedback.last_signal is Signal.ENTER_CODE
    assert present_with_code(harness, make_print_spoof(1)) == "flat"
    assert present_with_code(harness, get_frames(1)) == "match"


def enrol_at_box(harness, hand_frames, messages):
    def present_after_prompt():
        wait_until(lambda: messages)
        harness.send_frames(hand_frames, 5)

    with ThreadPoolExecutor() as pool:
        pool.submit(present_after_prompt)
        guided.run_guided_enrolment(
            EnrolmentBatch(harness.site, "test", "Form"), harness.site, "Hand 3", messages.append
        )


def test_guided_enrolment_rejects_print(harness, monkeypatch):
    monkeypatch.setattr(guided, "MAX_ATTEMPTS", 1)
    with pytest.raises(HandgateError, match="1 tries"):
        enrol_at_box(harness, make_print_spoof(3), messages := [])
    assert messages[-1].startswith("Refused: flat")


@pytest.mark.parametrize("bank", ["first", "second"])
def test_enrolment_error_reports_failed_led_bank(harness, bank):
    harness.sim.set_fault(f"dead_{bank}_bank", True)
    harness.present_hand(get_frames(1))
    wait_until(lambda: "white_banks" in harness.get_status()["faults"])
    with pytest.raises(HandgateError, match=f"the {bank} bank of white LEDs gives no light"):
        enrol_at_box(harness, get_frames(3), [])


def test_single_bank_box_reports_fault_and_requires_code_with_hand(start_daemon, monkeypatch):
    original_wiring = BoxSettings.build_wiring
    monkeypatch.setattr(
        BoxSettings, "build_wiring", lambda *args: replace(original_wiring(*args), side_led=None)
    )
    harness = start_daemon()
    assert "no second bank" in harness.get_status()["faults"]["white_banks"]
    assert harness.present_hand(get_frames(1)) == "no_shape_check"
    assert present_with_code(harness, get_frames(2)) == "no_match"
    assert present_with_code(harness, get_frames(1)) == "match"
    assert harness.list_events("granted")[0].details["shape_check"] is False
