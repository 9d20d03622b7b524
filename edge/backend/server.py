"""The back end's FastAPI application, and the uvicorn server that runs it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from edge.backend import (
    account,
    alarms,
    bulk_changes,
    credentials,
    dashboard,
    health,
    log,
    member_import,
    people,
    person,
    proxy,
    rules,
    simulator,
)
from edge.backend.error_responses import EXCEPTION_HANDLERS
from edge.backend.request_context import BackendState
from edge.backend.routing import BackendRoute
from edge.errors import SiteDataError
from edge.site import Site
from edge.transport.console.protocol import KEEP_ALIVE_SECONDS, MAX_REQUEST_BYTES, open_backend_listener

_logger = logging.getLogger(__name__)
_ROUTE_MODULES = (
    alarms,
    dashboard,
    account,
    proxy,
    people,
    bulk_changes,
    person,
    credentials,
    member_import,
    rules,
    log,
    health,
    simulator,
)


def build_app(state: BackendState) -> FastAPI:
    """Return the application, and record each route's role check in `state.role_checks`."""
    app = FastAPI(
        title="handgate",
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=MAX_REQUEST_BYTES,
        exception_handlers=EXCEPTION_HANDLERS,
    )
    app.state.backend = state
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    for route_context in iter_route_contexts(app.routes):
        route = route_context.original_route
        assert isinstance(route, BackendRoute), f"{route} does not come from create_router()"
        if route.role_check:
            state.role_checks[route.method_and_path] = route.role_check.is_allowed
    return app


@contextmanager
def run_server(data_directory: Path) -> Iterator[BackendState]:
    """Serve the API for the site in `data_directory` on a background thread until the block ends.

    Exiting the block does not wait for active requests.
    """
    state = BackendState(Site(data_directory, on_settings_fallback=_logger.warning))
    config = uvicorn.Config(
        build_app(state),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        h11_max_incomplete_event_size=MAX_REQUEST_BYTES,
    )
    server = uvicorn.Server(config)
    with open_backend_listener(data_directory) as listener:
        _warm_up_caches(state)
        threading.Thread(target=_warm_up_log_index, args=[state], daemon=True).start()
        # uvicorn closes the socket that it is given, on its own thread.
        threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True).start()
        try:
            yield state
        finally:
            server.should_exit = True


def _warm_up_caches(state: BackendState) -> None:
    """Open the first pooled `Site` and fill the caches of `state`, so the first request is not delayed."""
    with suppress(SiteDataError):
        state.idle_sites.append(site := state.open_site())
        state.activity.count_denials(site)
        state.person_index.partition_by_membership(site)


def _warm_up_log_index(state: BackendState) -> None:
    """Fill `state.log_index`. This reads every event, so it runs on a thread, and only the log page waits."""
    with suppress(SiteDataError, OSError):
        state.log_index.refresh_tables(site := state.open_site())
        state.idle_sites.append(site)
