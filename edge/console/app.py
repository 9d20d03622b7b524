"""The console's ASGI application: its routes and security headers."""

from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge.console import routes
from edge.console.error_responses import build_error_response
from edge.console.renderer import compile_templates
from edge.transport.console.client import BackendClient, BackendError

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def build_app(backend: BackendClient) -> ASGIApp:
    compile_templates()
    api = FastAPI(openapi_url=None, redirect_slashes=False)
    api.state.backend = backend
    api.include_router(routes.router)
    api.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for error_class in (BackendError, HTTPException, Exception):
        api.add_exception_handler(error_class, build_error_response)

    async def serve_with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = (
                    "no-cache" if is_static and message["status"] < HTTPStatus.BAD_REQUEST else "no-store"
                )
                MutableHeaders(scope=message).update(SECURITY_HEADERS | {"Cache-Control": cache_control})
            await send(message)

        await api(scope, receive, send_with_headers)

    return serve_with_headers
