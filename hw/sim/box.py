"""Construction of a simulated `Box`."""

import time
from collections.abc import Callable

from hw.box import Box, assemble_box
from hw.keypad import CodeReader
from hw.sim.circuit import RelayCircuit
from hw.sim.controls import SimulatorControls
from hw.sim.pins import create_mock_pin_factory
from hw.sim.scene import LED_NAMES, Scene
from hw.sim.sensor import CameraSetup, SimulatedSensor
from hw.wiring import Wiring


def open_simulated_box(
    wiring: Wiring, camera_setup: CameraSetup, speed: float = 1.0, clock: Callable[[], float] = time.monotonic
) -> Box:
    """Return an empty simulated box for `wiring` and `camera_setup`, with every input inactive.

    `speed` is the ratio of simulated time to real time. `clock` is the time source of the relay's timer.
    """
    pin_factory, scene, code_reader, card_reader = (
        create_mock_pin_factory(),
        Scene(),
        CodeReader(),
        CodeReader(),
    )
    led_pins = {
        name: pin_factory.pin(output.pin)
        for name, output in wiring.outputs_by_name.items()
        if name in LED_NAMES
    }
    circuit = RelayCircuit(pin_factory, wiring, clock)
    box = assemble_box(
        pin_factory,
        wiring,
        SimulatedSensor(scene, led_pins, camera_setup, speed),
        code_reader,
        clock,
        speed,
        card_reader,
    )
    box.sim = SimulatorControls(pin_factory, box, circuit, scene, code_reader, card_reader, speed)
    for name in wiring.contacts:
        box.sim.set_input(name, False)
    return box
