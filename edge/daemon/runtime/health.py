"""The active faults. Each fault is logged when it is set and when it is cleared."""

import logging
import threading
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from edge.daemon.runtime.event_queue import EventQueue

_log = logging.getLogger(__name__)


class FaultSeverity(Enum):
    """A fault's effect on the door. The effect never depends on the component's name."""

    BLOCKS_ENTRY = auto()
    WARNING = auto()  # Shown on the status LED.
    NONE = auto()  # No effect on the door, as for network faults.


class HealthMonitor:
    def __init__(self, event_queue: EventQueue) -> None:
        self._event_queue = event_queue
        self._lock = threading.Lock()
        self.faults: dict[str, str] = {}  # Causes by component. Copy-on-write, so reads need no lock.
        self._severities: dict[str, FaultSeverity] = {}
        self._components_by_source: dict[str, set[str]] = {}
        # By component: the person ids that appear in the fault's cause.
        self.fault_person_ids: dict[str, Sequence[str]] = {}

    def get_fault_causes(self, *severities: FaultSeverity) -> list[str]:
        """Return the causes of the active faults whose severity is in `severities`."""
        return [
            cause for component, cause in self.faults.items() if self._severities[component] in severities
        ]

    def replace_faults(self, source: str, causes: Mapping[str, str], severity: FaultSeverity) -> None:
        """Set the faults in `causes`, by component, and clear those that `source` no longer reports."""
        for component in sorted(self._components_by_source.get(source, set()) | causes.keys()):
            self.set_fault(component, causes.get(component), severity)
        self._components_by_source[source] = set(causes)

    def set_fault(
        self, component: str, cause: str | None, severity: FaultSeverity = FaultSeverity.WARNING
    ) -> None:
        """Set the fault of `component` to `cause`, with `severity`. Clear it if `cause` is None or empty."""
        with self._lock:
            was_faulty = component in self.faults
            if cause:
                self._severities[component] = severity
            other_faults = {name: text for name, text in self.faults.items() if name != component}
            self.faults = other_faults | {component: cause} if cause else other_faults
        if cause and not was_faulty:
            self._event_queue.record_event("fault", reason=component, detail={"cause": cause})
            _log.error("fault in %s: %s", component, cause)  # The failed component may be the audit log.
        elif was_faulty and not cause:
            self._event_queue.record_event("fault_cleared", reason=component)
            _log.info("fault in %s cleared", component)
