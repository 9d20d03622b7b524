"""Identification of the card in a read, and the fault that reports a wrong or unknown reader notation."""

import math
import time

from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.domain.card_reads import decode_read, list_possible_values
from edge.domain.settings.box import BoxSettings
from edge.domain.throttle import DAY_SECONDS
from edge.site import Site

_UNKNOWN_NOTATION_MESSAGE = (
    "the card reader's notation is not set, so cards work only if it types ten decimal digits: "
    "run `handgate card learn`, or set box.reader.in_keypad = false if there is no reader"
)
_MISMATCH_MESSAGE = (
    "a read was refused that would be a stored card in another notation, or as a PIN: "
    "run `handgate card learn`. If only some cards are refused, delete box.reader.length if their reads have "
    "another length, or else add them again"
)


class CardIdentifier:
    def __init__(self, settings: BoxSettings, health: HealthMonitor) -> None:
        self._settings, self._health = settings, health
        # The simulated reader's default notation is decimal by definition.
        self._is_notation_known = settings.reader.base is not None or settings.simulated
        self._last_mismatch_at = -math.inf

    def decode_read(self, site: Site, read: str) -> int | None:
        """Return the card value of `read`, or None if it has none.

        While the reader's notation is unknown, a read that could also be a different stored card has none.
        """
        value = decode_read(read, self._settings.reader)
        if not self._is_notation_known and any(
            map(site.roster.find_card_by_value, list_possible_values(read) - {value})
        ):
            return None
        return value

    def check_unmatched_read(self, site: Site, read: str) -> None:
        """Set the fault for a day if `read`, which matched nothing, is a card in another notation."""
        owners = [
            site.roster.find_code_owner(read),
            *map(site.roster.find_card_by_value, list_possible_values(read)),
        ]
        if any(owner and not owner.is_removed for owner in owners):
            self._last_mismatch_at = time.monotonic()

    def report_fault(self, site: Site) -> None:
        cause = None
        if (
            not self._is_notation_known
            and "card" in self._settings.code_factors
            and site.roster.get_max_card_value()
        ):
            cause = _UNKNOWN_NOTATION_MESSAGE
        elif time.monotonic() - self._last_mismatch_at < DAY_SECONDS:
            cause = _MISMATCH_MESSAGE
        self._health.set_fault("card_notation", cause, FaultSeverity.NONE)
