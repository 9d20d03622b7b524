"""Background services that check the stored data for corruption, and the site for faults."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.daemon.runtime.worker import Worker
from edge.errors import SiteDataError
from edge.operations.site_faults import find_site_faults
from edge.site import Site, integrity_checks
from edge.site.check_results import read_verification

_T = TypeVar("_T")
_DAY_SECONDS = 24 * 3600.0
_ROW_CHECK_INTERVAL_SECONDS = 300.0
_REPORT_INTERVAL_SECONDS = 2.0
_PAGE_PAUSE_SECONDS = 0.25  # Hashing events holds the GIL, which delays the door's threads.


def check_databases(site: Site, worker: Worker) -> None:
    """Check the site's integrity daily until `worker` stops.

    An exception becomes a fault that denies all entry.
    """
    while True:
        site.check_integrity()
        if not worker.should_continue(_DAY_SECONDS):
            return


def check_roster(health: HealthMonitor, site: Site, worker: Worker) -> None:
    """Periodically repair corrupt roster rows, until `worker` stops.

    Corrupt rows, templates and files are reported to `health` as faults.
    """
    corrupt_hand_ids: list[str] = []
    next_row_check = next_template_check = 0.0
    while True:
        site.roster.repair_rows([])  # On every iteration, because a corrupt rule denies everyone.
        if time.monotonic() >= next_row_check:
            site.roster.repair_rows(check_indexes=True)
            _report_corruption(health, integrity_checks.FILES, integrity_checks.check_files(site))
            next_row_check = time.monotonic() + _ROW_CHECK_INTERVAL_SECONDS
        if time.monotonic() >= next_template_check:
            if corrupt_hand_ids := site.roster.find_corrupt_hands():
                site.roster.record_corrupt_hands(corrupt_hand_ids)
            next_template_check = time.monotonic() + _DAY_SECONDS
        corrupt_hand_ids = corrupt_hand_ids and site.roster.find_corrupt_hands(corrupt_hand_ids)
        _report_corruption(
            health, integrity_checks.TEMPLATES, integrity_checks.check_templates(site, corrupt_hand_ids)
        )
        _report_corruption(health, integrity_checks.ROWS, integrity_checks.check_rows(site))
        if integrity_checks.FILES in health.faults:
            _report_corruption(health, integrity_checks.FILES, integrity_checks.check_files(site))
        if not worker.should_continue(_REPORT_INTERVAL_SECONDS):
            return


def check_site(health: HealthMonitor, site: Site, worker: Worker) -> None:
    """Poll `find_site_faults`. While the site's data is unreadable, the last result remains in effect."""
    while True:
        with suppress(SiteDataError, ValueError):  # The other checks report corrupt data.
            health.replace_faults("site_check", find_site_faults(site), FaultSeverity.NONE)
        if not worker.should_continue(_REPORT_INTERVAL_SECONDS):
            return


def check_log(health: HealthMonitor, site: Site, worker: Worker) -> None:
    """Check the audit log daily until `worker` stops, pausing after each page of events.

    The stored result, which a command or the console may have replaced, is reported to `health`.
    """
    own_problem = None  # Reported if the result could not be stored.

    def report_and_sleep(seconds: float) -> None:
        verification = read_verification(site)
        problem = integrity_checks.describe_log_problem(verification) if verification else own_problem
        _report_corruption(health, integrity_checks.EVENTS, problem)
        if not worker.should_continue(seconds):
            raise _StoppingError

    def throttle_pages(pages: Iterable[_T], *_: object) -> Iterator[_T]:
        for page in pages:
            yield page
            report_and_sleep(_PAGE_PAUSE_SECONDS)

    with suppress(_StoppingError):
        while True:
            own_problem = integrity_checks.check_log(site, throttle_pages)
            next_check_time = time.monotonic() + _DAY_SECONDS
            while time.monotonic() < next_check_time:
                report_and_sleep(_REPORT_INTERVAL_SECONDS)


class _StoppingError(Exception):
    """Aborts a long check when the daemon is stopping."""


def _report_corruption(
    health: HealthMonitor, component: str, corruption: integrity_checks.IntegrityProblem | None
) -> None:
    health.fault_person_ids[component] = corruption.person_ids if corruption else ()
    health.set_fault(component, str(corruption) if corruption else None, FaultSeverity.NONE)
