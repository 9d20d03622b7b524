"""Finds the owner of a PIN or a card read, and applies the limits on guessing to it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from edge.daemon.admission.access_controller import AuthenticationAttempt
from edge.daemon.admission.card_identifier import CardIdentifier
from edge.daemon.admission.guess_monitor import GuessMonitor
from edge.domain.people import CodeOwner, Factor
from edge.domain.pin_limits import get_pin_length
from edge.domain.throttle import RecentValues
from edge.site import Site
from edge.store.roster.reader import RosterReader


class CodeInput(NamedTuple):
    """One input. Its device and its speed determine `may_be_pin` and `may_be_card`."""

    text: str
    received_at: float
    may_be_pin: bool
    may_be_card: bool

    def build_anonymous_attempt(self) -> AuthenticationAttempt:
        return AuthenticationAttempt(frozenset({"code" if self.may_be_pin else "card"}), self.received_at)


@dataclass(frozen=True)
class CheckedCode:
    code_input: CodeInput
    digest: str  # The keyed hash of the text.
    card_value: int | None  # None if the input is not a well-formed card read.
    owner: CodeOwner | None
    factor: Factor  # Whose throttle applies. It does not depend on whether the input is valid.

    @property
    def attempt(self) -> AuthenticationAttempt:
        if not (owner := self.owner):
            return self.code_input.build_anonymous_attempt()
        return AuthenticationAttempt(
            frozenset({owner.factor}),
            self.code_input.received_at,
            owner.person.id,
            owner.duress,
            owner.card,
            credential_ids=frozenset({owner.id}),
        )


class CodeChecker:
    def __init__(self, card_identifier: CardIdentifier, guess_monitor: GuessMonitor) -> None:
        self._card_identifier, self.guess_monitor = card_identifier, guess_monitor
        self._limiter = guess_monitor.limiter
        self._guesses = RecentValues()  # The invalid inputs.
        self._failures = RecentValues()  # The inputs that the door has revealed to be invalid.

    def refresh_faults(self, site: Site) -> None:
        self.guess_monitor.refresh_limits(site)
        self._card_identifier.report_fault(site)

    def identify_code(self, site: Site, code_input: CodeInput) -> CheckedCode:
        """Look `code_input` up as a card, active or removed, and only then as a PIN."""
        roster, text = site.roster, code_input.text
        card_value = self._card_identifier.decode_read(site, text) if code_input.may_be_card else None
        owner = roster.find_card_by_value(card_value) if card_value else None
        if not owner and code_input.may_be_pin:
            owner = roster.find_code_owner(text)
        if not owner and code_input.may_be_card:
            self._card_identifier.check_unmatched_read(site, text)
        factor = _classify_input(roster, code_input, card_value)
        return CheckedCode(code_input, roster.vault.hash_code(text), card_value, owner, factor)

    def is_known_failure(self, code: CheckedCode) -> bool:
        """Return whether `code` is invalid and has already been counted, so that a denial reveals nothing."""
        return not code.owner and _get_failure_key(code) in self._failures

    def apply_limits(self, site: Site, code: CheckedCode) -> str | None:
        """Return the reason why the door must not reveal whether `code` is valid, or None if it may.

        An invalid code is counted and stored before the door responds. A valid code resets nothing, or one
        valid code would allow unlimited further guesses.
        """
        now, length = code.code_input.received_at, get_pin_length(code.code_input.text)
        throttle = self._limiter.throttles[code.factor]
        # Fast input from a keypad is a guess at the PINs even if it has the form of a card read.
        is_pin_candidate = code.code_input.may_be_pin and not (code.owner and code.owner.card)
        pin_wait_seconds = 0.0
        if is_pin_candidate:
            self.guess_monitor.refresh_limits(site)
            pin_wait_seconds = self._limiter.get_pin_wait_seconds(length, now)
        if not code.owner and self._guesses.add_value(code.digest):
            self._limiter.record_guess(code.factor, now)
        if throttle.get_remaining_seconds(now):
            return "throttled"
        if pin_wait_seconds:
            if code.factor == "card" and self._failures.add_value((code.digest, "card")):
                throttle.record_failure(now)  # The denial does reveal that the input is not a card.
                self.guess_monitor.save_state(site)
            return "pin_too_short" if math.isinf(pin_wait_seconds) else "throttled"
        if not code.owner:
            self._failures.add_value(_get_failure_key(code))
            throttle.record_failure(now)
            if is_pin_candidate:
                self._limiter.record_wrong_pin(length, now)
            self.guess_monitor.save_state(site)
        return None


def _classify_input(roster: RosterReader, code_input: CodeInput, card_value: int | None) -> Factor:
    """Return the factor that `code_input` is an attempt at.

    A keypad that sends a whole PIN at once can produce a well-formed card read. That is a PIN if it has the
    length of one, and more bytes than any card.
    """
    if not code_input.may_be_pin:
        return "card"
    if not card_value:
        return "code"
    # Whole bytes, so that the door's response does not reveal the largest card's value.
    card_byte_count = math.ceil(roster.get_max_card_value().bit_length() / 8)
    is_too_large = card_value >= 256**card_byte_count
    return "code" if is_too_large and roster.has_pin_of_length(get_pin_length(code_input.text)) else "card"


def _get_failure_key(code: CheckedCode) -> tuple[str, bool, bool]:
    """A failure as a card says nothing about the same text as a PIN, nor the reverse."""
    return code.digest, code.code_input.may_be_pin, bool(code.card_value)
