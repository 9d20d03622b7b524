"""The console's display of enrolled veins, and its simulator's infrared frames."""

import pytest

from tests.support.daemon import enrol_drawn_hand


def test_hand_without_veins_is_shown_and_can_be_filtered(demo, client_factory):
    client, person_id = client_factory("reception"), enrol_drawn_hand(demo.site, 50)
    assert "Enrolled without veins" in client.get(f"/people/{person_id}").text
    assert "Enrolled with veins. Consent: a drawn hand" in client.get(f"/people/{demo.get_person(1).id}").text
    page_text = client.get("/people?show=no_veins").text
    assert "Hand 50" in page_text and "Demo Person" not in page_text


@pytest.mark.parametrize(
    ("action", "expected_reason"), [("hand", "match"), ("print", "flat"), ("wrapped_print", "no_veins")]
)
def test_simulator_presents_infrared_frame(demo, client_factory, action, expected_reason):
    client = client_factory("manager")
    assert f'value="{action}"' in client.get("/").text
    event, _ = demo.harness.wait_for_decision(lambda: client.post_form("/simulator", action=action, hand=1))
    assert (event.reason, event.details["vein_check"]) == (expected_reason, True)
