"""The `[osdp]`, `[mqtt]` and `[console]` tables. The OSDP key and MQTT password are in the key directory."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Literal, Self

from pydantic import Field, HttpUrl, field_validator, model_validator

from edge.domain.settings.section import Section

_TOPIC_PATTERN = r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$"


class OsdpSettings(Section):
    port: str | None = Field(
        default=None,
        min_length=1,
        description='The RS-485 port of an access panel, such as "/dev/ttyUSB0". With one, a grant sends '
        "the person's card number to the panel and no longer moves the relay.",
    )
    baud: Literal[9600, 19200, 38400, 57600, 115200, 230400] = Field(
        default=9600, description="The speed of the panel's bus."
    )
    address: int = Field(default=0, ge=0, le=126, description="This reader's address on the bus.")


class MqttSettings(Section):
    host: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9._:-]+$",
        description="The broker's name or address, as its certificate gives it. Without one, MQTT is off.",
    )
    port: int = Field(default=8883, ge=1, le=65535, description="The broker's TLS port.")
    ca_file: str | None = Field(
        default=None,
        min_length=1,
        description="The certificate to trust the broker by, relative to this file or absolute. Without "
        "one, the system's authorities are trusted.",
    )
    username: str | None = Field(
        default=None,
        min_length=1,
        description="This door's account on the broker. `handgate mqtt password` stores its password.",
    )
    prefix: str = Field(
        default="handgate",
        pattern=_TOPIC_PATTERN,
        max_length=100,
        description="What every topic starts with.",
    )
    home_assistant: bool = Field(default=True, description="Whether to announce the door to Home Assistant.")


class ConsoleSettings(Section):
    public_url: str | None = Field(
        default=None,
        description="Only behind a reverse proxy: the address that browsers open, such as "
        '"https://door.example.org".',
    )
    proxy_address: str | None = Field(
        default=None,
        description='The IP address from which that proxy connects, such as "127.0.0.1". The header '
        "X-Forwarded-For is trusted from this address alone.",
    )

    @field_validator("public_url")
    @classmethod
    def _normalise_origin(cls, text: str | None) -> str | None:
        """Return `text` as a browser writes it in an Origin header: lower case, and without port 443."""
        if text is None:
            return None
        with suppress(ValueError):
            url = HttpUrl(text)
            origin = f"https://{url.host}" + ("" if url.port == 443 else f":{url.port}")
            if str(url) == f"{origin}/":
                return origin
        raise ValueError('must be https://HOST or https://HOST:PORT, such as "https://door.example.org"')

    @field_validator("proxy_address")
    @classmethod
    def _normalise_address(cls, text: str | None) -> str | None:
        return None if text is None else str(ip_address(text))

    @model_validator(mode="after")
    def _require_both(self) -> Self:
        if (self.public_url is None) != (self.proxy_address is None):
            raise ValueError("public_url and proxy_address must be set together")
        return self
