"""All the devices of one door, real or simulated."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from hw.camera import Camera, Sensor
from hw.feedback import Feedback
from hw.inputs import Inputs
from hw.keypad import CodeReader
from hw.lights import Lights
from hw.relay import Relay
from hw.wiring import Wiring

if TYPE_CHECKING:
    from hw.sim.controls import SimulatorControls


@dataclass
class Box:
    """The device drivers of one door. `sim` controls a simulated box, and is None on real hardware."""

    wiring: Wiring
    camera: Camera
    relay: Relay
    inputs: Inputs
    feedback: Feedback
    code_reader: CodeReader | None  # A keypad, which may also read cards.
    card_reader: CodeReader | None
    _exit_stack: ExitStack
    sim: "SimulatorControls | None" = None

    @property
    def reader_fault(self) -> str | None:
        """Why the keypad or the card reader is unavailable, or None if there is no fault."""
        readers = filter(None, (self.code_reader, self.card_reader))
        return "; ".join(reader.fault for reader in readers if reader.fault) or None

    def close(self) -> None:
        """Lock the relay, then close the other devices, even if closing a device raises. Idempotent."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_value: object, traceback: TracebackType | None) -> None:
        self.close()


def assemble_box(
    pin_factory: Any,
    wiring: Wiring,
    sensor: Sensor,
    code_reader: CodeReader | None,
    clock: Callable[[], float] = time.monotonic,
    speed: float = 1.0,
    card_reader: CodeReader | None = None,
) -> Box:
    """Build a `Box` for `wiring` on the gpiozero `pin_factory`.

    `sensor` is not opened until the first capture. `clock` is the time source of the relay's timer.
    `speed` is the ratio of a simulated box's time to real time.
    """
    with ExitStack() as exit_stack:
        exit_stack.callback(pin_factory.close)
        for reader in filter(None, (code_reader, card_reader)):
            exit_stack.callback(reader.close)
        relay = Relay(pin_factory, wiring, clock)
        exit_stack.callback(relay.close)
        lights = Lights(
            pin_factory, wiring.blue_led, wiring.white_led, wiring.side_led, speed, wiring.infrared_led
        )
        exit_stack.callback(lights.close)
        camera = Camera(sensor, lights)
        exit_stack.callback(camera.close)
        feedback = Feedback(pin_factory, wiring.green_led, wiring.red_led, wiring.buzzer)
        exit_stack.callback(feedback.close)
        inputs = Inputs(pin_factory, wiring.contacts)
        exit_stack.callback(inputs.close)
        # Callbacks run in reverse order. Closing the camera can hang, so the relay and lights close first.
        exit_stack.callback(lights.close)
        exit_stack.callback(relay.close)
        return Box(wiring, camera, relay, inputs, feedback, code_reader, card_reader, exit_stack.pop_all())
