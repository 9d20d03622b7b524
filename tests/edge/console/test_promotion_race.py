"""Tests of a race between a receptionist's change to a person and that person's promotion.

The person joins a restricted group after the receptionist's request, but before the request's transaction.
"""

import time
from datetime import date
from functools import partial

import pytest

from edge.backend import credentials, person
from edge.backend.request_context import BackendState, RequestContext
from edge.backend.sessions import Session
from edge.domain.operators import Operator
from edge.errors import HandgateError
from edge.operations import access
from edge.operations.people import add_person
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.store.roster.roster import Roster
from tests.support.daemon import get_frames
from tests.support.polling import wait_until


def set_member_access(context, person_id):
    request = person.AccessRequest(groups=["Members"], expires="2091-01-01")
    person.set_access(context, person_id, request)


GRANT_ACTIONS = {
    "pin": credentials.assign_pin,
    "card": partial(credentials.add_card, body=credentials.CardRequest(number="77:7001")),
    "hand exemption": person.set_hand_exemption,
    "name": partial(person.rename_person, body=person.RenameRequest(name="Someone Else")),
    "renewal": lambda context, person_id: person.renew_person(
        context, person_id, person.PersonRenewalRequest(length="+1y")
    ),
    "access": set_member_access,
}


@pytest.fixture
def reception_context(demo):
    with Site(demo.site.path) as site:
        context = RequestContext(
            BackendState(site), site, Session(Operator("desk", "reception", "", ""), 0, 0)
        )
        yield context
        context.session.stop_job()


@pytest.fixture
def person_id(demo):
    return add_person(
        demo.site, "test", "Promoted", groups=["Members"], method="hand", expires=date(2090, 1, 1)
    ).id


def move_to_staff(demo, person_id):
    access.update_access(demo.site, "test", [person_id], groups=["Staff"])


def present_hand(demo, job, hand_frames):
    """Insert `hand_frames` until the prompt of `job` changes, remove the hand, and wait for an idle box."""
    previous_prompt, sim = job.poll_state()["prompt"], demo.harness.sim
    sim.insert_hand(**hand_frames)
    wait_until(lambda: job.poll_state()["prompt"] != previous_prompt or job.is_done, timeout=100)
    sim.remove_hand()
    removed_at = time.monotonic()
    wait_until(lambda: demo.harness.components.capture_loop.is_idle_since(removed_at))


def get_last_actor(demo, person_id):
    return demo.site.audit.get_latest(1, EventFilter(person=person_id))[0].actor


def test_promotion_during_enrolment_prevents_storing_hand(demo, reception_context, person_id):
    request = credentials.EnrolmentRequest(consent="said so", agreed=True)
    credentials.start_enrolment(reception_context, person_id, request)
    job = reception_context.session.job
    wait_until(lambda: "prompt" in job.poll_state(), timeout=200)
    move_to_staff(demo, person_id)
    for pose in range(3):
        present_hand(demo, job, get_frames(102, pose))
    assert "only a manager" in job.poll_state().get("error", "")
    assert not demo.site.roster.get_person(person_id).hands


@pytest.mark.parametrize("action", GRANT_ACTIONS)
def test_promotion_before_transaction_prevents_grant(demo, reception_context, person_id, monkeypatch, action):
    original_change = Roster.change

    def begin_after_promotion(*arguments, **options):
        monkeypatch.setattr(Roster, "change", original_change)
        move_to_staff(demo, person_id)
        return original_change(*arguments, **options)

    monkeypatch.setattr(Roster, "change", begin_after_promotion)
    with pytest.raises(HandgateError, match=r"only a manager|just changed their access"):
        GRANT_ACTIONS[action](reception_context, person_id)
    assert get_last_actor(demo, person_id) == "test"
