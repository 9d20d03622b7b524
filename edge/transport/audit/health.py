"""The health report and Prometheus metrics, from the status that the daemon stores in audit.db."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from edge.store.disk import Disk
from edge.store.log.reader import AuditReader
from edge.transport.audit.protocol import HealthReport

REPORT_TIMEOUT_SECONDS = 180  # The daemon reports every minute.


def build_health_report(log: AuditReader) -> HealthReport:
    report = log.db.get_meta("health") or {}
    disk = Disk(log.db.path.parent)
    is_running = bool(report) and abs(_compute_age_seconds(report["time"])) < REPORT_TIMEOUT_SECONDS
    status = report["status"] if is_running else {}
    return HealthReport(
        healthy=is_running and bool(status.get("healthy")) and not disk.is_low_on_space(),
        daemon_running=is_running,
        reported=report.get("time"),
        status=status,
        disk_free_mb=disk.get_free_mb(),
        last_seq=log.get_last_seq(),
    )


def _compute_age_seconds(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def render_metrics(log: AuditReader, failed_attempts: int) -> bytes:
    """Return the metrics of `log` in the Prometheus text format.

    `failed_attempts` is the number of requests without a valid token since the server started.
    """
    registry, report = CollectorRegistry(), build_health_report(log)
    for name, help_text, value in (
        ("healthy", "1 if the daemon is running with no fault, and disk space is not low.", report.healthy),
        ("daemon_running", "1 if the daemon has reported in the last three minutes.", report.daemon_running),
        ("disk_free_bytes", "Free space where the log is kept.", report.disk_free_mb * 1e6),
        ("log_last_seq", "The number of the newest event.", report.last_seq),
        ("people", "People enrolled.", log.count_names()),
        ("failed_attempts", "Requests without a valid token since the server started.", failed_attempts),
    ):
        Gauge(f"handgate_{name}", help_text, registry=registry).set(value)
    event_gauge = Gauge("handgate_events", "Events that the log now holds.", ["type"], registry=registry)
    for event_type, count in log.count_by_type().items():
        event_gauge.labels(event_type).set(count)
    status_gauge = Gauge(
        "handgate_status", "What the daemon last reported.", ["field", "value"], registry=registry
    )
    for field, label, sample_value in _iter_samples(report.status):
        status_gauge.labels(field, label).set(sample_value)
    return generate_latest(registry)


def _iter_samples(status: Mapping[str, Any]) -> Iterator[tuple[str, str, float]]:
    """Yield (field, label, value) samples of `status`. A string becomes a label with the value 1."""
    for field, value in status.items():
        if isinstance(value, int | float):
            yield field, "", value
        elif isinstance(value, dict):
            yield from (
                (field, key, item if isinstance(item, int | float) else 1) for key, item in value.items()
            )
        elif value is not None:
            yield from ((field, str(item), 1) for item in (value if isinstance(value, list) else [value]))
