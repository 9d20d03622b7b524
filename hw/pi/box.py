"""Construction of a `Box` on Raspberry Pi hardware."""

from hw.box import Box, assemble_box
from hw.camera import Sensor
from hw.errors import DeviceError
from hw.pi.chip import find_header_chip, import_lgpio
from hw.pi.keypad import UsbCodeReader
from hw.pi.safe import save_safe_levels
from hw.wiring import Wiring


def open_pi_box(wiring: Wiring, sensor: Sensor, keypad_path: str, reader_path: str) -> Box:
    """Open the box for `wiring` and `sensor`, with the USB devices at `keypad_path` and `reader_path`.

    An empty path means no device. Only GPIO is required, so that the exit button works without a camera
    or keypad.
    """
    lgpio = import_lgpio()
    from hw.pi.pins import GlitchFreePinFactory

    chip_number = find_header_chip(lgpio)
    save_safe_levels(wiring.outputs)
    try:
        return assemble_box(
            GlitchFreePinFactory(chip_number),
            wiring,
            sensor,
            UsbCodeReader(keypad_path) if keypad_path else None,
            card_reader=UsbCodeReader(reader_path) if reader_path else None,
        )
    except lgpio.error as error:
        raise DeviceError(
            f"cannot claim the pins ({error}): is the daemon running, or does a boot overlay use one?"
        ) from error
