"""The stored results of the latest log verification and `doctor` run, which all processes share."""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, ValidationError

from edge.domain.events import EVENT_CORRUPT, LOG_BROKEN
from edge.domain.hash_chain import Head, Signer, TamperingError
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.errors import CorruptDataError, SiteDataError
from edge.site.site import Site
from edge.store import files
from edge.store.log.reader import EventFilter
from edge.store.log.verify import CorruptEventsError, verify_log

_Model = TypeVar("_Model", bound=BaseModel)


class LogVerification(BaseModel, frozen=True):
    """The contents of `SitePaths.verification`. The field names are stored JSON keys."""

    finished_at: AwareDatetime
    event_count: int = 0
    last_seq: int = 0
    failure: str | None = None  # The cause, without a remedy.
    is_contained: bool = False  # Whether the failure is a `CorruptEventsError`.


class DoctorRun(BaseModel, frozen=True):
    """The contents of `SitePaths.doctor_results`. A measurement may name a person, so none is stored."""

    finished_at: AwareDatetime
    outcomes: dict[str, bool | None]  # `CheckResult.ok` by component.

    @property
    def failed_components(self) -> list[str]:
        return [component for component, is_ok in self.outcomes.items() if is_ok is False]


def verify_and_store(site: Site, track: ProgressCallback = ignore_progress) -> Head:
    """Call `verify_log` on the log of `site`, and store the result for `read_verification`."""
    result_at_start = read_result(site.paths.verification, LogVerification)
    try:
        head = verify_log(site.audit, Signer(site.read_door_key()).public_key, track)
    except (TamperingError, CorruptDataError) as error:
        failure = str(error) if isinstance(error, TamperingError) else "the log or its key cannot be read"
        is_contained = isinstance(error, CorruptEventsError)
        result = LogVerification(finished_at=site.clock.now(), failure=failure, is_contained=is_contained)
        _store_verification(site, result, result_at_start)
        raise
    event_count = head.seq - head.base_seq
    result = LogVerification(finished_at=site.clock.now(), event_count=event_count, last_seq=head.seq)
    _store_verification(site, result, result_at_start)
    return head


def _store_verification(site: Site, result: LogVerification, result_at_start: LogVerification | None) -> None:
    """Store `result`, unless it passed and another verification has failed since `result_at_start` was read.

    The passing verification may have read the damaged event before it was damaged.
    """
    with suppress(OSError):  # The caller may have read-only access to the site.
        files.ensure_file(site.paths.verification_lock, files.PRIVATE_MODE)
        with site.paths.verification_lock.open("rb") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            stored = read_result(site.paths.verification, LogVerification)
            if result.failure or not (stored and stored.failure and stored != result_at_start):
                write_result(site.paths.verification, result)


def read_verification(site: Site) -> LogVerification | None:
    """Return the latest verification, or None. A pass becomes a failure once the door has logged damage."""
    result = read_result(site.paths.verification, LogVerification)
    if result and not result.failure:
        with suppress(SiteDataError):  # The daemon reports an unreadable log as a fault.
            if event := next(
                site.audit.iter_events(EventFilter([LOG_BROKEN, EVENT_CORRUPT]), result.last_seq), None
            ):
                return LogVerification(
                    finished_at=event.instant, failure=f"the door recorded damage in event {event.seq}"
                )
    return result


def read_doctor_run(site: Site) -> DoctorRun | None:
    return read_result(site.paths.doctor_results, DoctorRun)


def read_result(path: Path, model: type[_Model]) -> _Model | None:
    """Return the `model` stored at `path`, or None if the file is missing or corrupt."""
    with suppress(OSError, ValidationError):
        return model.model_validate_json(path.read_bytes())
    return None


def write_result(path: Path, result: BaseModel) -> None:
    """Store `result` at `path`. If that fails, as on a full disk, delete the outdated result instead."""
    try:
        files.write(path, result.model_dump_json().encode())
    except OSError:
        with suppress(OSError):
            path.unlink()
