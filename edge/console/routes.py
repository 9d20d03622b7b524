"""The console's URLs, each with the back-end route that serves it."""

import mimetypes
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote

import httpx
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from edge.console import log_export, people_export
from edge.console.renderer import render_template
from edge.console.request_context import (
    SESSION_COOKIE,
    UPLOAD_PATH,
    FormContext,
    SignInContext,
    WebRequestContext,
)


class PageRoute(NamedTuple):
    template_name: str
    backend_route: str
    query_keys: tuple[str, ...] = ()  # The query parameters that are forwarded. Others are ignored.


class ActionRoute(NamedTuple):
    backend_route: str
    redirect_path: str
    stays_on_page: bool = False  # For a form that several pages have.


router = APIRouter()
_PEOPLE_QUERY_KEYS = ("q", "group", "show")
_LOG_QUERY_KEYS = ("types", "person", "since", "until", "door")

PAGE_ROUTES = {
    "/": PageRoute("dashboard.html", "GET /dashboard"),
    "/pulse": PageRoute("alerts.html", "GET /session"),
    "/people": PageRoute("people.html", "GET /people", (*_PEOPLE_QUERY_KEYS, "page")),
    "/people/new": PageRoute("new_person.html", "GET /access-options"),
    "/people/visitor": PageRoute("visitor.html", "GET /access-options"),
    "/people/{id}": PageRoute("person.html", "GET /people/{id}", ("at", "door")),
    "/people/{id}/hand": PageRoute("enrol.html", "GET /people/{id}/enrolment"),
    "/people/{id}/card": PageRoute("card.html", "GET /people/{id}/card-read"),
    "/import": PageRoute("import.html", "GET /import", ("page",)),
    "/rules": PageRoute("rules.html", "GET /rules"),
    "/log": PageRoute("log.html", "GET /log", (*_LOG_QUERY_KEYS, "before")),
    "/health": PageRoute("health.html", "GET /health"),
    "/account": PageRoute("account.html", "GET /session"),
}

ACTION_ROUTES = {
    "/door/release": ActionRoute("POST /door/release", "/"),
    "/door/hold": ActionRoute("PUT /door/hold", "/"),
    "/door/end-hold": ActionRoute("DELETE /door/hold", "/"),
    "/door/resume-hours": ActionRoute("DELETE /door/early-end", "/"),
    "/door/lockdown": ActionRoute("PUT /door/lockdown", "/"),
    "/door/end-lockdown": ActionRoute("DELETE /door/lockdown", "/"),
    "/alarms/acknowledge": ActionRoute("POST /alarm-acknowledgements", "/", stays_on_page=True),
    "/people/renew": ActionRoute("POST /renewals", "/people"),
    "/people/move": ActionRoute("POST /group-moves", "/people"),
    "/people/{id}/access": ActionRoute("PUT /people/{id}/access", "/people/{id}"),
    "/people/{id}/renew": ActionRoute("POST /people/{id}/renewal", "/people/{id}"),
    "/people/{id}/allow-code": ActionRoute("PUT /people/{id}/access/hand-exemption", "/people/{id}"),
    "/people/{id}/name": ActionRoute("PATCH /people/{id}", "/people/{id}"),
    "/people/{id}/suspend": ActionRoute("PUT /people/{id}/suspension", "/people/{id}"),
    "/people/{id}/resume": ActionRoute("DELETE /people/{id}/suspension", "/people/{id}"),
    "/people/{id}/erase": ActionRoute("DELETE /people/{id}", "/people"),
    "/people/{id}/hand": ActionRoute("POST /people/{id}/enrolment", "/people/{id}/hand"),
    "/people/{id}/card": ActionRoute("POST /people/{id}/card-read", "/people/{id}/card"),
    "/people/{id}/card/keep": ActionRoute("POST /people/{id}/card-read/confirmation", "/people/{id}"),
    "/people/{id}/card/typed": ActionRoute("POST /people/{id}/cards", "/people/{id}"),
    "/people/{id}/pin": ActionRoute("POST /people/{id}/pin", "/people/{id}"),
    "/people/{id}/remove": ActionRoute("DELETE /people/{id}/credentials", "/people/{id}"),
    "/people/{id}/stop": ActionRoute("DELETE /people/{id}/job", "/people/{id}"),
    UPLOAD_PATH: ActionRoute("PUT /import", "/import"),
    "/import/plan": ActionRoute("PUT /import/options", "/import"),
    "/import/apply": ActionRoute("POST /import/confirmation", "/people"),
    "/import/cancel": ActionRoute("DELETE /import", "/import"),
    "/import/forget": ActionRoute("DELETE /import/profile", "/import"),
    "/rules/group": ActionRoute("POST /rules/groups", "/rules"),
    "/rules/schedule": ActionRoute("POST /rules/schedules", "/rules"),
    "/rules/holiday": ActionRoute("POST /rules/holidays", "/rules"),
    "/rules/rename": ActionRoute("POST /rules/names", "/rules"),
    "/rules/remove": ActionRoute("DELETE /rules", "/rules"),
    "/rules/open-hours": ActionRoute("PUT /rules/open-hours", "/rules"),
    "/log/verify": ActionRoute("POST /log/verification", "/log"),
    "/health/check": ActionRoute("POST /health/checks", "/health"),
    "/simulator": ActionRoute("POST /simulator/actions", "/", stays_on_page=True),
    "/sign-out": ActionRoute("DELETE /session", "/sign-in"),
}


def _make_page_handler(route: PageRoute) -> Callable[..., Response]:
    def handle_page(request: Request) -> Response:
        context, query = WebRequestContext(request), request.query_params
        context.fields |= {key: value for key in route.query_keys if (value := query.get(key))}
        return context.render_page(route.template_name, route.backend_route)

    return handle_page


def _make_action_handler(route: ActionRoute) -> Callable[..., Response]:
    def handle_action(context: FormContext) -> Response:
        context.call_backend(route.backend_route)
        person_id = quote(context.request.path_params.get("id", ""), safe="")
        return context.redirect_to(route.redirect_path.format(id=person_id), route.stays_on_page)

    return handle_action


@router.get("/sign-in")
def show_sign_in_form(after: str = "") -> Response:
    return render_template("sign_in.html", {"after": after})


@router.post("/sign-in")
def sign_in(context: SignInContext) -> Response:
    """Start a session. The field `stay` is set by the dialog that a page shows when its session ends."""
    stays_on_page = bool(context.fields.pop("stay", None))
    session = context.call_backend(
        "POST /session", address=context.client_address, previous_token=context.token
    )
    response = context.redirect_to("/", stays_on_page)
    response.set_cookie(SESSION_COOKIE, session["token"], secure=True, httponly=True, samesite="strict")
    return response


@router.post("/account/password")
def change_password(context: FormContext) -> Response:
    context.call_backend("PUT /account/password", address=context.client_address)
    return context.redirect_to("/sign-in?after=password")


@router.post("/people/new")
def add_person(context: FormContext) -> Response:
    """Add a person, and redirect to the page for adding the chosen credential."""
    person_id, credential = context.call_backend("POST /people")["id"], context.fields.get("credential")
    if credential == "card":
        context.backend.send_request(context.token, "POST /people/{id}/card-read", {"id": person_id})
    return context.redirect_to(
        f"/people/{person_id}" + (f"/{credential}" if credential in ("hand", "card") else "")
    )


@router.post("/people/export")
def export_people(context: FormContext) -> Response:
    return _DownloadProxy(
        context, "POST /people-exports", "handgate-people.csv", people_export.iter_csv_chunks
    )


@router.post("/people/{id}/export")
def export_person(context: FormContext) -> Response:
    return _DownloadProxy(context, "POST /people/{id}/exports", "handgate-person.json")


@router.post("/log/export")
def export_log(context: FormContext) -> Response:
    return _DownloadProxy(context, "POST /log/exports", "handgate-log.csv", log_export.iter_csv_chunks)


class _DownloadProxy(StreamingResponse):
    """A back-end download, converted by `iter_chunks` and relayed as an attachment.

    If the back end's response is truncated, the read raises an exception, and uvicorn truncates this response
    too.
    """

    def __init__(
        self,
        context: WebRequestContext,
        backend_route: str,
        file_name: str,
        iter_chunks: Callable[[httpx.Response], Iterator[bytes]] = httpx.Response.iter_raw,
    ) -> None:
        self._source = context.backend.open_download(context.token, backend_route, context.fields)
        super().__init__(
            iter_chunks(self._source),
            headers={"Content-Disposition": f'attachment; filename="{file_name}"'},
            media_type=mimetypes.guess_type(file_name)[0],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette abandons the iterator when the browser disconnects. Closing stops the back end's writer.
        with closing(self._source):
            await super().__call__(scope, receive, send)


for _path, _page_route in PAGE_ROUTES.items():
    router.add_api_route(_path, _make_page_handler(_page_route), methods=["GET"])
for _path, _action_route in ACTION_ROUTES.items():
    router.add_api_route(_path, _make_action_handler(_action_route), methods=["POST"])
