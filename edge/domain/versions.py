"""Versions, which put the changes to a roster field in a total order."""

from datetime import datetime
from typing import NamedTuple


class Version(NamedTuple):
    """A later change has a higher version.

    `epoch` increases at each restore, so a change on a restored site outranks the changes that the restore
    lost. `counter` increases at each change. Both are at least the wall-clock time in microseconds, which
    orders the changes that were made without knowledge of each other. A wrong clock never lowers a version.
    """

    epoch: int
    counter: int

    def advance(self, now: datetime, step: int = 1) -> "Version":
        """Return a version in the same epoch that is higher by at least `step`."""
        return Version(self.epoch, max(self.counter + step, _to_microseconds(now)))

    def start_epoch(self, now: datetime) -> "Version":
        return Version(max(self.epoch + 1, _to_microseconds(now), 1), self.counter)


# The version of a change whose order is irrelevant: a template, or a revocation made at a follower.
# Only data of the earlier formats has a lower version (see `edge.domain.legacy`).
ZERO_VERSION = Version(0, 0)


def _to_microseconds(instant: datetime) -> int:
    return round(instant.timestamp() * 1_000_000)
