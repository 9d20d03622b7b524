"""Construction of the daemon's components, and their combined status."""

import math
import threading
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any

from edge.clock import Clock, format_timestamp
from edge.daemon.admission.access_controller import AccessController
from edge.daemon.admission.card_identifier import CardIdentifier
from edge.daemon.admission.code_authenticator import CodeAuthenticator
from edge.daemon.admission.code_checker import CodeChecker
from edge.daemon.admission.door import DoorController
from edge.daemon.admission.guess_monitor import GUESSING, GuessMonitor
from edge.daemon.admission.hand_authenticator import HandAuthenticator
from edge.daemon.admission.modes import ModeController
from edge.daemon.admission.panel import PanelConnection
from edge.daemon.admission.remote_unlock import RemoteUnlockHandler
from edge.daemon.capture.capture_loop import CaptureLoop
from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.domain.door_conditions import DoorConditions
from edge.domain.people import Factor
from edge.domain.settings.model import Config
from edge.site import Site
from hw.box import Box
from hw.keypad import CodeReader
from hw.signals import Indication, SteadyIndication

_MAX_REPORTED_HOLD_SECONDS = 1e10  # A longer hold could overflow a `datetime`.
_HOLD_END_TOLERANCE = timedelta(seconds=5)


class DaemonComponents:
    def __init__(self, site: Site, box: Box) -> None:
        self.paths, self.box = site.paths, box
        self.config: Config = site.config
        self._settings = site.settings
        self._clock: Clock = site.clock
        self._start_time = time.monotonic()
        self._hold_end = self._clock.now()
        self.event_queue = EventQueue()
        self.health = HealthMonitor(self.event_queue)
        self.door = DoorController(self.config.door, box.relay, self.event_queue.record_event)
        self.mode_controller = ModeController(self.door, self.health)
        self.remote_unlock = RemoteUnlockHandler(self.door, self.mode_controller, self.event_queue)
        self.panel = (
            PanelConnection(self.door, box.feedback, self.event_queue, self.health)
            if self.config.osdp.port
            else None
        )
        self.access_controller = AccessController(
            self.door, self.mode_controller, self.panel, box.feedback, self.event_queue, self.health
        )
        self.guess_monitor = GuessMonitor(site, self.health, self.event_queue)
        code_checker = CodeChecker(CardIdentifier(self.config.box, self.health), self.guess_monitor)
        self.code_authenticator = CodeAuthenticator(
            self.config, self.access_controller, box.feedback, code_checker
        )
        self.hand_authenticator = HandAuthenticator(
            self.config.door, self.access_controller, self.code_authenticator, self.guess_monitor.limiter
        )
        self.capture_loop = CaptureLoop(self.config.door, box, self.hand_authenticator, self.health)
        self.presentation_lock = threading.Lock()  # Serialises simulated presentations.
        self.is_ready = self.is_start_logged = False
        self.metrics: dict[str, Any] = {}  # Cached by the monitor service, so `get_status` does no disk I/O.
        self.missing_backup: str | None = None  # `find_missing_file`, cached by the backup_check service.
        self.time_zone = self.config.door.time_zone  # `Site.zone`, cached by the modes service.

    def open_site(self) -> Site:
        """Open a `Site` for use by one thread, with the settings that were loaded at startup."""
        site = Site(self.paths.root, self._clock)
        site.settings = self._settings
        return site

    def get_conditions(self, site: Site, person_id: str | None = None) -> DoorConditions:
        """Return all conditions that `person_id` would meet, or that everyone would if it is None."""
        now, session, limiter = (
            time.monotonic(),
            self.capture_loop.session.current,
            self.guess_monitor.limiter,
        )
        code_factors: tuple[Factor, ...] = ("card", "code")
        waiting_factors = [
            factor for factor in code_factors if limiter.throttles[factor].get_remaining_seconds(now)
        ]
        pin_waits = {length: limiter.get_pin_wait_seconds(length, now) for length in limiter.daily_limits}
        is_pair_throttled = self.code_authenticator.is_pair_throttled(person_id, now) and bool(
            waiting_factors or any(pin_waits.values())
        )
        card_device = self.box.code_reader if self.config.box.does_keypad_read_cards else self.box.card_reader
        devices: dict[Factor, CodeReader | None] = {"card": card_device, "code": self.box.code_reader}
        return replace(
            self.access_controller.get_conditions(site),
            short_pin_lengths=tuple(length for length, wait in pin_waits.items() if math.isinf(wait)),
            faults=self.health.faults,
            offline_factors=tuple(factor for factor, device in devices.items() if device and device.fault),
            throttled_methods=(
                *waiting_factors,
                *["card+code"] * is_pair_throttled,
                *self.hand_authenticator.list_throttled_methods(person_id, now),
            ),
            throttled_pin_lengths=tuple(length for length, wait in pin_waits.items() if 0 < wait < math.inf),
            is_box_in_use=session is not None and session.should_take_hand(person_id),
        )

    def get_indication(self) -> Indication | SteadyIndication:
        """Return the status LED's pattern. The first true entry of `conditions` takes precedence."""
        panel_outputs = self.panel.active_outputs if self.panel else None
        conditions = {
            Indication.ALARM: self.door.alarms,
            Indication.UNLOCKED: self.box.relay.is_released,
            Indication.SHOW_HAND: self.code_authenticator.first_factor or self.capture_loop.session.is_active,
            Indication.LOCKDOWN: self.door.is_locked_down,
            Indication.FAULT: panel_outputs is None
            and self.health.get_fault_causes(FaultSeverity.BLOCKS_ENTRY, FaultSeverity.WARNING),
            Indication.WAIT: self.guess_monitor.limiter.get_throttle_seconds(time.monotonic())
            or not self.is_ready,
        }
        default_indication = Indication.READY if panel_outputs is None else SteadyIndication(panel_outputs)
        return next(
            (indication for indication, is_active in conditions.items() if is_active), default_indication
        )

    def get_door_state(self) -> dict[str, Any]:
        """Return the status fields that change only on an event. They contain no personal data."""
        faults = self.health.faults
        alarms = [*self.door.alarms, GUESSING] if GUESSING in faults else self.door.alarms
        return {
            "door": self.config.door.name,
            "relay": "unlocked" if self.box.relay.is_released else "locked",
            "mode": str(self.door.mode),
            "state": str(self.door.state),
            "healthy": not faults and not alarms,
            "faults": faults,
            "alarms": alarms,
            "lockdown": self.door.is_locked_down,
            "inputs": self.box.inputs.read(),
            **self._get_hold_status(),
            **self.mode_controller.period_status,
        }

    def _get_hold_status(self) -> dict[str, str]:
        """Return `held_until` during a hold with a time limit. The value is the same in each call."""
        if not 0 < (hold_seconds := self.door.hold_seconds) < _MAX_REPORTED_HOLD_SECONDS:
            return {}
        hold_end = self._clock.now() + timedelta(seconds=hold_seconds)
        if abs(hold_end - self._hold_end) > _HOLD_END_TOLERANCE:
            self._hold_end = hold_end
        return {"held_until": format_timestamp(self._hold_end)}

    def get_status(self) -> dict[str, Any]:
        runtime_status = {
            "box_in_use": self.capture_loop.session.is_active,
            "vein_check": self.capture_loop.detector.can_check_veins,
            "wait_seconds": round(self.guess_monitor.get_wait_seconds(), 1),
            "uptime_seconds": round(time.monotonic() - self._start_time),
            "time_zone": self.time_zone,
            "simulated": self.box.sim is not None,
        }
        simulator_status = {"relay_releases": self.box.sim.release_count} if self.box.sim else {}
        panel_status = {"panel_online": self.panel.active_outputs is not None} if self.panel else {}
        return self.get_door_state() | self.metrics | panel_status | runtime_status | simulator_status
