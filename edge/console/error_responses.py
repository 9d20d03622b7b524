"""The response to a failed request: feedback for the form that sent it, or an error page."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from edge.console.request_context import WebRequestContext, is_script_request
from edge.transport.console.client import BackendError
from edge.transport.console.protocol import ErrorCode, ErrorResponse

# The browser gets the back end's status for these errors, and 400 for any other. To the browser, 403 and 404
# describe the page itself, and 503 is a lost connection.
_FORWARDED_ERROR_CODES = {
    ErrorCode.UNAUTHENTICATED,
    ErrorCode.WRONG_ROLE,
    ErrorCode.PERSON_NOT_FOUND,
    ErrorCode.STALE,
    ErrorCode.UNCONFIRMED,
    ErrorCode.THROTTLED,
    ErrorCode.UNAVAILABLE,
    ErrorCode.INTERNAL_ERROR,
}
# Replacements for the bare status phrases that the framework raises.
_STATUS_MESSAGES: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "the address may be mistyped, or out of date",
    HTTPStatus.METHOD_NOT_ALLOWED: "that address cannot be opened this way, so nothing was done",
}
_UNEXPECTED_MESSAGE = "something went wrong in the console: try again, and then tell the installer"


def build_error_response(request: Request, exception: Exception) -> Response:
    """Convert `exception` to a response to `request`.

    A form that the console's JavaScript submitted gets a fragment to display. Any other request gets the
    error page, except that a navigation without a session is redirected to the sign-in form.
    """
    status, error = _describe_exception(exception)
    context, is_script = WebRequestContext(request), is_script_request(request)
    if status == HTTPStatus.UNAUTHORIZED and not is_script:
        return RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
    page_data: dict[str, Any] = {"status": status, "error": error}
    if context.token and status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.SERVICE_UNAVAILABLE):
        with suppress(BackendError):  # The layout lets the error page display alarms.
            page_data |= context.backend.send_request(context.token, "GET /session", include="layout")
    if is_script and request.method == "POST":
        page_data["form_id"] = unquote(request.headers.get("hx-source", "").partition("#")[2])
        return context.render_response("feedback.html", page_data, status)
    page_data |= {
        "is_static": request.method != "GET",  # A refresh cannot request this page again.
        "path": request.url.path,
        "form_items": getattr(request.state, "form_items", ()),
    }
    return context.render_response("error.html", page_data, status)


def _describe_exception(exception: Exception) -> tuple[int, ErrorResponse]:
    if isinstance(exception, BackendError):
        is_forwarded = exception.code in _FORWARDED_ERROR_CODES
        return exception.status if is_forwarded else HTTPStatus.BAD_REQUEST, exception.response
    if isinstance(exception, HTTPException):
        message = _STATUS_MESSAGES.get(exception.status_code, exception.detail)
        return exception.status_code, ErrorResponse(code=ErrorCode.INVALID_REQUEST, message=message)
    error = ErrorResponse(code=ErrorCode.INTERNAL_ERROR, message=_UNEXPECTED_MESSAGE)
    return HTTPStatus.INTERNAL_SERVER_ERROR, error
