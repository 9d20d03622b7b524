"""`handgate demo`: a scripted sequence of grants and denials by the real daemon on a simulated box."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from edge.errors import DaemonError
from edge.operations import people
from edge.operations.enrolment import enrol_captures
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.tools.demo_hands import draw_enrolment_captures, draw_frames
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from models.capture import Image

PrintCallback = Callable[[str], None]

_HAND_IDS = {"Hand A": 1, "Hand B": 2, "Hand C": 3}
_IMPOSTOR_HAND_ID = 4
_UNLOCK_SECONDS = 0.3


def run_demo(print_line: PrintCallback) -> None:
    """Run the demo on a temporary site, with output through `print_line`.

    Raise DaemonError if the relay does not behave as expected.
    """
    settings = {"door.unlock_seconds": _UNLOCK_SECONDS}
    with (
        tempfile.TemporaryDirectory(prefix="handgate-demo-") as directory,
        Site.create(Path(directory) / "site", simulated=True, settings=settings) as site,
    ):
        print_line(
            "Enrolling three drawn hands, with their veins. "
            "The first run compiles the matcher, which takes a while."
        )
        for name, hand_id in _HAND_IDS.items():
            enrol_captures(site, "demo", name, draw_enrolment_captures(hand_id), "A drawn hand in the demo")
        print_line("Starting the daemon on the simulated box.")
        with spawn_daemon(site):
            _run_scenarios(site, print_line)
        event_count = site.audit.get_last_seq()
        print_line(
            f"The daemon has stopped. Its signed log, of {event_count} events, is deleted with the site."
        )


def _run_scenarios(site: Site, print_line: PrintCallback) -> None:
    _present_hand(
        site, print_line, "Hand A, in a new pose", draw_frames(_HAND_IDS["Hand A"], 3), should_unlock=True
    )
    _present_hand(site, print_line, "Hand B", draw_frames(_HAND_IDS["Hand B"], 3), should_unlock=True)
    _present_hand(site, print_line, "A stranger", draw_frames(_IMPOSTOR_HAND_ID, 0), should_unlock=False)
    for label, frames in {
        "A colour print of Hand A": draw_frames(_HAND_IDS["Hand A"], 5, "print"),
        "A wrapped print of Hand A": draw_frames(_HAND_IDS["Hand A"], 5, "wrapped_print"),
    }.items():
        _present_hand(site, print_line, label, frames, should_unlock=False)
    people.set_suspended(site, "demo", [site.roster.get_person_by_name("Hand C").id], True)
    _present_hand(
        site, print_line, "Hand C, just suspended", draw_frames(_HAND_IDS["Hand C"], 3), should_unlock=False
    )
    releases_before = client.get_status(site)["relay_releases"]
    for is_pressed in (True, False):
        client.send_request(site, "sim_input", name="exit", on=is_pressed)
    _check_relay(site, print_line, "The exit button", "", releases_before, should_unlock=True)


def _present_hand(
    site: Site, print_line: PrintCallback, label: str, frames: dict[str, Image], should_unlock: bool
) -> None:
    releases_before = client.get_status(site)["relay_releases"]
    if not client.send_request(site, "sim_present", frames, stay_seconds=0.3):
        raise DaemonError(f"no decision for {label!r}; daemon faults: {client.get_status(site)['faults']}")
    (event,) = site.audit.get_latest(1, EventFilter(types=["granted", "denied"]))
    name = site.audit.get_names().get(event.person or "")
    decision_text = (
        f"granted to {name} by {event.spectrum} light"
        if event.type == "granted"
        else f"denied: {event.reason}"
    )
    _check_relay(site, print_line, label, decision_text, releases_before, should_unlock)


def _check_relay(
    site: Site,
    print_line: PrintCallback,
    label: str,
    decision_text: str,
    releases_before: int,
    should_unlock: bool,
) -> None:
    release_count = client.get_status(site)["relay_releases"] - releases_before
    print_line(
        f"  {label:27}{decision_text:36}{'relay released' if release_count else 'relay stayed locked'}"
    )
    if release_count != should_unlock:
        raise DaemonError(
            f"the relay was released {release_count} times for {label!r}, expected {int(should_unlock)}"
        )
    while client.get_status(site)["relay"] == "unlocked":
        time.sleep(0.05)
