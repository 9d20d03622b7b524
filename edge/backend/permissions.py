"""FastAPI dependencies for role checks. A route declares its roles by annotating its `context` parameter.

A route that lets reception grant access must also call `RequestContext.require_grant_permission` or
`require_unless_manager`, which limit reception to the groups that a manager has delegated.
"""

import logging
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple, get_args

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError

from edge.backend.request_context import BackendState, RequestContext, UnavailableError
from edge.domain.operators import Role
from edge.errors import InputError, NotPermittedError, SiteDataError
from edge.site import Site
from edge.transport.console.protocol import INCLUDE_HEADER, SUBMISSION_HEADER, Submission

_logger = logging.getLogger(__name__)


class WrongRoleError(NotPermittedError):
    """The route does not allow the operator's role."""


class SiteLease(NamedTuple):
    """The shared back-end state, and a pooled `Site` that one request uses exclusively."""

    state: BackendState
    site: Site


async def _acquire_site(request: Request) -> AsyncIterator[SiteLease]:
    """Give `request` exclusive use of a pooled `Site` until the whole response has been sent.

    The role check, the endpoint and a download run on different threads, but strictly one after another,
    which is all that a `Site` requires. Only the event loop's thread takes sites from the pool.
    """
    state: BackendState = request.app.state.backend
    try:
        site = state.idle_sites.pop() if state.idle_sites else await run_in_threadpool(state.open_site)
    except (SiteDataError, OSError) as error:  # No session has been checked, so the cause is only logged.
        _logger.error("the console's back end cannot open the site: %s", error)
        raise UnavailableError from None
    try:
        yield SiteLease(state, site)
    finally:
        state.idle_sites.append(site)


Anonymous = Annotated[SiteLease, Depends(_acquire_site)]
_BearerToken = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class RoleCheck:
    """A dependency that returns the `RequestContext` if the session is valid and has one of `roles`."""

    def __init__(self, *roles: Role, requires_simulator: bool = False) -> None:
        self._roles, self._requires_simulator = roles, requires_simulator

    def is_allowed(self, role: Role, site: Site) -> bool:
        return role in self._roles and (not self._requires_simulator or site.config.box.simulated)

    async def __call__(self, request: Request, lease: Anonymous, token: _BearerToken) -> RequestContext:
        # This reads one small file and no database, which takes less time than switching threads.
        session = lease.state.sessions.get_session(lease.site, token.credentials if token else "")
        if not self.is_allowed(role := session.operator.role, lease.site):
            raise WrongRoleError(f"your role, {role}, does not include that: ask a manager")
        includes = [name.strip() for name in request.headers.get(INCLUDE_HEADER, "").split(",")]
        context = RequestContext(lease.state, lease.site, session, includes)
        if submission_json := request.headers.get(SUBMISSION_HEADER):
            try:
                context.submission = Submission.model_validate_json(submission_json)
            except ValidationError:
                raise InputError(f"the header {SUBMISSION_HEADER} is malformed") from None
        return context


AnyRole = Annotated[RequestContext, Depends(RoleCheck(*get_args(Role)))]
ReceptionOrManager = Annotated[RequestContext, Depends(RoleCheck("reception", "manager"))]
ManagerOrAuditor = Annotated[RequestContext, Depends(RoleCheck("manager", "auditor"))]
ManagerOnly = Annotated[RequestContext, Depends(RoleCheck("manager"))]
SimulatorUser = Annotated[RequestContext, Depends(RoleCheck("reception", "manager", requires_simulator=True))]
