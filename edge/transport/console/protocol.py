"""The limits, headers, error format and socket that the console and its back end share."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from edge.errors import ConflictError
from edge.store import files
from edge.store.site_paths import SitePaths
from edge.transport.control.protocol import resolve_socket_address

MAX_UPLOAD_BYTES = 20 * 10**6
MAX_REQUEST_BYTES = 1 << 20  # Applies to the request head, and to any body but an upload.
KEEP_ALIVE_SECONDS = 120
# A comma-separated list. "layout" adds the page layout to the response, so that a page costs one request.
# "notice" also moves the session's pending notice into that layout.
INCLUDE_HEADER = "X-Include"
SUBMISSION_HEADER = "X-Submission"  # A `Submission`, as JSON.
UNAVAILABLE_MESSAGE = "the door's program is not answering"


class ErrorCode(StrEnum):
    """The cause of a failed request. Several causes can share an HTTP status."""

    INVALID_REQUEST = "invalid_request"
    UNAUTHENTICATED = "unauthenticated"
    WRONG_ROLE = "wrong_role"
    NOT_PERMITTED = "not_permitted"
    NOT_FOUND = "not_found"
    PERSON_NOT_FOUND = "person_not_found"
    CONFLICT = "conflict"
    STALE = "stale"
    UNCONFIRMED = "unconfirmed"
    THROTTLED = "throttled"
    OPERATION_FAILED = "operation_failed"
    UNAVAILABLE = "unavailable"
    INTERNAL_ERROR = "internal_error"


class Submission(BaseModel):
    """The hidden fields that every form has, and the operator's confirmation. Names are the form's."""

    submission_id: str = Field(default="", alias="submission", max_length=64)  # Random for each rendering.
    version: str = Field(default="", max_length=64)  # Of the resource that the page showed.
    loaded_at: AwareDatetime | None = Field(default=None, alias="loaded")  # When that version was read.
    confirmation: str = Field(default="", max_length=64)  # From `ErrorResponse.confirmation`.


class Consequence(BaseModel):
    """One sentence on what a change would do. `severity` is a CSS class."""

    text: str
    severity: Literal["plain", "good", "warn", "bad"] = "plain"


class ErrorResponse(BaseModel):
    """The body of a 4xx or 5xx response. `message` is written for the operator."""

    code: ErrorCode
    message: str
    # With `STALE`: the current version, and the events since the form was loaded.
    version: str = ""
    changes: list[dict[str, Any]] = []
    changed_ids: list[str] = []  # The ticked people who made a bulk change stale.
    # With `UNCONFIRMED`: what the change would do, and the token that confirms it.
    consequences: list[Consequence] = []
    confirmation: str = ""


def require_console_certificate(data_directory: Path) -> Path:
    """Return the path of the console's certificate for the site in `data_directory`.

    Raise `ConflictError` if the certificate does not exist. Adding the first operator creates the
    certificate.
    """
    paths = SitePaths(data_directory)
    paths.require_site()
    if not paths.console_certificate.exists():
        raise ConflictError(
            "the console is off until there is an operator: run `handgate operator add NAME --role manager`"
        )
    return paths.console_certificate


@contextmanager
def open_backend_listener(data_directory: Path) -> Iterator[socket.socket]:
    """Yield the back end's listening socket under `data_directory`, and remove the socket file on exit.

    The socket file has mode 0666, so only the parent directories restrict access. The site's owner can
    connect, as can the console's systemd service, which has a bind mount of the socket's directory.
    """
    path = SitePaths(data_directory).console_socket
    files.ensure_directory(path.parent, 0o755)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with resolve_socket_address(path) as socket_address:
            listener.bind(socket_address)
        try:
            listener.listen()
            path.chmod(0o666)
            yield listener
        finally:
            path.unlink(missing_ok=True)
