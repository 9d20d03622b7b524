"""The console's HTTP client for the back end."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from edge.errors import HandgateError
from edge.store.site_paths import SitePaths
from edge.transport.console.protocol import (
    INCLUDE_HEADER,
    KEEP_ALIVE_SECONDS,
    SUBMISSION_HEADER,
    UNAVAILABLE_MESSAGE,
    ErrorCode,
    ErrorResponse,
    Submission,
)
from edge.transport.control.protocol import resolve_socket_address

_BASE_URL = httpx.URL("http://backend")
_TIMEOUTS = httpx.Timeout(300.0).as_dict()  # Long enough for a large import on a Pi.
# The client expires idle connections first, so the server never closes a connection that is being reused.
# There is no connection limit, because slow downloads would otherwise block page requests.
_POOL_LIMITS = httpx.Limits(max_keepalive_connections=8, keepalive_expiry=KEEP_ALIVE_SECONDS / 2)


class BackendError(HandgateError):
    """The back end returned an error response, or could not be reached."""

    def __init__(self, status: int, response: ErrorResponse) -> None:
        super().__init__(response.message)
        self.status, self.code, self.response = status, response.code, response


class BackendClient:
    """A thread-safe pool of persistent connections to the back end's socket.

    A `route` is an HTTP method and a path template, such as "GET /people/{id}". The entries of `fields` that
    the template names are substituted into the path. The remaining entries go in the query string for GET,
    DELETE and uploads, and otherwise in a JSON body.
    """

    def __init__(self, data_directory: Path) -> None:
        self._socket_path = SitePaths(data_directory).console_socket
        self._exit_stack = ExitStack()

    def close(self) -> None:
        self._exit_stack.close()

    def send_request(
        self,
        token: str,
        route: str,
        fields: Mapping[str, object] | None = None,
        *,
        upload: bytes | None = None,
        include: str = "",
        submission: Submission | None = None,
    ) -> dict[str, Any]:
        """Call `route`, such as "GET /session", and return the decoded JSON body ({} if empty).

        `token` is the session token. `fields` fill the path parameters, and the remainder form the JSON body
        or the query string. `upload` is a raw body, `include` is the value of `INCLUDE_HEADER`, and
        `submission` that of `SUBMISSION_HEADER`. Raise `BackendError` on failure.
        """
        request = _build_request(token, route, fields or {}, upload, include)
        if submission:
            request.headers[SUBMISSION_HEADER] = json.dumps(submission.model_dump(mode="json", by_alias=True))
        response = self._send(request)
        with _translate_errors():
            result: dict[str, Any] = json.loads(response.read() or b"{}")
        return result

    def open_download(self, token: str, route: str, fields: Mapping[str, object]) -> httpx.Response:
        """Return a successful response with its body unread, or raise `BackendError`.

        `token`, `route` and `fields` are as in `send_request`. The caller must close the response. Reading a
        truncated body raises `httpx.TransportError`.
        """
        return self._send(_build_request(token, route, fields))

    def _send(self, request: httpx.Request) -> httpx.Response:
        with _translate_errors():
            response = self._transport.handle_request(request)
            if response.is_success:
                return response
            error = ErrorResponse.model_validate(json.loads(response.read()))
        raise BackendError(response.status_code, error)

    @cached_property
    def _transport(self) -> httpx.HTTPTransport:
        """Create the connection pool on first use, since the socket's directory may not exist at start-up.

        `httpx.Client` is not used, because its cookie jar would be shared by all operators and would slow
        each request.
        """
        socket_address = self._exit_stack.enter_context(resolve_socket_address(self._socket_path))
        # The socket has no TLS. `verify=False` only avoids loading the CA bundle.
        transport = httpx.HTTPTransport(uds=socket_address, limits=_POOL_LIMITS, verify=False)
        return self._exit_stack.enter_context(transport)


def _build_request(
    token: str, route: str, fields: Mapping[str, object], upload: bytes | None = None, include: str = ""
) -> httpx.Request:
    method, path_template = route.split()
    path_fields = {name: value for name, value in fields.items() if f"{{{name}}}" in path_template}
    other_fields = {name: value for name, value in fields.items() if name not in path_fields}
    target = path_template.format_map({name: _quote_value(value) for name, value in path_fields.items()})
    headers = {INCLUDE_HEADER: include} if include else {}
    if token:  # The token comes from a cookie, which may hold characters that are illegal in a header.
        headers["Authorization"] = f"Bearer {_quote_value(token)}"
    content = upload
    if upload is None and method not in ("GET", "DELETE"):
        content, headers["Content-Type"] = json.dumps(other_fields).encode(), "application/json"
    elif other_fields:
        target += f"?{urlencode(other_fields, doseq=True, errors='replace')}"
    # The "target" extension is sent verbatim. A URL would be normalised, so an id of ".." would select
    # another route.
    extensions = {"target": target.encode(), "timeout": _TIMEOUTS}
    return httpx.Request(method, _BASE_URL, headers=headers, content=content, extensions=extensions)


def _quote_value(value: object) -> str:
    return quote(str(value), safe="", errors="replace")


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise `BackendError` with status 503 for a failed connection or an undecodable response."""
    try:
        yield
    except (httpx.TransportError, OSError, ValueError):
        response = ErrorResponse(code=ErrorCode.UNAVAILABLE, message=UNAVAILABLE_MESSAGE)
        raise BackendError(HTTPStatus.SERVICE_UNAVAILABLE, response) from None
