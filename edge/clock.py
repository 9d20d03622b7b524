"""The system clock, and whether its time is trusted.

A Raspberry Pi loses the time at power-off unless it has a battery-backed real-time clock (RTC).
"""

import ctypes
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

RTC_PATH = Path("/sys/class/rtc/rtc0/since_epoch")
# An RTC that has lost power restarts at a much earlier date.
MIN_VALID_TIME = datetime(2025, 1, 1, tzinfo=UTC)
RTC_TOLERANCE_SECONDS = 300
_TIME_ERROR = 5  # The adjtimex(2) state of a clock that is not synchronised to a time server.


def format_timestamp(instant: datetime) -> str:
    """Return `instant` in the stored format, which sorts as text: 2027-01-31T08:30:00.000Z."""
    return instant.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_timestamp(text: str) -> datetime:
    """Return the stored timestamp `text` in UTC, or the Unix epoch if it is corrupt."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        return datetime.fromtimestamp(0, UTC)


def _is_synchronised() -> bool:
    # A zeroed `struct timex` has no mode bits set, so the call only reads the clock state.
    timex = ctypes.create_string_buffer(512)
    return sys.platform == "linux" and ctypes.CDLL(None).adjtimex(timex) in range(_TIME_ERROR)


def _is_rtc_consistent(rtc_path: Path) -> bool:
    # A Pi 5 exposes an RTC even without a battery, so the RTC must also agree with the system time.
    try:
        return abs(int(rtc_path.read_text()) - time.time()) < RTC_TOLERANCE_SECONDS
    except (OSError, ValueError):
        return False


class Clock:
    """The system clock. `always_trusted` is for a simulated site, whose host manages the time."""

    def __init__(self, *, always_trusted: bool = False, rtc_path: Path = RTC_PATH) -> None:
        self._always_trusted = always_trusted
        self._rtc_path = rtc_path

    def now(self) -> datetime:
        return datetime.now(UTC)

    def is_trusted(self) -> bool:
        """Return whether `now` is synchronised to a time server or agrees with the RTC."""
        if self._always_trusted:
            return True
        return self.now() > MIN_VALID_TIME and (_is_synchronised() or _is_rtc_consistent(self._rtc_path))
