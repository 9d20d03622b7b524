"""Console operator accounts and their authentication. Accounts are local to each door."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from edge.domain.names import to_name_key
from edge.domain.operators import (
    MAX_PASSWORD_LENGTH,
    Operator,
    Role,
    check_password,
    clean_operator_name,
    normalise_password,
)
from edge.errors import ConflictError, HostError, NotFoundError, SiteDataError
from edge.site import Site
from edge.store import files
from edge.store.log.reader import EventFilter
from edge.store.operators import OperatorStore
from edge.transport.audit.certificate import create_certificate

if TYPE_CHECKING:
    from argon2 import PasswordHasher


def list_operators(site: Site) -> list[Operator]:
    return OperatorStore(site.paths).list_operators()


def find_operator(site: Site, name: str) -> Operator | None:
    return OperatorStore(site.paths).find_by_name(name)


def add_operator(
    site: Site, actor: str, name: str, role: Role, prompt_password: Callable[[], str]
) -> Operator:
    """Create and return the operator `name`, with `role` and the password from `prompt_password`.

    Adding the first operator creates the console's certificate, which enables the console.
    """
    operator_store, certificate = OperatorStore(site.paths), site.paths.console_certificate
    if operator_store.find_by_name(name := clean_operator_name(name)):
        raise ConflictError(f"there is already an operator called {name}: remove them, or use another name")
    operator = Operator(name, role, _hash_password(prompt_password(), name), secrets.token_hex(8))
    site.audit.append("operator_added", actor=actor, detail={"name": name, "role": role})
    operator_store.write(operator)
    files.ensure_directory(site.paths.console_socket.parent, 0o755)
    if not certificate.exists():
        create_certificate(certificate, f"{socket.gethostname()}.local", files.PRIVATE_MODE)
    return operator


def remove_operator(site: Site, actor: str, name: str) -> None:
    operator = get_operator(site, name)
    OperatorStore(site.paths).remove_operator(name)
    _log_operator_event(site, actor, "operator_removed", operator)


def set_password(site: Site, actor: str, name: str, password: str) -> None:
    """Set the password of the operator `name` to `password`, and invalidate that operator's sessions."""
    password_hash = _hash_password(password, name)
    _invalidate_sessions(
        site, actor, replace(get_operator(site, name), password_hash=password_hash), "operator_password_set"
    )


def sign_out(site: Site, actor: str, name: str) -> None:
    """Invalidate every session of the operator `name`."""
    _invalidate_sessions(site, actor, get_operator(site, name), "operator_signed_out")


def get_operator(site: Site, name: str) -> Operator:
    if operator := find_operator(site, name):
        return operator
    raise NotFoundError(f"there is no operator called {name}: `handgate operator list` shows them")


def describe_lost_operators(site: Site) -> list[str]:
    """Return a line for the restore report for each operator who is in the log but has no account."""
    roles: dict[str, tuple[str, str | None]] = {}
    with suppress(SiteDataError):  # The restore has already been committed, so its report must not fail.
        # Include `signed_in`, because the `operator_added` event may have been pruned.
        for event in site.audit.iter_events(EventFilter(["operator_added", "signed_in", "operator_removed"])):
            name = event.details.get("name") or str(event.actor).removeprefix("console:")
            roles[to_name_key(name)] = name, event.details.get("role")
    return [
        f"operator {name} ({role}): no backup has operators, so use `handgate operator add` if they still "
        "need the console"
        for name, role in sorted(roles.values())
        if role and not find_operator(site, name)
    ]


def authenticate_operator(site: Site, name: str, password: str) -> Operator | None:
    """Return the operator `name` if `password` is correct, or else None."""
    operator = find_operator(site, name)
    return operator if verify_password(operator, password[: MAX_PASSWORD_LENGTH + 1]) else None


def log_sign_in(site: Site, name: str, succeeded: bool) -> None:
    """Log `signed_in` if `succeeded` is true, or else `sign_in_failed`, for the operator `name`.

    An unknown `name` is not logged, because it could be a password typed into the wrong field.
    """
    # If the log is unwritable, operators must still be able to sign in to see the fault and start a lockdown.
    with suppress(SiteDataError):
        if (operator := find_operator(site, name)) and succeeded:
            site.audit.append("signed_in", actor=operator.actor, detail={"role": operator.role})
        elif operator:
            site.audit.append("sign_in_failed", detail={"name": operator.name})


def verify_password(operator: Operator | None, password: str) -> bool:
    """Return whether `password` matches the hash of `operator`.

    If `operator` is None, verify a dummy hash, so that the response time does not reveal which names exist.
    """
    from argon2.exceptions import InvalidHashError, VerificationError

    with suppress(InvalidHashError, VerificationError):
        _create_hasher().verify(
            operator.password_hash if operator else _get_dummy_hash(), normalise_password(password)
        )
        return operator is not None
    return False


def _invalidate_sessions(site: Site, actor: str, operator: Operator, event_type: str) -> None:
    try:
        OperatorStore(site.paths).write(replace(operator, stamp=secrets.token_hex(8)))
    except OSError as error:  # A full disk must not leave the old password or sessions valid.
        remove_operator(site, actor, operator.name)
        raise SiteDataError(f"{error.strerror}, so {operator.name} was removed: add them again") from None
    _log_operator_event(site, actor, event_type, operator)


def _log_operator_event(site: Site, actor: str, event_type: str, operator: Operator) -> None:
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        change.log_event(event_type, name=operator.name)


def _hash_password(password: str, name: str) -> str:
    check_password(password, name)
    return _create_hasher().hash(normalise_password(password))


@cache
def _get_dummy_hash() -> str:
    return _create_hasher().hash(secrets.token_bytes())


def _create_hasher() -> "PasswordHasher":
    """Return an Argon2id hasher with the memory cost that OWASP recommends.

    `parallelism` is 1, so that the other CPU cores remain available to the daemon.
    """
    try:
        from argon2 import PasswordHasher
    except ModuleNotFoundError:
        raise HostError("operators need argon2-cffi: install handgate's `console` extra") from None
    return PasswordHasher(time_cost=3, memory_cost=19 * 1024, parallelism=1)
