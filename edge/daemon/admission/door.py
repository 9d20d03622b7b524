"""Control of the relay from the door's state machine, without blocking on the camera, disk or network."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from edge.domain.door import ALARM_STATES, UNLOCKED_STATES, DoorState, DoorStateMachine, Mode
from edge.domain.events import HOLD_ENDED
from edge.domain.settings.door import DoorSettings
from hw.relay import HEARTBEAT_INTERVAL_SECONDS, Relay
from hw.wiring import InputName

_INPUT_EVENT_TYPES: dict[tuple[InputName, bool], str] = {
    ("exit", True): "exit_button",
    ("door", True): "door_opened",
    ("door", False): "door_closed",
    ("fire", True): "fire",
    ("fire", False): "fire_cleared",
    ("tamper", True): "tamper",
    ("tamper", False): "tamper_cleared",
}
_MODE_END_EVENT_TYPES = {Mode.HELD: HOLD_ENDED, Mode.OPEN_HOURS: "open_hours_ended"}


class EventRecorder(Protocol):
    def __call__(self, event_type: str, *, reason: str | None = None, actor: str | None = None) -> None:
        """Queue an event of `event_type` for the audit log without blocking."""


class DoorController:
    """Thread-safe control of the relay. Each unlock request is checked against the mode under one mutex."""

    def __init__(
        self,
        settings: DoorSettings,
        relay: Relay,
        record_event: EventRecorder,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._relay, self._record_event, self._clock = relay, record_event, clock
        self._state_machine = state_machine = DoorStateMachine(
            settings.unlock_seconds, settings.held_open_seconds, lambda alarm: record_event(str(alarm))
        )
        self._input_handlers = {
            "exit": state_machine.set_exit,
            "door": state_machine.set_open,
            "fire": state_machine.set_fire,
        }
        self._condition = threading.Condition()
        self._is_stopped = self._is_unlocked = False
        self._active_inputs: set[InputName] = set()
        # Copies from the last transition, which can be read without the mutex.
        self.mode, self.state = state_machine.mode, state_machine.state

    @property
    def is_locked_down(self) -> bool:
        """Whether a lockdown is in force, even while `Mode.FIRE` takes precedence over it."""
        return self._state_machine.is_locked_down

    @property
    def hold_seconds(self) -> float:
        return self._state_machine.hold_seconds

    @property
    def is_exit_stuck(self) -> bool:
        with self._condition:
            return self._state_machine.is_exit_stuck

    @property
    def is_tampered(self) -> bool:
        return "tamper" in self._active_inputs

    @property
    def alarms(self) -> list[str]:
        state = self.state
        return [str(state)] * (state in ALARM_STATES) + ["tamper"] * self.is_tampered

    @property
    def has_relay_timed_out(self) -> bool:
        """Whether the relay circuit's time limit has locked a door that should still be unlocked."""
        with self._condition:
            return (
                self._is_unlocked
                and self._clock() < self._state_machine.deadline
                and not self._relay.is_released
            )

    def start(self, read_inputs: Callable[[], Mapping[InputName, bool]]) -> None:
        """Apply the initial input states that `read_inputs` returns.

        An initially active fire input unlocks the door, but an initially active exit input does not.
        """
        with self._condition:
            inputs = read_inputs()
            active_inputs = {name for name in inputs if inputs[name] and name in ("exit", "door")}
            initial_inputs = active_inputs - self._active_inputs
            self._active_inputs |= initial_inputs
            with self._state_transition() as state_machine:
                state_machine.set_initial_inputs(
                    is_open="door" in initial_inputs, is_exit_active="exit" in initial_inputs
                )
            for name, is_active in inputs.items():
                self.handle_input(name, is_active)

    def handle_input(self, name: InputName, is_active: bool) -> None:
        with self._condition:
            if is_active == (name in self._active_inputs):
                return
            with self._state_transition():
                self._active_inputs ^= {name}
                if event_type := _INPUT_EVENT_TYPES.get((name, is_active)):
                    self._record_event(event_type)
                if input_handler := self._input_handlers.get(name):
                    input_handler(is_active)
                if is_active and name in ("exit", "fire"):
                    self._unlock()

    def release(self, deadline: float = math.inf) -> bool:
        """Release the door for a grant or command that is already committed to the log.

        Returns False during a lockdown, after the monotonic time `deadline`, or after `stop`.
        """
        with self._state_transition() as state_machine:
            return self._clock() <= deadline and state_machine.release() and self._unlock()

    def hold_open(self, seconds: float = math.inf, deadline: float = math.inf) -> bool:
        """Hold the door unlocked for `seconds`, for a command that is already committed to the log.

        Returns False during a fire or a lockdown, after the monotonic time `deadline`, or after `stop`.
        """
        with self._state_transition() as state_machine:
            return self._clock() <= deadline and state_machine.hold_open(seconds) and self._unlock()

    def end_hold(self, actor: str | None = None) -> None:
        with self._state_transition(actor) as state_machine:
            state_machine.end_hold()

    def set_rules(self, is_locked_down: bool, open_seconds: float = 0) -> None:
        """Set the lockdown state to `is_locked_down`, and enable the opening-hours mode for `open_seconds`.

        Both values change in one transition, so that no intermediate state unlocks the door.
        """
        with self._state_transition() as state_machine:
            state_machine.set_lockdown(is_locked_down)
            state_machine.set_open_hours(open_seconds)

    def advance_timers(self) -> None:
        with self._condition:
            self._state_machine.advance_to(self._clock())
            self._sync_relay()

    def wait(self, timeout_seconds: float) -> None:
        """Block until the next deadline, a state change or `timeout_seconds`, then advance the timers.

        One thread calls this in a loop. Only this method sends the relay's heartbeat, so the heartbeat stops
        if the thread that is responsible for relocking hangs.
        """
        with self._condition:
            self._condition.wait(
                min(timeout_seconds, HEARTBEAT_INTERVAL_SECONDS, self._state_machine.deadline - self._clock())
            )
            self.advance_timers()
            self._relay.send_heartbeat()

    def wake_thread(self) -> None:
        """Make a blocked `wait` call return."""
        with self._condition:
            self._condition.notify_all()

    def stop(self) -> None:
        """Lock the door, and ignore all later unlock requests."""
        with self._condition:
            self._is_stopped, self._is_unlocked = True, False
            self._relay.lock()
            if end_event_type := _MODE_END_EVENT_TYPES.get(self.mode):
                self._record_event(end_event_type, reason="restart")
            self.mode = Mode.NORMAL

    @contextmanager
    def _state_transition(self, actor: str | None = None) -> Iterator[DoorStateMachine]:
        """Yield the state machine, advanced to the current time, with the mutex held.

        When the block ends, update the relay.
        """
        with self._condition:
            self._state_machine.advance_to(self._clock())
            self._record_mode_change()
            yield self._state_machine
            self._sync_relay(actor)
            self._condition.notify_all()

    def _unlock(self) -> bool:
        """Unlock the door and restart the relay's timer, even if the door is already unlocked.

        After `stop`, do nothing and return False.
        """
        if not self._is_stopped:
            self._relay.release()
            self._is_unlocked = True
        return self._is_unlocked

    def _sync_relay(self, actor: str | None = None) -> None:
        self.state = self._state_machine.state
        if self.state not in UNLOCKED_STATES:
            self._relay.lock()
            self._is_unlocked = False
        elif not self._is_unlocked and self.state is DoorState.FREE:
            self._unlock()
        self._record_mode_change(actor)

    def _record_mode_change(self, actor: str | None = None) -> None:
        previous_mode, mode = self.mode, self._state_machine.mode
        if mode is previous_mode or self._is_stopped:
            return
        self.mode = mode
        cause = str(mode) if mode in (Mode.FIRE, Mode.LOCKDOWN, Mode.HELD) else None
        if end_event_type := _MODE_END_EVENT_TYPES.get(previous_mode):
            self._record_event(end_event_type, reason=cause, actor=actor)
        if mode is Mode.OPEN_HOURS:
            self._record_event("open_hours")
