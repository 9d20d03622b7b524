"""Communication with other processes: the control socket, MQTT, replication and the audit API."""

from typing import Protocol


class ContinueCallback(Protocol):
    def __call__(self, delay_seconds: float = 0.0) -> bool:
        """Sleep for `delay_seconds`, and return whether the service loop should continue."""
