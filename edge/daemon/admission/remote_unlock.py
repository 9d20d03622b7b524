"""Operators' unlock commands.

Like a grant, each command is checked, committed to the audit log, and checked again by `DoorController`.
"""

import math
import time
from collections.abc import Callable

from edge.daemon.admission.door import DoorController
from edge.daemon.admission.modes import ModeController
from edge.daemon.runtime.event_queue import LOCK_TIMEOUT_SECONDS, EventQueue
from edge.domain.door import Mode
from edge.domain.events import HOLD, HOLD_ENDED, NewEvent
from edge.domain.unlock_limits import require_local_lock, require_unlock_duration
from edge.errors import ConflictError
from edge.site import Site

_DEADLINE_EXCEEDED_MESSAGE = "the door could not execute the command in time, and has discarded it: try again"
_REJECTION_MESSAGES = {
    Mode.LOCKDOWN: "the door is in lockdown: end that first with `handgate lockdown off`",
    Mode.FIRE: "the fire input has released the door: try again when it has cleared",
}


class RemoteUnlockHandler:
    """Executes release and hold commands. Each `deadline` is the monotonic time of the client's timeout."""

    def __init__(
        self, door: DoorController, mode_controller: ModeController, event_queue: EventQueue
    ) -> None:
        self._door, self._mode_controller, self._event_queue = door, mode_controller, event_queue

    def release(self, site: Site, actor: str, deadline: float) -> None:
        require_local_lock(site.config)
        event = NewEvent("released", actor=actor)
        self._execute_command(site, event, deadline, lambda: self._door.release(deadline), "release_dropped")

    def hold_open(self, site: Site, actor: str, seconds: float | None, deadline: float) -> float | None:
        """Hold the door open for `seconds`, and return the remaining seconds.

        None means no time limit, both for `seconds` and for the return value. `deadline` is the latest
        `time.monotonic()` value at which the hold may start.
        """
        require_unlock_duration(site.config, duration_seconds := seconds or math.inf)
        event = NewEvent(HOLD, actor=actor, detail={"seconds": seconds})
        self._execute_command(
            site, event, deadline, lambda: self._door.hold_open(duration_seconds, deadline), HOLD_ENDED
        )
        remaining_seconds = self._door.hold_seconds
        return round(remaining_seconds, 3) if math.isfinite(remaining_seconds) else None

    def _execute_command(
        self, site: Site, event: NewEvent, deadline: float, action: Callable[[], bool], void_event_type: str
    ) -> None:
        """Commit `event`, then run `action`. If `action` returns False, log `void_event_type`.

        Raises ConflictError during a fire or a lockdown, or after `deadline`.
        """

        def build_events() -> list[NewEvent]:
            self._mode_controller.refresh_mode(site)
            if rejection_message := _REJECTION_MESSAGES.get(self._door.mode):
                raise ConflictError(rejection_message)
            if time.monotonic() > deadline:
                raise ConflictError(_DEADLINE_EXCEEDED_MESSAGE)
            return [event]

        with site.audit.db.busy_timeout(LOCK_TIMEOUT_SECONDS):
            seq = site.audit.append_under_lock(build_events)
        if not action():
            rejection_message = _REJECTION_MESSAGES.get(mode := self._door.mode)
            self._event_queue.record_event(
                void_event_type, reason=mode if rejection_message else "too_late", detail={"withdraws": seq}
            )
            raise ConflictError(rejection_message or _DEADLINE_EXCEEDED_MESSAGE)
