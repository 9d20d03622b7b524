"""The `[box]` settings table: wiring, GPIO pins and camera."""

import math
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from edge.domain.settings.reader import ReaderSettings
from edge.domain.settings.section import Section
from hw.sim.boards import BoardName
from hw.wiring import HEARTBEAT_LIMIT_SECONDS, Contact, InputName, Output, Wiring

if TYPE_CHECKING:
    from edge.domain.people import Factor
    from hw.camera import Exposure

_SIMULATED_INPUTS: tuple[InputName, ...] = ("exit", "door", "fire", "tamper")

# `handgate init` writes these settings for the box in docs/hardware.md. A settings file without these
# settings describes a box that was built without those parts.
NEW_BOX_SETTINGS = {
    "box.heartbeat": True,
    "box.pins.side": 16,
    "box.pins.infrared": 12,
    "box.camera.fast_mode": True,
}


def _define_pin_field(default: int, description: str) -> Any:
    return Field(default=default, ge=2, le=27, description=description)


class PinSettings(Section):
    """BCM GPIO numbers. Outputs default to pins that the Pi pulls low while it boots."""

    relay: int = _define_pin_field(
        17, "The lock's relay. All numbers here are BCM GPIO numbers, not header positions."
    )
    blue: int = _define_pin_field(27, "The blue LEDs' driver, on when high.")
    white: int = _define_pin_field(22, "The driver of the first bank of white LEDs, on when high.")
    side: int | None = Field(
        default=None,
        ge=2,
        le=27,
        description="The second bank's driver. Without this line, a real box is taken to have no such bank.",
    )
    infrared: int | None = Field(
        default=None,
        ge=2,
        le=27,
        description="The 850 nm LEDs' driver. Without this line, the box has none, and cannot check veins.",
    )
    green: int = _define_pin_field(23, "The status LED's green side.")
    red: int = _define_pin_field(24, "The status LED's red side.")
    buzzer: int = _define_pin_field(25, "An active buzzer's driver.")
    exit: int = _define_pin_field(5, "The exit button. Each input is a contact between its pin and ground.")
    door: int = _define_pin_field(6, "The door contact.")
    fire: int = _define_pin_field(13, "The fire panel's contact.")
    tamper: int = _define_pin_field(19, "The case's tamper switch.")
    proximity: int = _define_pin_field(26, "A proximity sensor in the box's opening.")


class CameraSettings(Section):
    width_px: int = Field(default=768, ge=640, le=2048, multiple_of=2, description="Width of a frame.")
    height_px: int = Field(default=576, ge=480, le=1536, multiple_of=2, description="Height of a frame.")
    exposure_microseconds: int = Field(
        default=5000, ge=100, le=30000, description="For every light. `handgate setup` finds it."
    )
    gain: float = Field(default=1.6, ge=1, le=16, description="Analogue gain. `handgate setup` finds it.")
    focus_mm: int = Field(
        default=320,
        ge=80,
        le=2000,
        description="A motorised lens's position, nominally from lens to palm. `handgate setup` finds it.",
    )
    fast_mode: bool = Field(
        default=False,
        description="Run a Camera Module 3 Wide at 120 frames a second, cropped to the standard lens's view. "
        "Other cameras ignore this. Without this line, every camera keeps its full view.",
    )

    @property
    def exposure(self) -> "Exposure":
        from hw.camera import Exposure

        return Exposure(self.exposure_microseconds, self.gain)


class BoxSettings(Section):
    simulated: bool = Field(default=False, description="Use mock pins and a simulated camera.")
    simulated_board: BoardName = Field(
        default="pi5", description='"pi5" or "pi4": whose delays a simulated camera has.'
    )
    lock: Literal["strike", "magnetic"] = Field(
        default="strike",
        description='"strike", on the relay\'s normally open contact, or "magnetic", on its normally closed '
        "one. The relay is energised only to release either.",
    )
    relay_active_high: bool = Field(
        default=True,
        description="False for a relay board that switches on when its pin is low. After changing this or a "
        "pin, run scripts/install again to update the boot settings.",
    )
    heartbeat: bool | None = Field(
        default=None,
        description="True for the manual's relay circuit, which locks unless the daemon keeps pulsing. False "
        "for a plain time limit. Without this line, a real box is taken to have the plain limit.",
    )
    relay_limit_seconds: float = Field(
        default=12.0,  # The nominal 15 s of the 0.1.0 circuit, with its capacitor 20% below the rated value.
        ge=0,
        description="Only without the heartbeat: the least that the plain time limit lasts, or 0 if none is "
        "fitted. The door cannot be held open for longer.",
    )
    inputs: list[InputName] = Field(
        default=[],
        description='Those that are wired, of "exit", "door", "fire", "tamper" and "proximity". A simulated '
        "box always has the first four.",
    )
    active_when_open: list[InputName] = Field(
        default=["door", "fire", "tamper"],
        description="Inputs whose contact is closed at rest, so that a cut wire shows. The others are open "
        "at rest.",
    )
    keypad: str = Field(
        default="",
        description="A USB keypad, or one device for PINs and cards, as /dev/input/by-id/NAME-event-kbd. "
        "Empty for none.",
    )
    reader: ReaderSettings = Field(default=ReaderSettings(), description="The card reader.")
    camera: CameraSettings = Field(default=CameraSettings(), description="The camera's locked settings.")
    pins: PinSettings = Field(default=PinSettings(), description="What is wired to which pin.")

    @model_validator(mode="after")
    def _check_unique_pins(self) -> Self:
        name_by_pin: dict[int, str] = {}
        for name in (
            "relay",
            "blue",
            "white",
            "side",
            "infrared",
            "green",
            "red",
            "buzzer",
            *self.wired_inputs,
        ):
            pin = getattr(self.pins, name)
            if pin and name_by_pin.setdefault(pin, name) != name:
                raise ValueError(f"GPIO {pin} is assigned to both {name_by_pin[pin]} and {name}")
        return self

    @model_validator(mode="after")
    def _check_separate_reader(self) -> Self:
        if self.keypad and self.keypad == self.reader.device:
            raise ValueError("keypad and reader.device are one device: leave reader.device empty")
        return self

    @property
    def does_keypad_read_cards(self) -> bool:
        return self.reader.in_keypad and not self.reader.device

    @property
    def code_factors(self) -> frozenset["Factor"]:
        """Which of PINs and cards this box can read."""
        factors: set[Factor] = {"card"} if self.reader.device else set()
        if self.keypad or self.simulated:
            factors |= {"code", "card"} if self.does_keypad_read_cards else {"code"}
        return frozenset(factors)

    @property
    def wired_inputs(self) -> list[InputName]:
        return [*_SIMULATED_INPUTS, *self.inputs] if self.simulated else self.inputs

    def build_wiring(self) -> Wiring:
        pins = self.pins
        unused_pin = max(set(range(2, 28)) - set(pins.model_dump().values()))
        side_pin = pins.side or (unused_pin if self.simulated else None)
        has_heartbeat = self.simulated if self.heartbeat is None else self.heartbeat
        plain_limit_seconds = self.relay_limit_seconds or math.inf
        return Wiring(
            relay=Output(pins.relay, self.relay_active_high),
            has_heartbeat=has_heartbeat,
            relay_limit_seconds=HEARTBEAT_LIMIT_SECONDS if has_heartbeat else plain_limit_seconds,
            blue_led=Output(pins.blue),
            white_led=Output(pins.white),
            side_led=Output(side_pin) if side_pin else None,
            infrared_led=Output(pins.infrared) if pins.infrared else None,
            green_led=Output(pins.green),
            red_led=Output(pins.red),
            buzzer=Output(pins.buzzer),
            contacts={
                name: Contact(getattr(pins, name), name in self.active_when_open)
                for name in self.wired_inputs
            },
        )
