"""Routes for signing in and out, and for an operator's own password."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from edge.backend.models import PageResponse, RequestModel
from edge.backend.permissions import Anonymous, AnyRole
from edge.backend.routing import create_router
from edge.domain.operators import Role
from edge.errors import InputError
from edge.operations import operators

router = create_router(None)


class SignInRequest(BaseModel):
    """The credentials for a sign-in.

    Unknown and missing fields are accepted, so that a malformed attempt counts as a wrong password.
    """

    name: str = ""
    password: str = ""
    address: str = ""  # The client's IP address, for throttling.
    previous_token: str = ""  # From the browser's cookie.


class SessionToken(BaseModel):
    token: str


class SessionResponse(PageResponse):
    operator_name: str
    role: Role


class SignOutQuery(RequestModel):
    everywhere: bool = False


class PasswordChangeRequest(RequestModel):
    old_password: str = Field(alias="old")
    new_password: str = Field(alias="new")
    repeated_password: str = Field(alias="again")
    address: str  # The client's IP address, for throttling.


@router.post("/session", status_code=HTTPStatus.CREATED)
def sign_in(context: Anonymous, body: SignInRequest) -> SessionToken:
    token = context.state.sessions.sign_in(
        context.site, body.name, body.password, body.address, body.previous_token
    )
    return SessionToken(token=token)


@router.get("/session")
def get_session(context: AnyRole) -> SessionResponse:
    return SessionResponse(operator_name=context.session.operator.name, role=context.session.operator.role)


@router.delete("/session")
def sign_out(context: AnyRole, query: Annotated[SignOutQuery, Query()]) -> None:
    """End this session or, with `query.everywhere`, all of the operator's sessions."""
    context.state.sessions.end_session(context.session)
    if query.everywhere:
        operators.sign_out(context.site, context.actor, context.session.operator.name)


@router.put("/account/password")
def change_password(context: AnyRole, body: PasswordChangeRequest) -> None:
    """Set the operator's password to `body.new_password`, and end the operator's sessions.

    A wrong `body.old_password` counts towards throttling.
    """
    name = context.session.operator.name
    if body.new_password != body.repeated_password:
        raise InputError("the two new passwords differ")
    context.state.sessions.authenticate_operator(context.site, name, body.old_password, body.address)
    operators.set_password(context.site, context.actor, name, body.new_password)
