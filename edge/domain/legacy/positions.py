"""Conversion of the log positions of the earlier formats to versions."""

from collections.abc import Iterable

from edge.domain.events import SEGMENT_TIME_DIGITS
from edge.domain.versions import Version

_STATION_OFFSET = -(10**15)
# A follower's positions cannot be compared with its station's, so they rank below all of the station's.
_FOLLOWER_OFFSET = 2 * _STATION_OFFSET
LOWEST_VERSION = Version(_FOLLOWER_OFFSET, -1)
FOLLOWER_LIMIT = Version(_STATION_OFFSET - 1, 0)  # Above a follower's versions, and below a station's.


def has_timestamp(epoch: str) -> bool:
    """Return whether `epoch` starts with a time. A log's first epoch and release 0.1.0's epochs do not."""
    return len(epoch) > SEGMENT_TIME_DIGITS and epoch[:SEGMENT_TIME_DIGITS].isdecimal()


class EpochOrder:
    """The epochs of one source, oldest first."""

    def __init__(self, epochs: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {}
        previous_number = 0
        for epoch in filter(has_timestamp, dict.fromkeys(epochs)):
            # The order of the source overrides the time in the name, because the clock may have been wrong.
            self._numbers[epoch] = previous_number = max(previous_number + 1, _read_time(epoch))

    def to_version(self, epoch: str, seq: int, *, is_follower_copy: bool, is_state: bool) -> Version:
        """Return the version of a position.

        `is_follower_copy` is true for shared data on a follower. `is_state` is true for the value that a
        roster had at the position, which outranks the event at that position.
        """
        offset = _FOLLOWER_OFFSET if is_follower_copy else _STATION_OFFSET
        return Version(offset + self._numbers.get(epoch, _read_time(epoch)), 2 * seq + is_state)


def _read_time(epoch: str) -> int:
    return int(epoch[:SEGMENT_TIME_DIGITS]) if has_timestamp(epoch) else 0
