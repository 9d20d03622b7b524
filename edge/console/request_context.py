"""The context of a browser request, and the origin, size and CSRF checks on forms."""

import hashlib
import hmac
import secrets
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.exceptions import HTTPException

from edge.console.proxy import get_client_address, require_same_origin
from edge.console.renderer import render_template
from edge.transport.console.client import BackendClient
from edge.transport.console.protocol import MAX_UPLOAD_BYTES, Submission

SESSION_COOKIE = "__Host-handgate"
UPLOAD_PATH = "/import/upload"
_MAX_FORM_BYTES = 64_000
_LIST_FIELDS = ("groups", "ids", "doors", "hours", "fields", "answers")
_SUBMISSION_FIELDS = ("submission", "version", "loaded", "confirmation")
_OUTDATED_MESSAGE = "this page is out of date: load it again"


def is_script_request(request: Request) -> bool:
    """Return whether the console's JavaScript sent `request`, rather than a navigation or a plain form."""
    return "hx-request" in request.headers


class WebRequestContext:
    """A browser request's session token, and the `fields` and `upload` to forward to the back end."""

    def __init__(self, request: Request) -> None:
        self.request, self.token = request, request.cookies.get(SESSION_COOKIE, "")
        self.backend: BackendClient = request.app.state.backend
        self.fields: dict[str, Any] = dict(request.path_params)
        self.upload: bytes | None = None
        self.submission: Submission | None = None

    @property
    def client_address(self) -> str:
        return get_client_address(self.request)

    @property
    def csrf_token(self) -> str:
        """The CSRF token: an HMAC keyed with the session token, so that another origin cannot compute it."""
        return hmac.new(self.token.encode(errors="replace"), b"csrf", hashlib.sha256).hexdigest()

    def call_backend(self, route: str, /, **extra_fields: object) -> dict[str, Any]:
        """Forward the request to `route`. `extra_fields` override the browser's fields."""
        return self.backend.send_request(
            self.token, route, self.fields | extra_fields, upload=self.upload, submission=self.submission
        )

    def render_page(self, template_name: str, route: str) -> Response:
        """Call the back-end `route`, and render the response with `template_name`.

        A background refresh does not consume the session's notice, so the next page load displays the notice.
        """
        is_background = "x-background" in self.request.headers
        page_data = self.backend.send_request(
            self.token, route, self.fields, include="layout" if is_background else "layout, notice"
        )
        return self.render_response(template_name, page_data)

    def render_response(
        self, template_name: str, page_data: dict[str, Any], status: int = HTTPStatus.OK
    ) -> Response:
        """Render `page_data`, together with the values that the macros put in every form."""
        form_values = {"csrf": self.csrf_token, "submission_id": secrets.token_hex(16)}
        return render_template(
            template_name, {"query": self.request.query_params, **form_values, **page_data}, status
        )

    def redirect_to(self, path: str, stays_on_page: bool = False) -> Response:
        """Return the response to a successful form, which leads to `path`.

        The console's JavaScript refreshes the page in place instead, which keeps the input of other forms, if
        the page is at `path` already or if `stays_on_page` is true.
        """
        if not is_script_request(self.request):
            return RedirectResponse(path, HTTPStatus.SEE_OTHER)
        current_path = urlsplit(self.request.headers.get("hx-current-url", "")).path
        should_refresh = stays_on_page or current_path == urlsplit(path).path
        headers = {"HX-Trigger": "saved"} if should_refresh else {"HX-Redirect": path}
        return Response(status_code=HTTPStatus.NO_CONTENT, headers=headers)

    def load_form(self, form: ImmutableMultiDict[str, Any]) -> None:
        """Add the fields of `form` to `self.fields`.

        `starts_time` is appended to the date in `starts`, and `expires_time` to the date in `expires`.
        """
        fields = {
            key: form.getlist(key) if key in _LIST_FIELDS else form[key] for key in form if key != "csrf"
        }
        submission_fields = {key: fields.pop(key, None) for key in _SUBMISSION_FIELDS}
        try:
            self.submission = Submission.model_validate(
                {key: value for key, value in submission_fields.items() if value}
            )
        except ValidationError:
            raise HTTPException(HTTPStatus.BAD_REQUEST, _OUTDATED_MESSAGE) from None
        self.request.state.form_items = form.multi_items()  # A confirmation page submits them again.
        for key in ("starts", "expires"):
            if time_text := fields.pop(f"{key}_time", None):
                if not fields.get(key):
                    raise HTTPException(
                        HTTPStatus.BAD_REQUEST, "a time needs its day: fill in the day, or clear the time"
                    )
                fields[key] = f"{fields[key]} {time_text}"
        self.fields = fields | self.fields


async def _create_sign_in_context(request: Request) -> WebRequestContext:
    await require_same_origin(request)
    _limit_body_size(request, _MAX_FORM_BYTES)
    (context := WebRequestContext(request)).load_form(await request.form(max_files=0))
    return context


async def _create_form_context(request: Request) -> WebRequestContext:
    """Check the origin, size and CSRF token of `request`, and load its form or uploaded file."""
    context, is_upload = WebRequestContext(request), request.url.path == UPLOAD_PATH
    if not context.token:
        raise HTTPException(HTTPStatus.UNAUTHORIZED, "you have been signed out")
    await require_same_origin(request)
    if is_upload:  # Check the session and the role before reading a large body.
        await run_in_threadpool(context.call_backend, "GET /import")
    _limit_body_size(request, MAX_UPLOAD_BYTES if is_upload else _MAX_FORM_BYTES)
    async with request.form(max_files=is_upload) as form:
        if not hmac.compare_digest(
            str(form.get("csrf")).encode(errors="replace"), context.csrf_token.encode()
        ):
            raise HTTPException(HTTPStatus.FORBIDDEN, _OUTDATED_MESSAGE)
        if not is_upload:
            context.load_form(form)
        elif isinstance(file := form.get("file"), UploadFile):
            context.upload, context.fields["source"] = await file.read(), file.filename or "the list"
    return context


def _limit_body_size(request: Request, max_bytes: int) -> None:
    if "transfer-encoding" in request.headers:
        raise HTTPException(HTTPStatus.LENGTH_REQUIRED, "a form must say how long it is")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        limit_text = f"{max_bytes // 10**6} MB" if max_bytes > 10**6 else f"{max_bytes // 1000} kB"
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"that is larger than {limit_text}")


FormContext = Annotated[WebRequestContext, Depends(_create_form_context)]
SignInContext = Annotated[WebRequestContext, Depends(_create_sign_in_context)]
