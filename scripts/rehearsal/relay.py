"""Observation of the relay's GPIO line through the guest kernel's trace, independently of the daemon."""

import itertools
import re
from dataclasses import dataclass
from functools import lru_cache

from scripts.rehearsal.machine import VirtualMachine, wait_until

# The longest time for which the heartbeat circuit (docs/hardware.md) energises the relay after a rising edge.
HOLD_SECONDS = 1.8
# A low interval shorter than this limit is a heartbeat pulse. Heartbeat pulses are far shorter, even under
# emulation, and the interval between two relay releases is longer.
_MAX_HEARTBEAT_LOW_SECONDS = 0.5
_TRACE_PATTERN = re.compile(r"(\d+\.\d+): (?:gpio_value: \d+ set (\d)|gpio_direction: \d+ +in)")


@dataclass
class RelayRelease:
    """An interval in which the relay's GPIO line was high, apart from heartbeat pulses.

    Times are in seconds since the guest booted.
    """

    start_time: float
    last_edge_time: float  # The latest rising edge.
    fall_time: float | None = None  # None while the GPIO line is high.
    max_gap_seconds: float = 0.0  # The longest interval between two rising edges.

    @property
    def dropout_time(self) -> float:
        """The time by which the relay has de-energised, because the GPIO line fell or the heartbeat ended."""
        return min(self.fall_time or float("inf"), self.last_edge_time + HOLD_SECONDS)


@lru_cache(maxsize=256)
def parse_releases(trace: str) -> list[RelayRelease]:
    """Return every relay release in the ftrace text `trace`, however short.

    A GPIO line that is switched to input counts as low, because of its pull-down resistor.
    """
    releases: list[RelayRelease] = []
    for record in _TRACE_PATTERN.finditer(trace):
        last_release = releases[-1] if releases else None
        timestamp = float(record[1])
        if record[2] != "1":
            if last_release and last_release.fall_time is None:
                last_release.fall_time = timestamp
        elif not last_release or last_release.fall_time is not None:
            if (
                last_release
                and last_release.fall_time
                and 0 <= timestamp - last_release.fall_time < _MAX_HEARTBEAT_LOW_SECONDS
            ):
                last_release.max_gap_seconds = max(
                    last_release.max_gap_seconds, timestamp - last_release.last_edge_time
                )
                last_release.last_edge_time, last_release.fall_time = timestamp, None
            else:
                releases.append(RelayRelease(timestamp, timestamp))
    return releases


class RelayMonitor:
    """Reads the relay's releases over all boots, and its current GPIO level, from the guest's kernel."""

    def __init__(self, machine: VirtualMachine) -> None:
        self._machine = machine
        self._marker_ids = itertools.count()

    @property
    def releases(self) -> list[RelayRelease]:
        return [release for trace in self._machine.traces for release in parse_releases(trace)]

    def write_trace_marker(self, command: str = ":") -> float:
        """Write a trace marker, run `command`, and return the marker's time in seconds since boot.

        On return, the host has received every trace record that precedes the marker.
        """
        marker = f"mark {next(self._marker_ids)} made"
        self._machine.run_shell(f"echo {marker} >/sys/kernel/tracing/trace_marker; {command}")
        wait_until(lambda: marker in self._machine.traces[-1], "the kernel's trace")
        return float(re.findall(rf"(\d+\.\d+): tracing_mark_write: {marker}", self._machine.traces[-1])[-1])

    def is_low(self) -> bool:
        """Return whether the relay's GPIO line is low.

        The level is sampled twice, 50 ms apart, so that a heartbeat pulse does not count as low.
        """
        read_command = "cat /run/rehearsal/lines/sim_gpio17/value"
        return self._machine.run_shell(f"{read_command}; sleep 0.05; {read_command}").split() == ["0", "0"]
