"""Background jobs. Each runs a function of `tasks` in a subprocess, whose memory is freed on exit."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge import privileges

POLL_TIMEOUT_SECONDS = 10.0


class Job:
    """A task that runs in a subprocess, and the task's latest state.

    Each update that the task prints is merged into the state. In the final state `is_done` is true and, if
    the task failed, `error` is the message.
    """

    def __init__(
        self, data_directory: Path, task: str, *, requires_polling: bool = False, **fields: Any
    ) -> None:
        """Start `task` on the site in `data_directory`, passing `fields` as keyword arguments.

        With `requires_polling`, the task is killed at its next update once `poll_state` has not been called
        for `POLL_TIMEOUT_SECONDS`. Closing the browser page therefore releases the capture box or the card
        reader.
        """
        self.task, self.fields = task, fields
        self._state: dict[str, Any] = {"is_done": False}
        self._poll_timeout = POLL_TIMEOUT_SECONDS if requires_polling else math.inf
        self._polled_at = time.monotonic()
        command = [sys.executable, "-P", "-m", "edge.backend.tasks", str(data_directory), task]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, user=privileges.get_child_uid()
        )
        threading.Thread(target=self._read_updates, daemon=True).start()

    @property
    def is_done(self) -> bool:
        return bool(self._state["is_done"])

    def poll_state(self) -> dict[str, Any]:
        self._polled_at = time.monotonic()
        return self._state

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _read_updates(self) -> None:
        with self._process as process:
            assert process.stdin and process.stdout
            with suppress(OSError):  # Command-line arguments would be visible to other users.
                os.write(process.stdin.fileno(), json.dumps(self.fields).encode() + b"\n")
            for line in process.stdout:
                if line.endswith(b"\n"):
                    self._state = self._state | json.loads(line)
                if time.monotonic() - self._polled_at > self._poll_timeout:
                    process.kill()
        if not self.is_done:
            self._state = {"is_done": True, "error": "it was stopped before it had finished"}
