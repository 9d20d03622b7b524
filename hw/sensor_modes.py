"""Camera Module 3's two binned sensor modes. The figures are from its kernel driver, imx708.c."""

from dataclasses import dataclass

_ROW_RESET_MICROSECONDS = 1000  # The sensor needs 48 rows, or at most 0.64 ms, between exposures.


@dataclass(frozen=True)
class SensorMode:
    size_px: tuple[int, int]
    row_seconds: float
    frames_per_second: int

    @property
    def readout_seconds(self) -> float:
        return self.size_px[1] * self.row_seconds

    def compute_frame_period_us(self, exposure_us: float) -> int:
        """Return the shortest frame period that `frames_per_second` and `exposure_us` allow."""
        return max(1_000_000 // self.frames_per_second, round(exposure_us) + _ROW_RESET_MICROSECONDS)


FULL_MODE = SensorMode((2304, 1296), 7824 / 585.6e6, 56)  # Its frame rate also caps other cameras.
CROPPED_MODE = SensorMode((1536, 864), 5216 / 566.4e6, 120)  # The central two thirds of each axis.
