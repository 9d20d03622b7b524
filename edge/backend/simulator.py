"""The route that drives a simulated box. On a real site, both the route and the daemon reject requests."""

import random
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from edge.backend.models import RequestModel
from edge.backend.permissions import SimulatorUser
from edge.backend.request_context import RequestContext
from edge.backend.routing import create_router
from edge.site import Site
from edge.tools.simulated_doors import open_simulated_door
from edge.transport.control import client

if TYPE_CHECKING:
    from edge.tools.demo_hands import PresentationKind

router = create_router(None)
_PRESENTATION_SECONDS = 1.5
_ENROLMENT_PRESENTATION_SECONDS = 3.0  # Long enough for the operator to see the outline.


class SimulatorRequest(RequestModel):
    action: Literal["hand", "print", "wrapped_print", "code", "exit", "door", "fire", "tamper", "unplug"]
    door: str = Field("", max_length=100)  # Empty for the local door.
    is_on: bool = Field(False, alias="on")
    hand_number: int = Field(1, alias="hand", ge=1, le=9999)
    code: str = Field("", pattern=r"^[0-9A-Za-z]{0,32}$")


@router.post("/simulator/actions")
def simulate_action(context: SimulatorUser, body: SimulatorRequest) -> None:
    with open_simulated_door(context.site, body.door) as site:
        _send_action(context, site, body)


def _send_action(context: RequestContext, site: Site, body: SimulatorRequest) -> None:
    if body.action in ("hand", "print", "wrapped_print"):
        _present_hand(context, site, body.hand_number, body.action)
    elif body.action == "code":
        client.send_request(site, "sim_code", code=body.code)
    elif body.action == "unplug":
        client.send_request(site, "sim_fault", fault=body.action, on=body.is_on)
    else:
        for level in (True, False) if body.action == "exit" else (body.is_on,):
            client.send_request(site, "sim_input", name=body.action, on=level)


def _present_hand(context: RequestContext, site: Site, hand_number: int, kind: "PresentationKind") -> None:
    """Present the synthetic hand `hand_number`, or the forgery `kind` of it, in a new pose on each call."""
    from edge.tools.demo_hands import draw_frames

    task_state = context.session.task_state
    pose = task_state["pose"] = task_state.get("pose", random.randrange(3, 6)) + 1
    frames = draw_frames(hand_number, pose, kind)
    is_enrolling = client.get_status(site)["box_in_use"]
    duration_seconds = _ENROLMENT_PRESENTATION_SECONDS if is_enrolling else _PRESENTATION_SECONDS
    client.send_request(site, "sim_present", frames, stay_seconds=duration_seconds)
