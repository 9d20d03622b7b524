"""Hands of enrolled people during a guided enrolment."""

import queue
from concurrent.futures import ThreadPoolExecutor

from edge.operations import access, credentials, people
from edge.operations.enrolment import EnrolmentBatch, guided
from edge.site import Site
from edge.transport.control import client
from tests.support.daemon import get_frames
from tests.support.polling import wait_until

PIN = "4815092637"


def test_member_is_admitted_and_is_not_a_placement(site, harness):
    messages, member_id = queue.SimpleQueue(), site.roster.get_person_by_name("Hand 2").id

    def enrol_newcomer():
        with Site(site.path) as thread_site:
            batch = EnrolmentBatch(thread_site, "test", "Form")
            guided.run_guided_enrolment(batch, thread_site, "Newcomer", messages.put)
            batch.commit()

    with ThreadPoolExecutor(1) as executor:
        enrolment = executor.submit(enrol_newcomer)
        assert "Put one open hand" in messages.get(timeout=60)
        for pose, expected_reason in enumerate(["match", "suspended", "match"]):
            people.set_suspended(site, "test", [member_id], expected_reason == "suspended")
            assert harness.present_hand(get_frames(2)) == expected_reason
            assert "already enrolled as Hand 2" in messages.get(timeout=60)
            assert harness.send_frames(get_frames(7, pose)) == {}
            assert pose == 2 or f"Placement {pose + 1} of 3" in messages.get(timeout=60)
        enrolment.result(60)
    assert [event.person for event in harness.list_events("granted", "denied")] == [member_id] * 3
    assert harness.present_hand(get_frames(7)) == "match"
    assert harness.list_events("granted")[-1].person == site.roster.get_person_by_name("Newcomer").id


def test_own_hand_is_a_placement_and_does_not_unlock(site, harness):
    with client.acquire_box(site, "test", True, site.roster.get_person_by_name("Hand 2").id) as box:
        assert harness.send_frames(get_frames(2)) == {}
        assert box.wait_for_placement(10).blue is not None
    assert harness.sim.release_count == 0


def test_member_can_add_pin_while_hand_stays_in_box(site, harness):
    member_id = site.roster.get_person_by_name("Hand 2").id
    credentials.set_code(site, "test", member_id, PIN)
    access.update_access(site, "test", [member_id], method="code+hand")
    with client.acquire_box(site, "test", True):
        harness.sim.insert_hand(**get_frames(2))
        wait_until(lambda: harness.list_events("denied"))
        harness.sim.type_code(PIN)
        wait_until(lambda: harness.list_events("granted"))
    assert harness.list_events("granted")[0].details["method"] == "code+hand"
