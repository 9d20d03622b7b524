"""The `[door]` settings table: name, time zone, authentication method and timeouts."""

from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, field_validator

from edge.domain.settings.section import Section

Method = Literal["hand", "code+hand", "code", "any"]
DOOR_NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,31}$"


def _get_system_time_zone() -> str:
    _, separator, name = str(Path("/etc/localtime").resolve()).partition("/zoneinfo/")
    return name if separator else "UTC"


class DoorSettings(Section):
    name: str = Field(
        default="front",
        pattern=DOOR_NAME_PATTERN,
        description="This door's name in the log and in groups: lower-case letters, digits, - and _.",
    )
    time_zone: str = Field(
        default_factory=_get_system_time_zone,
        validate_default=True,
        description="The time zone of schedules, holidays and dates, such as Europe/London.",
    )
    method: Method = Field(
        default="hand",
        description='What opens the door: "hand"; "code" (a PIN or a card); "any" of the three; or '
        '"code+hand" (two of the three).',
    )
    unlock_seconds: float = Field(
        default=5.0, ge=0.05, le=60, description="How long a grant or the exit button releases the lock."
    )
    held_open_seconds: float = Field(
        default=30.0, ge=0.1, le=3600, description="How long the door may stand open before the alarm."
    )
    retry_seconds: float = Field(
        default=3.0,
        ge=0,
        le=10,
        description="How long a hand that was not recognised may stay in and be tried again.",
    )
    code_seconds: float = Field(
        default=10.0, ge=1, le=60, description="How long after a code its owner's hand may follow."
    )
    failures_before_wait: int = Field(
        default=5, ge=1, le=100, description="How many unknown hands, cards or PINs start a wait."
    )
    wait_seconds: float = Field(
        default=30.0,
        ge=0,
        le=300,
        description="The first wait for PINs, and the longest for hands and cards. The daily limit on "
        "wrong PINs applies as well.",
    )

    @field_validator("time_zone")
    @classmethod
    def _validate_time_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone: use a name such as Europe/London") from None
        return name

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)
