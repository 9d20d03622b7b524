"""The route class of every endpoint, and the serialisation of responses."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from http import HTTPStatus
from typing import Annotated, Any, TypeVar, get_args

from fastapi import APIRouter, Depends, Query, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from edge.backend.confirmation import collect_unconfirmed_doors
from edge.backend.downloads import Download
from edge.backend.layout import build_layout
from edge.backend.models import PageResponse, RequestModel
from edge.backend.permissions import Anonymous, RoleCheck
from edge.backend.request_context import FormConflictError, RequestContext
from edge.backend.resources import Resource
from edge.clock import format_timestamp
from edge.operations.versions import StaleVersionError, require_version
from edge.transport.console.protocol import ErrorCode, ErrorResponse

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_unversioned_endpoints: set[Callable[..., Any]] = set()


def create_router(resource: Resource | None) -> APIRouter:
    """Return a router whose pages show `resource`, and whose writes must be based on its current version.

    `resource` is None only if no route changes people, rules or door modes on the basis of what a page shows.
    """
    return APIRouter(route_class=type("BackendRoute", (BackendRoute,), {"resource": resource}))


def skip_version_check(endpoint: _Endpoint) -> _Endpoint:
    """Exempt `endpoint` from the version check. It must only take access away, or change nothing stored."""
    _unversioned_endpoints.add(endpoint)
    return endpoint


class BackendRoute(APIRoute):
    """A route for one HTTP method, whose endpoint is a blocking function.

    The endpoint's `context` parameter must have an annotation from `permissions`, or `TypeError` is raised.
    The request fields, if any, are a `RequestModel` parameter named `body` or `query`. The endpoint returns a
    model, a `Response`, or None for status 204.
    """

    resource: Resource | None

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        (method,) = options["methods"]
        signature = inspect.signature(endpoint)
        self.method_and_path = f"{method} {path}"
        self.role_check = self._get_role_check(signature)
        if method != "GET" and signature.parameters.keys().isdisjoint({"body", "query"}):
            reject_fields = _reject_query_fields if method == "DELETE" else _reject_body_fields
            options["dependencies"] = [*options["dependencies"], Depends(reject_fields)]
        default_status = HTTPStatus.NO_CONTENT if signature.return_annotation is None else HTTPStatus.OK
        options["status_code"] = options["status_code"] or default_status
        if endpoint in _unversioned_endpoints:
            self.resource = None
        if self.role_check:  # Signing in has no session, so no form mechanism applies.
            endpoint = self._wrap_read(endpoint) if method == "GET" else self._wrap_write(endpoint)
        super().__init__(path, _wrap_endpoint(endpoint, options["status_code"]), **options)

    def _wrap_read(self, endpoint: Callable[..., PageResponse]) -> Callable[..., PageResponse]:
        """Wrap `endpoint` so that its response has the resource's version and the requested layout."""

        @wraps(endpoint)
        def read_page(context: RequestContext, **arguments: Any) -> PageResponse:
            # The version is read first, so a concurrent change makes the page stale instead of going unseen.
            loaded_at = format_timestamp(context.site.clock.now())
            version = self.resource.get_version(context, arguments.get("id", "")) if self.resource else ""
            page = endpoint(context, **arguments)
            page.version, page.loaded_at = version, loaded_at
            if "layout" in context.includes:
                page.layout = build_layout(context)
            return page

        return read_page

    def _wrap_write(self, endpoint: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `endpoint` so that a stale form is rejected, and a repeated submission runs it once."""
        # A download can be read only once, and repeating it changes nothing.
        is_download = inspect.signature(endpoint).return_annotation is Download

        @wraps(endpoint)
        def submit_form(context: RequestContext, **arguments: Any) -> Any:
            request = context.actor, self.method_and_path, context.submission.submission_id, arguments
            context.request_key = hashlib.sha256(ascii(request).encode()).hexdigest()

            def write() -> Any:
                with self._require_current_version(context, arguments.get("id", "")):
                    return endpoint(context, **arguments)

            if is_download or not context.submission.submission_id:
                return write()
            return context.state.submissions.run_once(context.request_key, write)

        return submit_form

    @contextmanager
    def _require_current_version(self, context: RequestContext, person_id: str) -> Iterator[None]:
        if not self.resource:
            yield
            return
        get_version = partial(self.resource.get_version, context, person_id)
        try:
            with require_version(context.site, get_version, context.submission.version):
                yield
        except StaleVersionError as error:
            response = ErrorResponse(code=ErrorCode.STALE, message=str(error), version=get_version())
            response.changes = [dict(event) for event in self.resource.list_changes(context, person_id)]
            raise FormConflictError(response) from None

    def _get_role_check(self, signature: inspect.Signature) -> RoleCheck | None:
        """Return the `RoleCheck` of the `context` parameter in `signature`, or None if it is `Anonymous`."""
        if parameter := signature.parameters.get("context"):
            if parameter.annotation is Anonymous:
                return None
            for metadata in get_args(parameter.annotation):
                if isinstance(role_check := getattr(metadata, "dependency", None), RoleCheck):
                    return role_check
        raise TypeError(f"{self.method_and_path} declares no roles: annotate its `context` parameter")


async def _reject_query_fields(query: Annotated[RequestModel, Query()]) -> None:
    """Fail validation if the query string has any field."""


async def _reject_body_fields(body: RequestModel | None = None) -> None:
    """Fail validation if the body has any field."""


def _wrap_endpoint(endpoint: Callable[..., Any], status: int) -> Callable[..., Response]:
    """Wrap `endpoint` so that one worker thread also serialises the result.

    After a revocation, the wrapper stores the doors that have not confirmed it in the session.

    `status` is the HTTP status of a successful response. If the wrapper returned a model instead of a
    `Response`, FastAPI would validate the model again on another thread.
    """

    @wraps(endpoint)
    def call_endpoint(**arguments: Any) -> Response:
        context = arguments["context"]
        try:
            result = endpoint(**arguments)
        finally:  # An endpoint can fail after its revocation is committed.
            if unconfirmed_doors := collect_unconfirmed_doors(context.site):
                context.session.unconfirmed_doors = set(unconfirmed_doors)
        if isinstance(result, BaseModel):
            return build_json_response(result, status)
        return result or Response(status_code=status)

    return call_endpoint


def build_json_response(model: BaseModel, status: int, headers: Mapping[str, str] | None = None) -> Response:
    try:
        content = model.model_dump_json()
    except ValueError:  # pydantic rejects a lone surrogate, which a logged file name can contain.
        content = json.dumps(model.model_dump(), default=str)
    return Response(content, status, headers, "application/json")
