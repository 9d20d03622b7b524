"""Synchronises the door's mode with the stored lockdown state and opening hours."""

import threading
from contextlib import suppress
from datetime import datetime

from edge.clock import format_timestamp
from edge.daemon.admission.door import DoorController
from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.domain.events import GRANTED
from edge.domain.open_hours import OpeningPeriod
from edge.domain.unlock_limits import require_unlock_duration
from edge.errors import InputError, SiteDataError
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.store.log.voided_grants import EffectiveEventReader
from edge.store.roster.rules import is_in_lockdown, read_ended_day, read_open_hours, read_rules

# Opening hours unlock the door for this long after each read of the rules, so the door locks if the disk
# hangs or the roster becomes unreadable.
LEASE_SECONDS = 5.0
_RECENT_GRANT_LIMIT = 20  # Number of grants searched at startup for a trusted timestamp.


class ModeController:
    def __init__(self, door: DoorController, health: HealthMonitor) -> None:
        self._door, self._health = door, health
        self._refresh_lock = threading.Lock()  # Prevents a stale read from being applied after a newer one.
        self._last_entry_time: datetime | None = None
        self.period_status: dict[str, object] = {}  # Status fields. Empty outside an opening period.

    def load_last_entry_time(self, site: Site) -> None:
        """Load the time of the latest grant from the log, so that opening hours resume after a restart."""
        grants = EffectiveEventReader(site.audit).get_latest(
            _RECENT_GRANT_LIMIT, EventFilter(types=[GRANTED])
        )
        if grant_times := [grant.instant for grant in grants if grant.clock_trusted]:
            self._last_entry_time = self._last_entry_time or grant_times[-1]

    def record_entry_time(self, site: Site) -> None:
        if site.clock.is_trusted():
            self._last_entry_time = site.clock.now()

    def refresh_mode(self, site: Site) -> None:
        """Apply the stored lockdown state and opening hours to the door.

        While a rule is corrupt, a lockdown can begin but not end, and opening hours are ignored.
        """
        with self._refresh_lock:
            is_locked_down, is_scheduled_open = self._door.is_locked_down, False
            if site.roster.db.has_valid_rows([]):
                is_locked_down, is_scheduled_open = is_in_lockdown(site.roster), self._is_scheduled_open(site)
            else:
                with suppress(ValueError):
                    is_locked_down |= is_in_lockdown(site.roster)
            self._door.set_rules(is_locked_down, LEASE_SECONDS if is_scheduled_open else 0)

    def _find_last_entry(self, site: Site, period: OpeningPeriod) -> datetime | None:
        """Return the time of the latest grant, or None if someone left between it and `period.start`."""
        entry_time = self._last_entry_time
        if entry_time and period.earliest_entry <= entry_time < period.start:
            since, until = format_timestamp(entry_time), format_timestamp(period.start)
            if site.audit.get_latest(1, EventFilter(["exit_button"], since=since, until=until)):
                return None
        return entry_time

    def _is_scheduled_open(self, site: Site) -> bool:
        is_scheduled_open, error_message = False, None
        period_status: dict[str, object] = {}
        try:
            if opening_hours := read_open_hours(site.roster):
                require_unlock_duration(site.config)
                zone = site.read_door_settings().zone
                if period := opening_hours.find_period(read_rules(site.roster), site.clock.now(), zone):
                    last_entry, ended_day = self._find_last_entry(site, period), read_ended_day(site.roster)
                    is_scheduled_open = opening_hours.should_unlock(period, last_entry, ended_day)
                    is_due = opening_hours.should_unlock(period, last_entry, None)
                    period_status = {
                        "open_hours": "due" if is_due else "awaiting_entry",
                        "open_hours_ended_early": ended_day == period.day,
                    }
        except (InputError, SiteDataError) as error:
            error_message = str(error)
        self.period_status = period_status if site.clock.is_trusted() else {}
        self._health.set_fault("open_hours", error_message)
        return (
            is_scheduled_open
            and site.clock.is_trusted()
            and not self._health.get_fault_causes(FaultSeverity.BLOCKS_ENTRY)
        )
