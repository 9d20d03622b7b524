"""Recording of the changes of a simulated box's output pins."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, TypedDict

from hw.wiring import Output


class OutputChange(TypedDict):
    seconds: float  # Real time since the recording started.
    output: str
    on: bool


class OutputMonitor:
    """Observes the mock pins of `outputs`, which maps each output's name to its wiring."""

    def __init__(self, pin_factory: Any, outputs: Mapping[str, Output]) -> None:
        self._lock = threading.Lock()
        self._states: dict[str, bool] = {}
        self._start_times: dict[SimpleQueue[OutputChange], float] = {}  # Of the active recordings.
        for name, output in outputs.items():
            pin = pin_factory.pin(output.pin)
            self._handle_pin_change(name, output, pin.state)
            pin.listeners.append(partial(self._handle_pin_change, name, output))

    @contextmanager
    def record_changes(self) -> Iterator[SimpleQueue[OutputChange]]:
        """Yield a queue that receives each output's present state, and then each change, in order."""
        changes = SimpleQueue[OutputChange]()
        with self._lock:
            self._start_times[changes] = time.monotonic()
            for name, is_on in self._states.items():
                changes.put(OutputChange(seconds=0.0, output=name, on=is_on))
        try:
            yield changes
        finally:
            with self._lock:
                del self._start_times[changes]

    def _handle_pin_change(self, name: str, output: Output, level: bool) -> None:
        with self._lock:
            self._states[name] = is_on = bool(level) == output.active_high
            for changes, start_time in self._start_times.items():
                changes.put(
                    OutputChange(seconds=round(time.monotonic() - start_time, 6), output=name, on=is_on)
                )
