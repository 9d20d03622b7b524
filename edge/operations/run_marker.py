"""Whether the latest run of a job, such as a backup or a sync of the member list, failed.

A run creates the marker file, holds a lock on it, and deletes it on success. The file then shows a failure
even if the process was killed or the disk is full. It holds no cause, because a cause may name a member.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edge.store.files import PRIVATE_MODE, ensure_file


@dataclass
class RunOutcome:
    is_incomplete: bool = False  # This counts as a failure, although the run raised no exception.


@contextmanager
def track_run(marker_path: Path, cancellations: tuple[type[BaseException], ...] = ()) -> Iterator[RunOutcome]:
    """Record at `marker_path` whether the block succeeds. An exception in `cancellations` changes nothing."""
    with ExitStack() as stack:
        marker = None
        with suppress(OSError):  # A failure to create the marker must not hold up a sync's revocations.
            ensure_file(marker_path, PRIVATE_MODE)
            marker = stack.enter_context(marker_path.open("ab", buffering=0))
            fcntl.flock(marker, fcntl.LOCK_SH)

        def record_failure() -> None:
            with suppress(OSError):
                if marker and not marker.tell():  # The content keeps the fault visible during a retry.
                    marker.write(b"failed\n")

        try:
            yield (outcome := RunOutcome())
        except cancellations:
            if marker and not marker.tell():
                marker_path.unlink(missing_ok=True)
            raise
        except BaseException:
            record_failure()
            raise
        if outcome.is_incomplete:
            record_failure()
        else:
            marker_path.unlink(missing_ok=True)


def has_run_failed(marker_path: Path) -> bool:
    with suppress(FileNotFoundError, BlockingIOError), marker_path.open("rb") as marker:
        if marker.read(1):
            return True
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return marker_path.exists()  # The run may have succeeded since the file was opened.
    return False
