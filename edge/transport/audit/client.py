"""The HTTPS client for one door's audit server, with certificate pinning."""

import ssl
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from edge.domain.hash_chain import ChainPosition, TamperingError
from edge.errors import HandgateError, InputError
from edge.store.log import tokens
from edge.transport.audit import protocol
from edge.transport.audit.certificate import compute_fingerprint

DEFAULT_PORT = 8443
TIMEOUT_SECONDS = 30
MAX_RESPONSE_BYTES = 64_000_000
MAX_NAMES = 1_000_000
ResponseT = TypeVar("ResponseT", bound=BaseModel)


class AuditServerError(HandgateError):
    """A door's audit server is unreachable, fails authentication, or sent an invalid response."""


def normalise_url(text: str) -> str:
    """Return `text` as `https://HOST:PORT`. The scheme and the port may be omitted."""
    try:
        url = httpx.URL(text if "://" in text else f"https://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme != "https" or not url.host or not 0 < (url.port or 1) < 65536:
        raise InputError(f"{text!r} is not a door's address, such as https://door.local:{DEFAULT_PORT}")
    port = url.port or (443 if text.rstrip("/").endswith(":443") else DEFAULT_PORT)
    return f"https://{f'[{url.host}]' if ':' in url.host else url.host}:{port}"


def _create_pinned_context(url: str, pinned_fingerprint: str) -> ssl.SSLContext:
    """Return a TLS context that trusts only the certificate with `pinned_fingerprint`.

    The certificate is fetched from `url` and compared first, so a mismatched server never receives a token.
    """
    parsed_url = httpx.URL(url)
    try:
        pem = ssl.get_server_certificate((parsed_url.host, parsed_url.port or 443), timeout=TIMEOUT_SECONDS)
    except (OSError, UnicodeError) as error:
        raise AuditServerError(f"cannot connect: {error}") from None
    if (actual_fingerprint := compute_fingerprint(ssl.PEM_cert_to_DER_cert(pem))) != pinned_fingerprint:
        raise AuditServerError(
            f"the certificate's fingerprint is {actual_fingerprint}, not {pinned_fingerprint}: "
            "this may not be the door"
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=pem)
    return context


class AuditClient:
    """An HTTPS client for one door's audit server.

    The methods raise `AuditServerError` if a request fails, and `TamperingError` if the door's log is
    invalid.
    """

    def __init__(self, url: str, pinned_fingerprint: str, all_tokens: str) -> None:
        context = _create_pinned_context(url, pinned_fingerprint)
        headers = {
            "Authorization": f"Bearer {tokens.select_token(all_tokens, pinned_fingerprint)}",
            "Accept-Encoding": "identity",
        }
        self._http = httpx.Client(
            base_url=url, verify=context, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
        )

    def close(self) -> None:
        self._http.close()

    def fetch_log_state(self) -> protocol.LogState:
        return self._fetch_model(protocol.LogState, "/v1/head")

    def iter_pages(self, after_seq: int, last_seq: int) -> Generator[list[Any], None, None]:
        """Yield pages of the event rows after `after_seq`, through `last_seq`, prefetching one page."""
        with ThreadPoolExecutor(1) as executor:
            next_page = executor.submit(self._fetch_events, after_seq, last_seq)
            while rows := next_page.result():
                after_seq += len(rows)
                next_page = executor.submit(self._fetch_events, after_seq, last_seq)
                yield rows

    def _fetch_events(self, after_seq: int, last_seq: int) -> list[Any]:
        if after_seq >= last_seq:
            return []
        limit = min(protocol.MAX_PAGE_SIZE, last_seq - after_seq)
        return self._fetch_model(protocol.Events, "/v1/events", after=after_seq, limit=limit).rows

    def verify_remote_page(self, start: ChainPosition, last_seq: int) -> ChainPosition:
        """Request a rehash of one page of events after `start`, and return the new chain position.

        The page ends no later than `last_seq`.
        """
        limit = min(protocol.MAX_RECHECK_EVENTS, last_seq - start.seq)
        response = self._fetch_model(
            protocol.Recheck, "/v1/recheck", after=start.seq, hash=start.hash, limit=limit
        )
        if response.fault or response.seq != start.seq + limit:
            raise TamperingError(response.fault or f"event {response.seq + 1} is missing")
        return ChainPosition(response.seq, response.hash)

    def fetch_names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for _ in range(0, MAX_NAMES, protocol.MAX_PAGE_SIZE):
            after_id = max(names, default="")
            page = self._fetch_model(
                protocol.Names, "/v1/names", after=after_id, limit=protocol.MAX_PAGE_SIZE
            ).names
            names |= page
            if len(page) < protocol.MAX_PAGE_SIZE:
                return names
        raise AuditServerError(f"the door sent over {MAX_NAMES:,} names")

    def _fetch_model(self, model: type[ResponseT], path: str, **query: int | str) -> ResponseT:
        status, body = self._fetch_body(path, query)
        try:
            if status == httpx.codes.OK:
                return model.model_validate_json(body, strict=True)
            detail = protocol.Problem.model_validate_json(body).detail[:200]
        except ValidationError as error:
            if status == httpx.codes.OK and model is protocol.Events:
                raise TamperingError(f"an event after {query['after']} has an invalid format") from error
            raise AuditServerError(
                f"the response (HTTP {status}) is not from a handgate audit server"
            ) from None
        if status == httpx.codes.CONFLICT:
            raise TamperingError(detail)
        raise AuditServerError(f"the door returned HTTP {status}: {detail}")

    def _fetch_body(self, path: str, query: dict[str, int | str]) -> tuple[int, bytearray]:
        body = bytearray()
        try:
            with self._http.stream("GET", path, params=query) as response:
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise AuditServerError(f"the door's response exceeds {MAX_RESPONSE_BYTES:,} bytes")
        except httpx.HTTPError as error:
            raise AuditServerError(f"the connection failed ({error}): pull again to resume") from None
        return response.status_code, body
