"""The state of a door that affects its access decisions, apart from the people and the rules."""

from dataclasses import dataclass, field
from typing import Self

from edge.domain.people import Factor
from edge.domain.policy import FACTORS, PolicyDecision, format_factors
from edge.domain.settings.door import Method
from edge.domain.settings.model import Config

PANEL_OFFLINE = "panel_offline"
_HAND_FAULT_REASONS = {"camera": "camera_fault", "recognition": "error"}  # By fault component.


@dataclass(frozen=True)
class DoorConditions:
    """A door's settings and transient state. The defaults describe a door with no fault."""

    name: str
    method: Method
    time_zone: str
    has_panel: bool = False
    readable_factors: tuple[Factor, ...] = FACTORS  # The factors for which the door has a device.
    has_two_banks: bool = True
    short_pin_lengths: tuple[int, ...] = ()  # A PIN of these lengths does not open the door alone.
    # The fields below are transient.
    blocking_fault: str | None = None  # The cause of a fault that denies all entry.
    is_upgrading: bool = False
    is_clock_trusted: bool = True
    is_panel_online: bool = True
    faults: dict[str, str] = field(default_factory=dict)  # Causes by component.
    offline_factors: tuple[Factor, ...] = ()  # Those whose keypad or reader is unplugged.
    throttled_pin_lengths: tuple[int, ...] = ()
    throttled_methods: tuple[str, ...] = ()  # As `format_factors` returns them.
    is_box_in_use: bool = False  # Whether a command would receive the person's hand.

    @classmethod
    def from_config(cls, config: Config) -> Self:
        box = config.box
        return cls(
            config.door.name,
            config.door.method,
            config.door.time_zone,
            has_panel=bool(config.osdp.port),
            readable_factors=(*sorted(box.code_factors), "hand"),
            has_two_banks=bool(box.pins.side or box.simulated),
        )

    def clear_transient_state(self) -> "DoorConditions":
        return DoorConditions(
            self.name,
            self.method,
            self.time_zone,
            self.has_panel,
            self.readable_factors,
            self.has_two_banks,
            self.short_pin_lengths,
        )

    def find_input_denial(self, factors: frozenset[Factor], pin_length: int | None) -> PolicyDecision | None:
        """Return the denial that `factors` would meet before the door evaluates their owner's rights, if any.

        `pin_length` is the length of the owner's PIN, or None if it is not known.
        """
        if not factors.isdisjoint(self.offline_factors):
            return PolicyDecision("keypad_fault", "the keypad or the card reader is unplugged")
        for component, reason in _HAND_FAULT_REASONS.items():
            if component in self.faults and "hand" in factors:
                return PolicyDecision(reason, f"the door has a {component} fault ({self.faults[component]})")
        if "hand" in factors and self.is_box_in_use:
            return PolicyDecision("box_in_use", "a command is using the box")
        if factors == {"hand"} and ("white_banks" in self.faults or not self.has_two_banks):
            return PolicyDecision(
                "no_shape_check", "a bank of white LEDs gives no light, so a hand needs a PIN or a card first"
            )
        if factors == {"hand"} and "infrared_light" in self.faults:
            return PolicyDecision(
                "no_vein_check", "the infrared LEDs give no light, so a hand needs a PIN or a card first"
            )
        is_pin_alone = factors == {"code"}
        if format_factors(factors) in self.throttled_methods or (
            is_pin_alone and pin_length in self.throttled_pin_lengths
        ):
            return PolicyDecision("throttled", "there have been too many failed attempts, so they must wait")
        if is_pin_alone and pin_length in self.short_pin_lengths:
            return PolicyDecision("pin_too_short", "their PIN is too short to open the door alone")
        return None

    def find_output_denial(self, has_card: bool) -> PolicyDecision | None:
        """Return the denial if the door cannot act on a grant. `has_card` refers to the grant's person."""
        if self.has_panel and not has_card:
            return PolicyDecision(
                "no_card_number", "the access panel needs a card number, and they have none"
            )
        if self.has_panel and not self.is_panel_online:
            return PolicyDecision(PANEL_OFFLINE, "the access panel does not answer")
        if "log" in self.faults:
            return PolicyDecision("log_unwritable", f"the door cannot write its log ({self.faults['log']})")
        return None
