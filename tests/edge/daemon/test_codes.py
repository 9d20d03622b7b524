"""PIN and card entry at a running daemon."""

import pytest

from hw.osdp.cards import Card
from hw.signals import Signal
from tests.support.credentials import add_pins
from tests.support.daemon import get_frames, run_daemon
from tests.support.polling import wait_until

CODE, DURESS_CODE, CODE_ONLY_PIN = "481516", "481517", "73920418"
CARD_NUMBER = "0000789888"  # Card 12:3456, as a USB reader sends it.


@pytest.fixture(autouse=True)
def stored_credentials(site):
    with site.roster.change("test") as change:
        person_id = site.roster.get_person_by_name("Hand 1").id
        change.set_code(person_id, CODE)
        change.set_code(person_id, DURESS_CODE, duress=True)
        code_only_person_id = change.add_person("Declined", "none")
        change.set_access(code_only_person_id, {"method": "code"})
        change.set_code(code_only_person_id, CODE_ONLY_PIN)
        change.add_card(code_only_person_id, Card("26", 12, 3456))


def enter_first_factor(harness, code):
    harness.sim.type_code(code)
    wait_until(lambda: harness.components.code_authenticator.first_factor)


def test_two_factor_door_verifies_hand_against_code_owner(start_daemon):
    harness = start_daemon(method="code+hand")
    assert harness.present_hand(get_frames(1)) == "code_required"
    assert harness.components.box.feedback.last_signal is Signal.ENTER_CODE
    enter_first_factor(harness, CODE)
    assert harness.present_hand(get_frames(2)) == "no_match"
    assert harness.present_hand(get_frames(1)) == "code_required"
    for code, reason in [(CODE, "match"), (DURESS_CODE, "duress")]:
        enter_first_factor(harness, code)
        assert harness.present_hand(get_frames(1)) == reason


def test_two_factor_door_denies_code_without_hand(start_daemon):
    assert start_daemon(method="code+hand", code_seconds=1).enter_code(CODE_ONLY_PIN) == "hand_required"


def test_hand_may_stay_inserted_during_code_entry(start_daemon):
    harness = start_daemon(method="code+hand")
    row, _ = harness.wait_for_decision(lambda: harness.sim.insert_hand(**get_frames(1)))
    assert row.reason == "code_required"
    assert harness.enter_code(CODE) == "match"


def test_expired_first_factor_is_logged_and_discarded(start_daemon):
    harness = start_daemon(method="code+hand", code_seconds=1)
    assert harness.enter_code(DURESS_CODE) == "hand_required"
    assert harness.list_events("denied")[0].details["duress"]
    assert harness.present_hand(get_frames(1)) == "code_required"


def test_code_throttle_ignores_successes_and_does_not_affect_hands(start_daemon):
    harness = start_daemon(failures_before_wait=2)
    reasons = [harness.enter_code(code) for code in ("000001", CODE_ONLY_PIN, "000002", CODE_ONLY_PIN)]
    assert reasons == ["unknown_code", "code", "unknown_code", "throttled"]
    assert harness.present_hand(get_frames(2)) == "match"


def test_manually_typed_card_number_is_treated_as_wrong_pin(harness):
    reasons = [harness.enter_code(code, 0.2) for code in (CARD_NUMBER, CODE_ONLY_PIN)]
    assert reasons == ["unknown_code", "code"]
    assert harness.enter_code(CARD_NUMBER, 0.05) == "code"
    with harness.components.code_authenticator.capture_card() as card_queue:
        assert harness.enter_code("0000789889", 0.2) == "unknown_code"
        harness.sim.type_code("0000789890")
        wait_until(lambda: not card_queue.empty(), timeout=30)
        assert card_queue.get_nowait() == "0000789890"


def test_codes_work_without_camera_and_are_never_stored_or_logged(harness, caplog):
    harness.sim.set_fault("unplug", True)
    assert [harness.enter_code(CODE_ONLY_PIN), harness.enter_code("5550123987")] == ["code", "unknown_code"]
    stored_bytes = (
        b"".join(file.read_bytes() for file in harness.site.path.glob("*.db*")) + caplog.text.encode()
    )
    assert not [code for code in (CODE_ONLY_PIN, "5550123987") if code.encode() in stored_bytes]


def trigger_throttle(harness, throttle_hands):
    assert [harness.enter_code(code) for code in ("000001", "000002")] == ["unknown_code"] * 2
    for _ in range(2 * throttle_hands):
        assert harness.present_hand(get_frames(50)) == "no_match"


def enter_throttled_code(harness, code):
    """Enter `code`, and return the `denied` event's fields, the feedback signal and the indication."""
    initial_row_count = len(harness.list_events("denied"))
    harness.components.box.feedback.last_signal = None
    harness.sim.type_code(code)
    wait_until(
        lambda: (
            harness.list_events("denied")[initial_row_count:] and harness.components.box.feedback.last_signal
        )
    )
    (row,) = harness.list_events("denied")[initial_row_count:]
    return (
        row.reason,
        row.person,
        row.detail,
        harness.components.box.feedback.last_signal,
        harness.components.get_indication(),
    )


def test_two_factor_door_accepts_card_and_pin_in_either_order(start_daemon):
    harness = start_daemon(method="code+hand")
    for first_code, second_code in [(CARD_NUMBER, CODE_ONLY_PIN), (CODE_ONLY_PIN, CARD_NUMBER)]:
        enter_first_factor(harness, first_code)
        assert harness.enter_code(second_code) == "code"
    assert {row.details["method"] for row in harness.list_events("granted")} == {"card+code"}
    for code in (CARD_NUMBER, CARD_NUMBER, CODE):
        harness.sim.type_code(code)
    wait_until(lambda: harness.list_events("denied"))
    assert (harness.list_events("denied")[0].reason, harness.sim.release_count) == ("hand_required", 2)


def test_valid_code_allows_limited_attempts_while_hands_are_throttled(start_daemon):
    harness = start_daemon(failures_before_wait=2, wait_seconds=300)
    reasons = [harness.present_hand(get_frames(person_seed)) for person_seed in (50, 50, 1)]
    assert reasons == ["no_match", "no_match", "throttled"]
    for person_seed, reason in [(50, "no_match"), (50, "no_match"), (1, "throttled")]:
        enter_first_factor(harness, CODE)
        assert harness.present_hand(get_frames(person_seed)) == reason


@pytest.mark.parametrize("throttle_hands", [False, True], ids=["codes throttled", "both throttled"])
@pytest.mark.parametrize("method", ["hand", "code+hand"])
def test_throttle_admits_two_factors_and_does_not_reveal_code_validity(start_daemon, method, throttle_hands):
    harness = start_daemon(method=method, failures_before_wait=2, wait_seconds=300)
    trigger_throttle(harness, throttle_hands)
    responses = {enter_throttled_code(harness, code) for code in ("000003", CODE, DURESS_CODE, CODE_ONLY_PIN)}
    assert len(responses) == 1
    if throttle_hands:
        for code in ("000003", CODE):
            enter_throttled_code(harness, code)
            assert harness.present_hand(get_frames(50)) == "no_match"
    elif method == "hand":
        enter_throttled_code(harness, "000003")
        assert harness.present_hand(get_frames(2)) == "match"
    enter_throttled_code(harness, DURESS_CODE)
    assert harness.present_hand(get_frames(1)) == "duress"
    if method == "code+hand":
        enter_first_factor(harness, CARD_NUMBER)
        assert harness.enter_code(CODE_ONLY_PIN) == "code"
        enter_throttled_code(harness, CODE_ONLY_PIN)
    assert harness.enter_code(CARD_NUMBER) == "code"


def test_throttle_limits_pin_attempts_per_card(start_daemon):
    harness = start_daemon(method="code+hand", failures_before_wait=2, wait_seconds=300)
    trigger_throttle(harness, throttle_hands=False)
    for code in (CARD_NUMBER, "000003", CARD_NUMBER, "000004", CARD_NUMBER, CODE_ONLY_PIN):
        harness.sim.type_code(code)
    wait_until(lambda: [row.reason for row in harness.list_events("denied")].count("throttled") == 3)
    assert harness.sim.release_count == 0


def test_repeated_value_counts_once(start_daemon):
    harness = start_daemon(failures_before_wait=2, wait_seconds=300)
    assert {harness.enter_code(code) for code in ("0004417309", "590173") * 12} == {"unknown_code"}
    assert [harness.enter_code(code) for code in (CARD_NUMBER, CODE_ONLY_PIN)] == ["code", "code"]
    assert harness.get_status()["healthy"]


def test_repeating_reader_keeps_pending_first_factor(start_daemon):
    harness = start_daemon(method="code+hand")
    assert harness.enter_code("0004417309") == "unknown_code"
    enter_first_factor(harness, CARD_NUMBER)
    assert [harness.enter_code(code) for code in ("0004417309", CODE_ONLY_PIN)] == ["unknown_code", "code"]


def test_unknown_cards_throttle_only_cards(start_daemon):
    harness = start_daemon(failures_before_wait=2, wait_seconds=300)
    reasons = [harness.enter_code(code) for code in ("0004417309", "0004417310", CARD_NUMBER)]
    assert reasons == ["unknown_code", "unknown_code", "throttled"]
    wait_until(lambda: "cards are refused" in harness.get_status()["faults"].get("throttled", ""))
    assert harness.enter_code(CODE_ONLY_PIN) == "code"


def test_sustained_guessing_is_an_alarm_that_survives_a_restart(site):
    site.change_settings({"door.wait_seconds": 300})
    with run_daemon(site) as harness:
        reasons = [harness.enter_code(f"59017{digit}") for digit in range(10)]
        assert reasons == ["unknown_code"] * 5 + ["throttled"] * 5
        wait_until(lambda: harness.list_events("guessing"))
        assert [event.reason for event in harness.list_events("guessing")] == ["code"]
        assert harness.enter_code(CARD_NUMBER) == "code"
        assert harness.present_hand(get_frames(2)) == "match"
    with run_daemon(site) as harness:
        assert harness.enter_code(CODE_ONLY_PIN) == "throttled"
        status = harness.get_status()
        assert (status["alarms"], list(status["faults"]), status["healthy"]) == (
            ["guessing"],
            ["guessing"],
            False,
        )


def test_short_pin_needs_second_factor_when_one_guess_exceeds_the_bound(site, start_daemon):
    add_pins(site, {6: 1100})
    harness = start_daemon(method="any")
    assert {harness.enter_code(code) for code in ("590173", CODE)} == {"pin_too_short"}
    assert harness.present_hand(get_frames(1)) == "match"
    assert harness.enter_code(CODE_ONLY_PIN) == "code"
    assert "6 digits do not open the door alone" in harness.get_status()["faults"]["short_pins"]


def test_short_pin_is_not_denied_where_every_pin_has_a_second_factor(site, start_daemon):
    add_pins(site, {6: 100})
    with site.roster.change("test") as change:
        change.set_rule("door", "key", {"name": "back"})
    harness = start_daemon(method="code+hand", code_seconds=60)
    enter_first_factor(harness, CODE)
    assert harness.present_hand(get_frames(1)) == "match"
    enter_first_factor(harness, "590173")  # A wrong PIN gets the same response.
    assert not harness.list_events("denied")
