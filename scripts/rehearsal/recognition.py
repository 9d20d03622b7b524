"""Rehearsal steps that enrol hands, and then present genuine hands, impostors and a printed spoof."""

from scripts.rehearsal.door import DoorDriver, Step
from scripts.rehearsal.hands import ENROLMENT_POSES, load_casia_hands, make_synthetic_hand
from scripts.rehearsal.machine import require_true, wait_until

MEMBER_HAND, SECOND_MEMBER_HAND, IMPOSTOR_HAND = map(make_synthetic_hand, (1, 2, 3))
_CASIA_MEMBER_COUNT = 3


def check_synthetic_hands(door: DoorDriver) -> str:
    with door.require_locked("enrolment"):
        door.run_shell(door.prepare_enrol_command(SECOND_MEMBER_HAND))
        enrol_job = door.machine.start_job(f"handgate enroll {MEMBER_HAND.name} --consent rehearsal 2>&1")
        wait_until(lambda: door.get_status()["box_in_use"], "enroll to acquire the box", poll_interval=3)
        for pose in ENROLMENT_POSES:
            output_length = len(enrol_job.stdout)
            with door.present_hand(MEMBER_HAND, pose):
                wait_until(lambda: len(enrol_job.stdout) > output_length, "enroll to capture a placement")  # noqa: B023
        enrol_job.wait_for_output()
    door.require_grant(MEMBER_HAND)
    door.require_grant(SECOND_MEMBER_HAND)
    granted_names = [event["name"] for event in door.list_events("--type granted")[-2:]]
    require_true(
        granted_names == [MEMBER_HAND.name, SECOND_MEMBER_HAND.name], f"unexpected grants: {granted_names}"
    )
    reasons = door.require_denial(IMPOSTOR_HAND), door.require_denial(MEMBER_HAND, is_print_spoof=True)
    require_true(reasons == ("no_match", "flat"), f"an impostor and a print were denied as {reasons}")
    return "hands enrolled at the box and from files release the relay; an impostor and a print do not"


def check_casia_hands(door: DoorDriver) -> str:
    if not (hands := load_casia_hands(2 * _CASIA_MEMBER_COUNT)):
        return "skipped, because CASIA-MS is not in $HAND_DATA"
    members, impostors = hands[:_CASIA_MEMBER_COUNT], hands[_CASIA_MEMBER_COUNT:]
    door.run_shell(door.prepare_enrol_command(*members))
    for member, impostor in zip(members, impostors, strict=True):
        door.require_grant(member)
        reason = door.require_denial(impostor)
        require_true(reason == "no_match", f"{impostor.name} was denied as {reason}, expected no_match")
    granted_names = [event["name"] for event in door.list_events("--type granted")[-len(members) :]]
    require_true(granted_names == [hand.name for hand in members], f"unexpected grants: {granted_names}")
    return f"{len(members)} enrolled hands release the relay, and {len(impostors)} impostors do not"


STEPS: list[Step] = [check_synthetic_hands, check_casia_hands]
