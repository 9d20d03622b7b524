"""The door's state machine. It performs no I/O: the caller passes in times, as monotonic seconds."""

import math
from collections.abc import Callable
from enum import StrEnum, auto

BOUNCE_SECONDS = 0.5  # A door contact state that lasts less than this is treated as a bounce.
LATE_EXIT_SECONDS = 0.5  # A handle switch or motion sensor may activate this long after the contact opens.
LATE_OPENING_SECONDS = 1.0  # If the door is pulled just before it relocks, the contact opens afterwards.
STUCK_SECONDS = 60.0  # An exit input that stays active for this long is treated as stuck, and ignored.


class Mode(StrEnum):
    """The operating mode that controls the lock, in descending order of priority."""

    FIRE = auto()
    LOCKDOWN = auto()
    HELD = auto()
    OPEN_HOURS = auto()
    NORMAL = auto()


class DoorState(StrEnum):
    LOCKED = auto()
    RELEASED = auto()  # Closed, and unlocked for `unlock_seconds`.
    PASSING = auto()  # Opened during the unlock period.
    OPEN = auto()  # Still open after the unlock period. It latches when it closes.
    HELD_OPEN = auto()  # Alarm: open for too long.
    FORCED_OPEN = auto()  # Alarm: opened while locked.
    FREE = auto()  # Continuously unlocked by a hold-open or by opening hours.
    FIRE = auto()


UNLOCKED_STATES = frozenset({DoorState.RELEASED, DoorState.PASSING, DoorState.FREE, DoorState.FIRE})
ALARM_STATES = frozenset({DoorState.HELD_OPEN, DoorState.FORCED_OPEN})
_UNLOCKED_STATE_BY_MODE = {
    Mode.FIRE: DoorState.FIRE,
    Mode.HELD: DoorState.FREE,
    Mode.OPEN_HOURS: DoorState.FREE,
}
_NEVER = -math.inf


class DoorStateMachine:
    """The lock and alarm state of one door, initially locked.

    The caller must call `advance_to` before every other method, and again at `deadline`.
    """

    def __init__(
        self, unlock_seconds: float, held_open_seconds: float, on_alarm: Callable[[DoorState], None]
    ) -> None:
        self._unlock_seconds, self._held_open_seconds = unlock_seconds, held_open_seconds
        self._on_alarm = on_alarm
        self._now = _NEVER
        self.is_locked_down = self._is_fire_active = False
        self._held_until = self._open_hours_until = self._entry_until = self._exit_until = _NEVER
        self._unlocked_at = _NEVER  # The latest time at which opening the door was authorised.
        self._exit_pressed_at: float | None = None  # None while the exit input is inactive.
        self._is_open = False
        self._contact_changed_at = _NEVER
        self._open_since = _NEVER  # The start of the held-open timer. Contact bounces do not reset it.
        self._forced_alarm_at = math.inf  # When an unauthorised opening raises the forced-open alarm.
        self._alarm: DoorState | None = None  # The alarm raised since the door last opened, if any.

    @property
    def mode(self) -> Mode:
        active_by_mode = {
            Mode.FIRE: self._is_fire_active,
            Mode.LOCKDOWN: self.is_locked_down,
            Mode.HELD: self.hold_seconds > 0,
            Mode.OPEN_HOURS: self._open_hours_until > self._now,
        }
        return next((mode for mode in active_by_mode if active_by_mode[mode]), Mode.NORMAL)

    @property
    def state(self) -> DoorState:
        if unlocked_state := _UNLOCKED_STATE_BY_MODE.get(self.mode):
            return unlocked_state
        if self._now < max(self._entry_until, self._exit_until):
            return DoorState.PASSING if self._is_open else DoorState.RELEASED
        return (self._alarm or DoorState.OPEN) if self._is_open else DoorState.LOCKED

    @property
    def hold_seconds(self) -> float:
        """The remaining duration of the hold-open, or 0 if none is active."""
        return self._held_until - self._now if self._held_until > self._now else 0.0

    @property
    def is_exit_stuck(self) -> bool:
        return self._exit_pressed_at is not None and self._now >= self._exit_pressed_at + STUCK_SECONDS

    @property
    def deadline(self) -> float:
        """The next time at which a timer expires, or infinity if no timer is running."""
        release_deadlines = self._held_until, self._open_hours_until, self._entry_until, self._exit_until
        deadlines = *release_deadlines, self._forced_alarm_at, self._held_open_alarm_at
        return min((deadline for deadline in deadlines if deadline > self._now), default=math.inf)

    @property
    def _held_open_alarm_at(self) -> float:
        return self._open_since + self._held_open_seconds

    def advance_to(self, now: float) -> None:
        """Advance to `now`, processing expired timers in order and calling `on_alarm` for each alarm."""
        while True:
            step_time = min(self.deadline, now)
            if self.state in UNLOCKED_STATES:
                self._unlocked_at, self._alarm = step_time, None
            if self.mode in _UNLOCKED_STATE_BY_MODE:
                self._open_since = step_time
            self._now = step_time
            if step_time >= self._forced_alarm_at:
                self._forced_alarm_at = math.inf
                self._raise_alarm(DoorState.FORCED_OPEN)
            elif (
                self.state is DoorState.OPEN
                and step_time >= self._held_open_alarm_at
                and self._forced_alarm_at == math.inf
            ):
                self._raise_alarm(DoorState.HELD_OPEN)
            if step_time >= now:
                return

    def release(self) -> bool:
        """Unlock for `unlock_seconds` to admit a person. In lockdown, do nothing and return False."""
        if not self.is_locked_down:
            self._entry_until, self._open_since = self._now + self._unlock_seconds, self._now
        return not self.is_locked_down

    def hold_open(self, seconds: float) -> bool:
        """Keep the door unlocked for at least `seconds`. In fire or lockdown mode, only return False."""
        if is_allowed := self.mode not in (Mode.FIRE, Mode.LOCKDOWN):
            self._held_until = max(self._held_until, self._now + seconds)
        return is_allowed

    def end_hold(self) -> None:
        self._held_until = _NEVER

    def set_open_hours(self, seconds: float) -> None:
        """Set the opening hours to end `seconds` from now."""
        self._open_hours_until = self._now + seconds

    def set_lockdown(self, is_active: bool) -> None:
        """Start lockdown if `is_active` is true, otherwise end it.

        Starting a lockdown cancels a hold-open or an unlock for entry, but not an unlock by the exit input.
        """
        self.is_locked_down = is_active
        if is_active:
            self._held_until = self._entry_until = _NEVER

    def set_fire(self, is_active: bool) -> None:
        self._is_fire_active, self._held_until = is_active, _NEVER

    def set_exit(self, is_active: bool) -> None:
        if is_active:
            self._exit_until, self._open_since = self._now + self._unlock_seconds, self._now
            self._forced_alarm_at = math.inf
        elif self._is_exit_active:
            self._unlocked_at = self._now
        self._exit_pressed_at = self._now if is_active else None

    def set_open(self, is_open: bool) -> None:
        """Set the door contact's state to `is_open`.

        An unauthorised opening schedules the forced-open alarm.
        """
        is_bounce = self._now - self._contact_changed_at < BOUNCE_SECONDS
        if is_open and not is_bounce:
            self._open_since, self._alarm = self._now, None
            if not self._is_exit_active and self._now - self._unlocked_at >= LATE_OPENING_SECONDS:
                self._forced_alarm_at = self._now + LATE_EXIT_SECONDS
        elif not is_open:
            # Closing relocks the door. After a bounce the relock is delayed, so as not to lock the user out.
            relock_at = self._now + BOUNCE_SECONDS * is_bounce
            self._entry_until = min(self._entry_until, relock_at)
            self._exit_until = min(self._exit_until, relock_at)
        self._is_open, self._contact_changed_at = is_open, self._now

    def set_initial_inputs(self, *, is_open: bool, is_exit_active: bool) -> None:
        """Record the startup states of the door contact (`is_open`) and the exit input (`is_exit_active`).

        The cause of those states is unknown. An open door therefore raises no forced-open alarm, and an
        active exit input is treated as stuck.
        """
        if is_open:
            self._is_open, self._open_since = True, self._now
        if is_exit_active:
            self._exit_pressed_at = self._now - STUCK_SECONDS

    @property
    def _is_exit_active(self) -> bool:
        return self._exit_pressed_at is not None and not self.is_exit_stuck

    def _raise_alarm(self, alarm: DoorState) -> None:
        self._alarm = alarm
        self._on_alarm(alarm)
