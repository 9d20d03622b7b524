"""The daemon's background services. To add a service, write its loop and list it in `build_services`."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

from edge.daemon import checks
from edge.daemon.components import DaemonComponents
from edge.daemon.runtime.backend import run_backend
from edge.daemon.runtime.event_queue import LOCK_TIMEOUT_SECONDS
from edge.daemon.runtime.health import FaultSeverity
from edge.daemon.runtime.kernel_cache import load_kernels
from edge.daemon.runtime.worker import Service, Worker
from edge.daemon.silence_monitor import watch_followers
from edge.domain.alarms import AlarmKind
from edge.domain.events import HOLD, HOLD_ENDED, NewEvent
from edge.operations.alarms import find_last_run_id
from edge.operations.backup_status import find_missing_file, get_backup_status
from edge.operations.site_events import prune_forwarded_events
from edge.operations.site_faults import exclude_follower_faults
from edge.site import Site
from edge.site.clone_detection import get_clone_fault, refresh_host_record
from edge.store.log.reader import EventFilter

_POLL_INTERVAL_SECONDS = 0.25
_METRICS_INTERVAL_SECONDS = 2.0
_CLONE_POLL_INTERVAL_SECONDS = 2.0
_REPORT_INTERVAL_SECONDS = 60.0
_MAINTENANCE_INTERVAL_SECONDS = 6 * 3600.0
_EXIT_STUCK_MESSAGE = "the exit signal is stuck on: check the button, handle or sensor and its wire"


def build_services(components: DaemonComponents) -> list[Service]:
    return [
        Service("log", partial(_run_log_writer, components), is_critical=True),
        Service("recognition", partial(_run_recognition, components), is_critical=True),
        Service("codes", components.code_authenticator.run, is_critical=True),
        Service("modes", partial(_poll_modes, components)),
        Service("monitor", partial(_run_monitor, components)),
        Service(
            "database", checks.check_databases, start_after_ready=True, severity=FaultSeverity.BLOCKS_ENTRY
        ),
        Service("pending", _flush_pending_changes, start_after_ready=True),
        Service(
            "site_check",
            partial(checks.check_site, components.health),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        ),
        Service("roster_check", partial(checks.check_roster, components.health), start_after_ready=True),
        Service(
            "log_check",
            partial(checks.check_log, components.health),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        ),
        Service(
            "backup_check",
            partial(_check_backup_file, components),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        ),
        Service("upkeep", _wrap_with_probation_wait(_run_maintenance), start_after_ready=True),
        Service(
            "console",
            _wrap_with_probation_wait(run_backend),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        ),
        *_build_integration_services(components),
    ]


def _build_integration_services(components: DaemonComponents) -> Iterator[Service]:
    if components.panel:
        yield Service("osdp", components.panel.run, is_critical=True)
    if components.config.mqtt.host:
        yield Service(
            "mqtt",
            _wrap_with_probation_wait(partial(_run_unless_cloned, _publish_telemetry, components)),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        )
        yield Service(
            "roster_link",
            _wrap_with_probation_wait(partial(_run_unless_cloned, _run_replication, components)),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        )
        yield Service(
            "silence_monitor",
            _wrap_with_probation_wait(watch_followers),
            start_after_ready=True,
            severity=FaultSeverity.NONE,
        )


def _wrap_with_probation_wait(run_service: Callable[[Site, Worker], None]) -> Callable[[Site, Worker], None]:
    """Return a wrapper that delays `run_service` until an upgrade's probation period has ended.

    During probation the upgrade can be rolled back, which would undo the service's work.
    """

    def wait_and_run(site: Site, worker: Worker) -> None:
        while site.paths.upgrade_snapshot.exists():
            if not worker.should_continue(_POLL_INTERVAL_SECONDS):
                return
        run_service(site, worker)

    return wait_and_run


def _run_unless_cloned(
    run_service: Callable[[DaemonComponents, Site, Worker], None],
    components: DaemonComponents,
    site: Site,
    worker: Worker,
) -> None:
    """Call `run_service`, which connects to the broker, as soon as the site is not a clone."""
    while cause := get_clone_fault(site.paths):
        components.health.set_fault("clone", cause)
        if not worker.should_continue(_CLONE_POLL_INTERVAL_SECONDS):
            return
    components.health.set_fault("clone", None)
    run_service(components, site, worker)


def _publish_telemetry(components: DaemonComponents, site: Site, worker: Worker) -> None:
    from edge.transport.mqtt.telemetry import publish_telemetry

    publish_telemetry(
        components.get_door_state,
        components.get_status,
        components.access_controller.get_voided_grants,
        site,
        worker.should_continue,
    )


def _run_replication(components: DaemonComponents, site: Site, worker: Worker) -> None:
    from edge.transport.replication.service import run_replication

    site.roster.defers_secure_erase = True  # `_flush_pending_changes` runs it, so no revocation waits.
    run_replication(
        partial(components.health.set_fault, "doors", severity=FaultSeverity.NONE),
        lambda: components.get_door_state() | {"access": asdict(components.get_conditions(site))},
        site,
        worker.should_continue,
    )


def log_start(components: DaemonComponents, site: Site) -> None:
    """Log the `started` event, unless `components.is_start_logged` is already set.

    If the previous run logged no `stopped` event, the reason is "after_crash", and an alarm is raised. If
    the log shows an unfinished hold, also log the end of that hold.
    """
    if components.is_start_logged:
        return
    startup_events = [NewEvent("started")]
    if _has_unmatched_event(site, "started", "stopped"):
        startup_events = [build_crash_event(site), NewEvent("started", reason="after_crash")]
    if _has_unmatched_event(site, HOLD, HOLD_ENDED):
        startup_events.append(NewEvent(HOLD_ENDED, reason="restart"))
    site.audit.append_all(startup_events)
    components.is_start_logged = True


def build_crash_event(site: Site) -> NewEvent:
    return NewEvent(AlarmKind.DAEMON_DIED, detail={"outage": find_last_run_id(site)})


def _has_unmatched_event(site: Site, start_type: str, end_type: str) -> bool:
    """Return whether the latest `start_type` event has no `end_type` event after it."""
    start_events, end_events = (
        site.audit.get_latest(1, EventFilter(types=[event_type])) for event_type in (start_type, end_type)
    )
    return bool(start_events) and (not end_events or end_events[0].seq < start_events[0].seq)


def _run_log_writer(components: DaemonComponents, site: Site, worker: Worker) -> None:
    log_start(components, site)
    site.log_settings()
    refresh_host_record(site.paths, site.audit.db, site.config.door.name)
    components.mode_controller.load_last_entry_time(site)
    reported_state, next_report_time = None, 0.0
    while True:
        components.event_queue.flush(site)
        door_state = components.get_door_state()
        # The row lists each faulty follower, so its size grows with the site. A change in that list is
        # stored at once only if it changes `healthy`.
        door_state["faults"] = exclude_follower_faults(door_state["faults"])
        if components.is_ready and (door_state != reported_state or time.monotonic() > next_report_time):
            with site.audit.db.busy_timeout(LOCK_TIMEOUT_SECONDS):
                site.audit.report_health(components.get_status())
            reported_state, next_report_time = door_state, time.monotonic() + _REPORT_INTERVAL_SECONDS
        if not worker.should_continue():
            return
        components.event_queue.wait(_POLL_INTERVAL_SECONDS)


def _run_recognition(components: DaemonComponents, site: Site, worker: Worker) -> None:
    import cv2

    from edge.site.recogniser import Recogniser
    from models.recognition import warm_up_kernels

    def report_cache_rebuild(cause: str) -> None:
        components.event_queue.record_event(
            "fault", reason="kernel_cache", detail={"cause": f"rebuilt: {cause}"}
        )

    # OpenCV's workers busy-wait after each frame, which uses more CPU time than the parallelism saves.
    cv2.setNumThreads(0)
    load_kernels(components.paths.root / "daemon.warming", warm_up_kernels, report_cache_rebuild)
    gc.freeze()  # A full collection of numba's objects would hold the GIL long enough to delay the door.
    recogniser = Recogniser(site)
    components.capture_loop.run(site, recogniser, worker)


def _poll_modes(components: DaemonComponents, site: Site, worker: Worker) -> None:
    while True:
        components.mode_controller.refresh_mode(site)
        components.time_zone = site.zone.key
        if not worker.should_continue(_POLL_INTERVAL_SECONDS):
            return


def _run_monitor(components: DaemonComponents, site: Site, worker: Worker) -> None:
    while True:
        _update_metrics(components, site)
        if not worker.should_continue(_METRICS_INTERVAL_SECONDS):
            return


def _update_metrics(components: DaemonComponents, site: Site) -> None:
    free_mb = site.disk.get_free_mb()
    components.metrics = {"clock_trusted": site.clock.is_trusted(), "disk_free_mb": free_mb}
    components.health.set_fault(
        "disk", f"only {free_mb} MB are free: free up disk space" if site.disk.is_low_on_space() else None
    )
    components.health.set_fault("backup", get_backup_status(site, components.missing_backup).fault)
    components.health.set_fault("exit", _EXIT_STUCK_MESSAGE if components.door.is_exit_stuck else None)
    components.health.set_fault("keypad", components.box.reader_fault)


def _check_backup_file(components: DaemonComponents, site: Site, worker: Worker) -> None:
    """Poll `find_missing_file`. This has its own thread, so a drive that hangs blocks nothing else."""
    while True:
        components.missing_backup = find_missing_file(site)
        if not worker.should_continue(_METRICS_INTERVAL_SECONDS):
            return


def _flush_pending_changes(site: Site, worker: Worker) -> None:
    while worker.should_continue(_METRICS_INTERVAL_SECONDS):
        site.roster.try_flush_changes(include_bulk=True)


def _run_maintenance(site: Site, worker: Worker) -> None:
    while True:
        site.run_maintenance()
        prune_forwarded_events(site)
        if not worker.should_continue(_MAINTENANCE_INTERVAL_SECONDS):
            return
