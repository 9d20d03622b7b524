"""The delay from the end of a frame's readout until Python has the frame, for each simulated board."""

from dataclasses import dataclass
from typing import Literal

BoardName = Literal["pi5", "pi4"]


@dataclass(frozen=True)
class Board:
    isp_pixels_per_second: float
    delivery_seconds: float  # libcamera's and picamera2's work on one frame.

    def compute_processing_seconds(self, sensor_size_px: tuple[int, int]) -> float:
        return sensor_size_px[0] * sensor_size_px[1] / self.isp_pixels_per_second + self.delivery_seconds


# Neither `delivery_seconds` has been measured. The Pi 4's is assumed to be twice the Pi 5's.
BOARDS: dict[BoardName, Board] = {
    # The conservative bound on the ISP's input rate in libcamera's src/ipa/rpi/controller/controller.cpp.
    "pi5": Board(380e6, 0.0025),
    # The lowest rate that sustains 1536x864 at 120 frames a second, as a Compute Module 4 does with the
    # `performance` governor: https://github.com/raspberrypi/libcamera/issues/223
    "pi4": Board(160e6, 0.005),
}
