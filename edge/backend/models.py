"""The request and response models that several route modules share.

A request model's JSON names match the console's HTML form fields, because validation errors quote the JSON
names. Every time value is ISO 8601 text in the site's time zone.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

from edge.domain.operators import Role
from edge.operations.health import HealthLevel


class RequestModel(BaseModel):
    """A JSON body or a query string, in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


class Notice(BaseModel):
    """The outcome of a change, in words for the operator. `message` may be empty."""

    message: str


class Event(BaseModel):
    """A log event. `person_name` is None if the event has no person, or the person has been erased."""

    hash: str
    time: str
    is_clock_trusted: bool
    door: str
    type: str
    reason: str | None
    person_id: str | None
    person_name: str | None
    member_id: str | None
    actor: str | None
    details: dict[str, Any]  # The stored JSON object, whose keys depend on `type`.


class DoorStatus(BaseModel):
    """A door's mode, state, alarms and faults.

    For a remote door, the values come from the door's latest report. `mode` and `state` are None if the door
    has not reported.
    """

    name: str
    is_local: bool
    is_online: bool
    mode: str | None
    state: str | None
    is_locked_down: bool  # This and the next three are as in `DoorMode`.
    held_until: str | None
    is_ended_early: bool
    is_unlock_due: bool
    alarms: list[str]
    faults: list[str]  # Component names.
    warnings: list[str]
    is_healthy: bool  # Unlike `healthy` in `status`, this is also false during a warning.
    has_unacknowledged_alarm: bool
    has_damaged_log: bool
    is_clock_trusted: bool | None  # None if it is not known.
    reported_at: str | None  # For a remote door, the time of its latest report.
    inputs: dict[str, bool]
    is_simulated: bool  # Whether this console's simulator can drive the door.
    is_box_in_use: bool = False
    is_throttled: bool = False
    replication_state: str | None = None


class AlarmStatus(BaseModel):
    """See `edge.operations.alarms.Alarm`."""

    id: str
    door: str
    kind: str
    count: int
    unacknowledged_count: int
    is_active: bool
    last_time: str
    acknowledged_by: str | None
    person_names: list[str]


class PageLayout(BaseModel):
    """The data that every page displays around its own content."""

    operator_name: str
    role: Role
    allowed_routes: list[str]  # For example, "POST /door/release".
    door_name: str
    doors: list[DoorStatus]  # The local door is first.
    group_names: dict[str, str]  # Each group's current name, by key. Other responses have the keys.
    health_level: HealthLevel
    alarms: list[AlarmStatus] | None  # Most urgent first. None if the log is unreadable.
    unconfirmed_doors: list[str]  # On a station, the doors that lack the session's latest revocation.
    is_station_unconfirmed: bool  # On a follower, whether the station lacks a revocation made here.
    etag: int  # A checksum of the doors' status, the door inputs and the log's end position.
    now: str
    notice: str | None


class PageResponse(BaseModel):
    """A response whose `layout` is set if the request's `INCLUDE_HEADER` contains "layout".

    `version` is that of the route's resource, if it has one. It was read at `loaded_at`, before the content.
    """

    layout: PageLayout | None = None
    version: str = ""
    loaded_at: str = ""


class JobStatus(BaseModel):
    """The progress of a `Job`. Validation drops any job state key that is not a declared field."""

    is_done: bool
    error: str | None = None
    finished_at: str | None = None
