"""The mapping from exception classes to HTTP error responses."""

from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from edge.backend.permissions import WrongRoleError
from edge.backend.request_context import FormConflictError, PersonNotFoundError, UnavailableError
from edge.backend.routing import build_json_response
from edge.backend.sessions import SessionError, ThrottledError
from edge.errors import ConflictError, HandgateError, InputError, NotFoundError, NotPermittedError
from edge.transport.console.protocol import ErrorCode, ErrorResponse

# The entry for an exception's most specific class applies.
_STATUS_AND_CODE: dict[type[Exception], tuple[HTTPStatus, ErrorCode]] = {
    InputError: (HTTPStatus.BAD_REQUEST, ErrorCode.INVALID_REQUEST),
    ClientDisconnect: (HTTPStatus.BAD_REQUEST, ErrorCode.INVALID_REQUEST),  # During an upload.
    SessionError: (HTTPStatus.UNAUTHORIZED, ErrorCode.UNAUTHENTICATED),
    WrongRoleError: (HTTPStatus.FORBIDDEN, ErrorCode.WRONG_ROLE),
    NotPermittedError: (HTTPStatus.FORBIDDEN, ErrorCode.NOT_PERMITTED),
    NotFoundError: (HTTPStatus.NOT_FOUND, ErrorCode.NOT_FOUND),
    PersonNotFoundError: (HTTPStatus.NOT_FOUND, ErrorCode.PERSON_NOT_FOUND),
    ConflictError: (HTTPStatus.CONFLICT, ErrorCode.CONFLICT),
    ThrottledError: (HTTPStatus.TOO_MANY_REQUESTS, ErrorCode.THROTTLED),
    UnavailableError: (HTTPStatus.SERVICE_UNAVAILABLE, ErrorCode.UNAVAILABLE),
    HandgateError: (HTTPStatus.INTERNAL_SERVER_ERROR, ErrorCode.OPERATION_FAILED),
    OSError: (HTTPStatus.INTERNAL_SERVER_ERROR, ErrorCode.OPERATION_FAILED),
}
# Replacements for pydantic's messages, by error type.
_VALIDATION_MESSAGES = {
    "missing": "missing required argument",
    "extra_forbidden": "unexpected keyword argument",
}


def _build_response(
    status: int, code: ErrorCode, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    return build_json_response(ErrorResponse(code=code, message=message), status, headers)


async def _handle_expected_error(status: int, code: ErrorCode, _: Request, error: Exception) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return _build_response(status, code, str(error), headers)


async def _handle_form_conflict(_: Request, error: FormConflictError) -> Response:
    return build_json_response(error.response, HTTPStatus.CONFLICT)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Return a 422 response that names the first invalid field in `error`.

    The field's value is omitted, because the value may be a password.
    """
    first_error = error.errors()[0]
    source, *field_path = first_error["loc"]
    field_name = field_path[0] if field_path and isinstance(field_path[0], str) else source
    message = _VALIDATION_MESSAGES.get(first_error["type"], first_error["msg"].lower())
    return _build_response(
        HTTPStatus.UNPROCESSABLE_ENTITY, ErrorCode.INVALID_REQUEST, f"{field_name}: {message}"
    )


async def _handle_http_error(_: Request, error: HTTPException) -> Response:
    """Convert FastAPI's `error`, such as an unknown path or method, to an `ErrorResponse`."""
    code = ErrorCode.NOT_FOUND if error.status_code == HTTPStatus.NOT_FOUND else ErrorCode.INVALID_REQUEST
    return _build_response(error.status_code, code, error.detail, error.headers)


async def _handle_unexpected_error(_: Request, error: Exception) -> Response:
    """Return a generic 500 response. uvicorn then logs the traceback and closes the connection."""
    return _build_response(
        HTTPStatus.INTERNAL_SERVER_ERROR,
        ErrorCode.INTERNAL_ERROR,
        "something went wrong in the door's program: tell the installer",
        {"Connection": "close"},
    )


EXCEPTION_HANDLERS: dict[int | type[Exception], Any] = {
    **{
        error_class: partial(_handle_expected_error, *status_and_code)
        for error_class, status_and_code in _STATUS_AND_CODE.items()
    },
    FormConflictError: _handle_form_conflict,
    RequestValidationError: _handle_validation_error,
    HTTPException: _handle_http_error,
    Exception: _handle_unexpected_error,
}
