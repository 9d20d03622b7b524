"""Controls for the simulated box: hands, inputs, key presses and fault injection."""

import threading
import time
from typing import Any

from hw.box import Box
from hw.camera import Image
from hw.keypad import CodeReader
from hw.sim.circuit import RelayCircuit
from hw.sim.faults import Fault
from hw.sim.output_monitor import OutputMonitor
from hw.sim.scene import Scene
from hw.wiring import InputName

_SLIDE_SECONDS = 0.2


class SimulatorControls:
    """Drives a simulated box. Hand movements are in simulated time, which runs at `speed` times real time."""

    def __init__(
        self,
        pin_factory: Any,
        box: Box,
        circuit: RelayCircuit,
        scene: Scene,
        code_reader: CodeReader,
        card_reader: CodeReader,
        speed: float,
    ) -> None:
        self.speed = speed
        self.contact, self._relay, wiring = circuit, box.relay, box.wiring
        self.relay_pin = pin_factory.pin(wiring.relay.pin)  # A gpiozero mock pin; `states` is its history.
        self.output_monitor = OutputMonitor(pin_factory, wiring.outputs_by_name)
        self._pin_factory, self._contacts = pin_factory, wiring.contacts
        self._scene, self._code_reader, self._card_reader = scene, code_reader, card_reader
        self._presentation_lock = threading.Lock()

    @property
    def release_count(self) -> int:
        """The number of relay releases since the box was opened, counting repeats while already released."""
        return self._relay.release_count

    @property
    def has_infrared_image(self) -> bool:
        """Whether the most recently inserted hand has an infrared image."""
        return self._scene.has_infrared_image

    def insert_hand(
        self, blue: Image, white: Image, side: Image | None = None, infrared: Image | None = None
    ) -> None:
        """Slide a hand into the box, and block until the hand is fully inserted.

        `blue`, `white`, `side` and `infrared` are greyscale images of the hand under each lighting.
        """
        self._scene.set_hand_frames(blue, white, side, infrared)
        self._set_proximity(True)
        self._move_hand(1)

    def remove_hand(self) -> None:
        """Slide the hand out of the box, and block until the hand has left the frame."""
        self._move_hand(0)
        self._set_proximity(False)

    def present_hand(
        self,
        blue: Image,
        white: Image,
        stay_seconds: float = 1.0,
        side: Image | None = None,
        infrared: Image | None = None,
    ) -> None:
        with self._presentation_lock:
            self.insert_hand(blue, white, side, infrared)
            time.sleep(stay_seconds / self.speed)
            self.remove_hand()

    def set_input(self, name: InputName, is_active: bool) -> None:
        contact = self._contacts[name]
        pin = self._pin_factory.pin(contact.pin)
        if is_active == contact.active_when_open:
            pin.drive_high()
        else:
            pin.drive_low()

    def type_code(self, code: str, key_interval_seconds: float = 0.0) -> None:
        """Type `code` on the keypad. The timestamps are `key_interval_seconds` apart, with no real delay."""
        _send_keys(self._code_reader, code, key_interval_seconds)

    def show_card(self, read: str) -> None:
        """Make the separate card reader type `read`."""
        _send_keys(self._card_reader, read, 0.0)

    def set_fault(self, fault: Fault, is_active: bool) -> None:
        """Inject `fault` if `is_active`, or else clear it.

        Reopening the camera also clears "hang" and "freeze".
        """
        if is_active:
            self._scene.faults.add(fault)
        else:
            self._scene.faults.discard(fault)

    def _set_proximity(self, is_near: bool) -> None:
        if "proximity" in self._contacts:
            self.set_input("proximity", is_near)

    def _move_hand(self, position: float) -> None:
        self._scene.move_hand(position, _SLIDE_SECONDS / self.speed)
        time.sleep(_SLIDE_SECONDS / self.speed)


def _send_keys(reader: CodeReader, text: str, key_interval_seconds: float) -> None:
    for index, key in enumerate([*text.upper(), "ENTER"]):
        reader.handle_key(f"KEY_{key}", index * key_interval_seconds)
