"""A request's origin and client address, both directly and behind the reverse proxy in the settings."""

from http import HTTPStatus
from ipaddress import ip_address

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from edge.domain.settings.transport import ConsoleSettings


async def require_same_origin(request: Request) -> None:
    """Raise status 403 unless `request` has the origin of its Host header, or comes through the proxy."""
    direct_origin = f"https://{request.headers.get('host')}"
    if (origin := request.headers.get("origin", direct_origin)) == direct_origin:
        return
    settings = await run_in_threadpool(_fetch_settings, request)
    if origin != settings.public_url:
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            "that request came from another website, or through a reverse proxy that the door's settings do "
            "not name. For a proxy, ask the installer to set console.public_url and console.proxy_address",
        )
    if not _is_from_proxy(request, settings):
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            f"the reverse proxy connects from {_get_peer_address(request)}, which the door's settings do not "
            "name. Ask the installer to correct console.proxy_address",
        )


def get_client_address(request: Request) -> str:
    """Return the address to throttle: the peer's or, if the peer is the proxy, the one that it forwards.

    Raise status 403 if the proxy forwards no address. Such a proxy would pass on a client's forged header.
    """
    settings = _fetch_settings(request)
    forwarded_text = ",".join(request.headers.getlist("x-forwarded-for"))
    is_forwarded = forwarded_text or request.headers.get("origin") == settings.public_url
    if not (_is_from_proxy(request, settings) and is_forwarded):
        return _get_peer_address(request)
    try:  # The proxy appends the last address. The client can write any of the others.
        return str(ip_address(forwarded_text.rpartition(",")[2].strip()))
    except ValueError:
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            "the reverse proxy does not send your computer's IP address. Ask the installer to make it set "
            "the header X-Forwarded-For",
        ) from None


def _fetch_settings(request: Request) -> ConsoleSettings:
    return ConsoleSettings.model_validate(request.app.state.backend.send_request("", "GET /proxy"))


def _get_peer_address(request: Request) -> str:
    return request.client.host if request.client else ""


def _is_from_proxy(request: Request, settings: ConsoleSettings) -> bool:
    return _get_peer_address(request) == settings.proxy_address
