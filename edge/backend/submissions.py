"""Idempotent writes: a form that is submitted again gets the first submission's result."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_MAX_SUBMISSIONS = 2000  # Days of work at a busy desk. An older repeat fails its version check.


@dataclass
class _Outcome:
    lock: threading.Lock = field(default_factory=threading.Lock)
    has_succeeded: bool = False
    result: Any = None


class SubmissionCache:
    """The results of the latest successful writes. The cache is thread-safe, and outlasts sessions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outcomes: OrderedDict[str, _Outcome] = OrderedDict()

    def run_once(self, key: str, write: Callable[[], Any]) -> Any:
        """Return the result of `write`, or that of an earlier call with `key` that did not raise.

        A concurrent call with the same `key` waits for the first one.
        """
        with self._lock:
            outcome = self._outcomes.setdefault(key, _Outcome())
            if len(self._outcomes) > _MAX_SUBMISSIONS:
                self._outcomes.popitem(last=False)
        with outcome.lock:
            if not outcome.has_succeeded:
                outcome.result, outcome.has_succeeded = write(), True
            return outcome.result
