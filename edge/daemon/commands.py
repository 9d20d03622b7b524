"""Handlers for the control socket's commands."""

import math
import queue
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveFloat

from edge.daemon.capture.session import CaptureSession
from edge.daemon.components import DaemonComponents
from edge.domain.events import DENIED, GRANTED
from edge.errors import CaptureError, InputError
from edge.transport.control.protocol import Message
from edge.transport.control.server import register_command
from hw.signals import Signal
from hw.sim.faults import Fault
from hw.wiring import InputName

if TYPE_CHECKING:
    from hw.sim.controls import SimulatorControls
    from hw.sim.output_monitor import OutputChange

_SNAPSHOT_TIMEOUT_SECONDS = 10.0
# The extra time that a simulated presentation waits for the daemon on a loaded machine.
_SIM_TIMEOUT_SECONDS = 3.0
_HUMAN_KEY_INTERVAL_SECONDS = 0.3
_MAX_CHANGES_PER_REPLY = 500  # Keeps a reply below the control protocol's size limit.

TimeoutSeconds = Annotated[float, Field(ge=0, le=60)]


class CommandHandler:
    """Handles one control socket connection. `exit_stack` is closed when the connection ends."""

    def __init__(self, components: DaemonComponents, exit_stack: ExitStack) -> None:
        self._components, self._exit_stack = components, exit_stack
        self._capture_session = CaptureSession()
        self._card_queue: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._output_changes: queue.SimpleQueue[OutputChange] | None = None

    @register_command("status")
    def get_status(self) -> Message:
        fault_person_ids = dict(self._components.health.fault_person_ids)
        local_fields = {
            "fault_person_ids": fault_person_ids,
            "missing_backup": self._components.missing_backup,
        }
        return Message(self._components.get_status() | local_fields)

    @register_command("conditions")
    def get_conditions(self, person: str) -> Message:
        with self._components.open_site() as site:
            conditions = self._components.get_conditions(site, person)
        return Message({"conditions": asdict(conditions), "mode": self._components.door.mode})

    @register_command("withdrawn")
    def get_voided_grants(self) -> Message:
        return Message({"grants": self._components.access_controller.get_voided_grants()})

    @register_command("lockdown_changed")
    def refresh_lockdown(self) -> None:
        with self._components.open_site() as site:
            self._components.mode_controller.refresh_mode(site)

    @register_command("release")
    def release_door(self, actor: str, not_after: float = math.inf) -> None:
        with self._components.open_site() as site:
            self._components.remote_unlock.release(site, actor, not_after)

    @register_command("hold_open")
    def hold_open(self, actor: str, seconds: PositiveFloat | None, not_after: float = math.inf) -> Message:
        with self._components.open_site() as site:
            return Message(
                {"seconds": self._components.remote_unlock.hold_open(site, actor, seconds, not_after)}
            )

    @register_command("end_hold")
    def end_hold(self, actor: str) -> Message:
        self._components.door.end_hold(actor)
        return Message({"mode": self._components.door.mode})

    @register_command("frames")
    def capture_frames(self) -> Message:
        try:
            capture = self._components.capture_loop.request_snapshot().result(_SNAPSHOT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise CaptureError(
                f"the daemon captured no frames within {_SNAPSHOT_TIMEOUT_SECONDS:g} s: see `handgate status`"
            ) from None
        return Message(frames=capture.frames)

    @register_command("borrow")
    def acquire_box(self, actor: str, enrolment: bool = False, person: str | None = None) -> None:
        session = CaptureSession(enrolment, person)
        self._check_infrared_fault(session)
        self._exit_stack.enter_context(self._components.capture_loop.session.acquire(session))
        self._capture_session = session
        self._components.event_queue.record_event("box_lent", actor=actor)
        self._exit_stack.callback(self._components.event_queue.record_event, "box_returned", actor=actor)

    @register_command("give_back")
    def release_resources(self) -> None:
        self._exit_stack.close()

    @register_command("placement")
    def wait_for_capture(self, seconds: TimeoutSeconds) -> Message | None:
        """Return the next capture, or else the id of another person whom the door has recognised, if any."""
        session = self._capture_session
        capture = session.wait_for_capture(seconds)
        self._check_infrared_fault(session)
        if capture:
            return Message(frames=capture.frames)
        if person_id := session.other_person_id:
            session.other_person_id = None
            return Message({"other_person": person_id})
        return None

    def _check_infrared_fault(self, session: CaptureSession) -> None:
        """Raise CaptureError if `session` is an enrolment and the infrared light has failed."""
        if session.is_enrolment and (cause := self._components.health.faults.get("infrared_light")):
            raise CaptureError(f"the box cannot enrol a hand until it is repaired: {cause}")

    @register_command("view")
    def get_preview_frame(self) -> Message:
        """Return the latest polled frame, or no frames if the box is empty. This triggers no capture."""
        preview_frame = self._components.capture_loop.detector.preview_frame
        return Message(frames={} if preview_frame is None else {"white": preview_frame})

    @register_command("await_card")
    def start_card_capture(self, raw: bool = False) -> None:
        self._card_queue = self._exit_stack.enter_context(
            self._components.code_authenticator.capture_card(is_raw=raw)
        )

    @register_command("card")
    def wait_for_card(self, seconds: TimeoutSeconds) -> Message:
        with suppress(queue.Empty):
            return Message({"typed": self._card_queue.get(timeout=seconds)})
        return Message({"typed": None})

    @register_command("signal")
    def play_signal(self, good: bool) -> None:
        self._components.box.feedback.play_signal(Signal.ACCEPTED if good else Signal.REPOSITION_HAND)

    @property
    def _sim(self) -> "SimulatorControls":
        if not self._components.box.sim:
            raise InputError("this is a real door: `sim` works only on a site made with `init --sim`")
        return self._components.box.sim

    @register_command("sim_input")
    def simulate_input(self, name: InputName, on: bool) -> None:
        self._sim.set_input(name, on)

    @register_command("sim_code")
    def simulate_code(self, code: str, by_hand: bool = False) -> None:
        self._sim.type_code(code, _HUMAN_KEY_INTERVAL_SECONDS if by_hand else 0.0)

    @register_command("sim_card")
    def simulate_card(self, read: str) -> None:
        self._sim.show_card(read)

    @register_command("sim_fault")
    def simulate_fault(self, fault: Fault, on: bool) -> None:
        self._sim.set_fault(fault, on)

    @register_command("sim_watch")
    def wait_for_output_changes(self, seconds: TimeoutSeconds) -> Message:
        """Wait up to `seconds` for a change of an output, and return the changes since the previous reply.

        A connection's first reply starts with each output's present state.
        """
        if self._output_changes is None:
            self._output_changes = self._exit_stack.enter_context(self._sim.output_monitor.record_changes())
        changes: list[OutputChange] = []
        with suppress(queue.Empty):
            while len(changes) < _MAX_CHANGES_PER_REPLY:
                changes.append(self._output_changes.get(timeout=0 if changes else seconds))
        return Message({"changes": changes})

    @register_command("sim_present")
    def simulate_presentation(self, frames: dict[str, Any], stay_seconds: TimeoutSeconds) -> Message:
        """Insert a simulated hand for `stay_seconds`, remove it, and return the access result, if any.

        `frames` has the hand's "blue" and "white" images, and optionally "side" and "infrared" images.
        """
        sim = self._sim
        capture_loop = self._components.capture_loop
        hand_authenticator = self._components.hand_authenticator
        with self._components.presentation_lock:
            previous_result = hand_authenticator.last_result
            sim.insert_hand(frames["blue"], frames["white"], frames.get("side"), frames.get("infrared"))
            inserted_at = time.monotonic()
            time.sleep(stay_seconds / sim.speed)
            _wait_until(lambda: capture_loop.has_captured_since(inserted_at))
            sim.remove_hand()
            removed_at = time.monotonic()
            _wait_until(lambda: capture_loop.is_idle_since(removed_at))
            if not (result := hand_authenticator.last_result) or result is previous_result:
                return Message()
            event_type = GRANTED if result.is_granted else DENIED
            return Message({"type": event_type, "reason": result.reason, "seq": result.seq})


def _wait_until(condition: Callable[[], bool]) -> None:
    """Poll `condition` until it is true or `_SIM_TIMEOUT_SECONDS` elapses. A timeout is not an error."""
    deadline = time.monotonic() + _SIM_TIMEOUT_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
