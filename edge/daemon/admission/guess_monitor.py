"""Keeps the door's `GuessLimiter` current and stored, and reports its alarm and faults."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.domain.guess_limiter import GuessLimiter, LimiterState
from edge.domain.people import Factor
from edge.errors import InputError
from edge.operations.pin_strength import PinStrength, compute_pin_strength, count_doors, describe_weak_pins
from edge.site import Site
from edge.store import files
from edge.store.roster.pin_counter import PinCounter

GUESSING = "guessing"  # The name of the alarm, its fault and its event type.
_SAVE_INTERVAL_SECONDS = 300.0
_FACTOR_LABELS: dict[Factor, str] = {"card": "cards", "code": "PINs", "hand": "hands"}
_LOST_STATE_MESSAGE = (
    "guesses.json was corrupt, unreadable or not saved, so PINs wait as if the daily limit were reached: "
    "check the disk, and run `handgate audit list --type denied`"
)


class GuessMonitor:
    """Only the codes service may call the methods that take a `Site`."""

    def __init__(self, site: Site, health: HealthMonitor, event_queue: EventQueue) -> None:
        self._health, self._event_queue = health, event_queue
        self.limiter = GuessLimiter(site.config.door)
        self.strength = PinStrength({}, opens_alone=False, has_unmeasured_pins=False)
        self._assessed_roster: tuple[int, int] | None = None  # (revision, door count)
        self._alarm_factors: list[Factor] = []
        self._pin_counter = PinCounter()
        state = _read_state(site.paths.guess_limits)
        self._is_state_lost, self._saved_time = state is None, -math.inf
        self._is_alarm_from_lost_state = False
        self._saved_state = state  # None unless the file is known to be valid.
        if state:
            self._load_state(site, state)

    def _load_state(self, site: Site, state: LimiterState) -> None:
        saved_at, downtime_seconds = state.saved_at, 0.0
        if saved_at and site.clock.is_trusted():  # Otherwise the time since the save does not count.
            downtime_seconds = max(0.0, (site.clock.now() - saved_at).total_seconds())
        self.limiter.load_state(state, time.monotonic() - downtime_seconds)

    def get_wait_seconds(self) -> float:
        """Return the longest wait that is now imposed on any factor."""
        now = time.monotonic()
        return max(self.limiter.get_throttle_seconds(now), self.limiter.get_daily_limit_wait_seconds(now))

    def refresh_limits(self, site: Site) -> None:
        """Recompute the daily limits if the roster has changed, and use them up if their state was lost."""
        if (roster_state := (site.roster.get_revision(), count_doors(site.roster))) != self._assessed_roster:
            self.strength, self._assessed_roster = compute_pin_strength(site, self._pin_counter), roster_state
            self.limiter.daily_limits = self.strength.daily_limits
            self._health.set_fault("short_pins", describe_weak_pins(self.strength), FaultSeverity.NONE)
        if self._is_state_lost:
            self.limiter.exhaust_daily_limits(time.monotonic())
            self._is_state_lost, self._is_alarm_from_lost_state = False, True

    def save_state(self, site: Site) -> None:
        """Store the limiter's state or, if that fails, mark it as lost, so that a restart lifts no limit."""
        if self._is_state_lost:  # Keep the corrupt file until `refresh_limits` has used up the limits.
            return
        self._saved_time = time.monotonic()
        state = self.limiter.dump_state(self._saved_time)
        if state.is_empty and self._saved_state and self._saved_state.is_empty:
            return
        state.saved_at = site.clock.now() if site.clock.is_trusted() else None
        try:
            files.write(site.paths.guess_limits, state.model_dump_json().encode())
            self._saved_state = state
        except (OSError, InputError):
            self._saved_state = None
            if state.pin_levels:
                _mark_state_lost(site.paths.guess_limits)

    def save_state_if_due(self, site: Site) -> None:
        """Store a hand's failure, and the passage of time, which an untrusted clock cannot supply later."""
        if (
            self.limiter.throttles["hand"].last_failure_at > self._saved_time
            or time.monotonic() - self._saved_time > _SAVE_INTERVAL_SECONDS
        ):
            self.save_state(site)

    def report_faults(self) -> None:
        """Log the start of each alarm, and update the faults. The door's LED and buzzer show none of them."""
        now = time.monotonic()
        factors = self.limiter.list_alarm_factors(now)
        for factor in factors:
            if factor not in self._alarm_factors:
                self._event_queue.record_event(GUESSING, reason=factor)
        self._alarm_factors = factors
        self._is_alarm_from_lost_state &= factors == ["code"]
        causes = {}
        if self._is_alarm_from_lost_state:
            causes[GUESSING] = _LOST_STATE_MESSAGE
        elif factors:
            causes[GUESSING] = (
                f"many unknown {_join_labels(factors)} were tried, so members may have to wait: "
                "see who is at the door, and run `handgate audit list --type denied`"
            )
        elif factors := [
            factor
            for factor, throttle in self.limiter.throttles.items()
            if throttle.get_remaining_seconds(now)
        ]:
            causes["throttled"] = (
                f"{_join_labels(factors)} are refused for a short time, after several failures"
            )
        self._health.replace_faults(GUESSING, causes, FaultSeverity.NONE)


def _read_state(path: Path) -> LimiterState | None:
    """Return the state that is stored at `path`, or None if it is corrupt or unreadable."""
    try:
        return LimiterState.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return LimiterState()
    except (OSError, ValidationError):
        return None


def _mark_state_lost(path: Path) -> None:
    """Leave an empty file at `path`, which is possible on a full disk, and which `_read_state` rejects."""
    with suppress(OSError):
        files.ensure_file(path, files.PRIVATE_MODE)
        os.truncate(path, 0)
        files.sync_to_disk(path)


def _join_labels(factors: list[Factor]) -> str:
    return " and ".join(_FACTOR_LABELS[factor] for factor in factors)
