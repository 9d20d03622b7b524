"""Sessions and sign-in throttling. Both are held in memory, so restarting the daemon resets them."""

import hashlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edge.backend.jobs import Job
from edge.domain.names import to_name_key
from edge.domain.operators import Operator
from edge.domain.throttle import Throttle
from edge.errors import InputError
from edge.operations import operators
from edge.site import Site

MAX_SESSION_SECONDS, IDLE_TIMEOUT_SECONDS = 12 * 3600.0, 30 * 60.0
MAX_ADDRESS_FAILURES, MAX_NAME_FAILURES = 5, 20
# For each kind of key: the number of failures allowed, and the delay in seconds between later attempts.
_THROTTLE_LIMITS = {"address": (MAX_ADDRESS_FAILURES, 60.0), "name": (MAX_NAME_FAILURES, 30.0)}
_MAX_SESSIONS_PER_OPERATOR = 10
_MAX_THROTTLES = 10_000


class SessionError(InputError):
    """The session token is missing, unknown, expired or revoked."""


class ThrottledError(InputError):
    """The client's address or the operator's name has had too many failed sign-ins."""


@dataclass
class Session:
    operator: Operator
    created_at: float
    last_used_at: float
    is_ended: bool = False  # An ended session is kept until the next sign-in, which may take its work.
    notice: str | None = None
    # The doors that have not confirmed the session's latest revocation. A revocation assigns a new set and
    # the layout only shrinks the set in place, so a concurrent poll cannot discard a newer warning.
    unconfirmed_doors: set[str] = field(default_factory=set)
    job: Job | None = None  # An enrolment or a card read.
    # Data that a later request in the session reads, such as an import draft.
    task_state: dict[str, Any] = field(default_factory=dict)

    def pop_notice(self) -> str | None:
        notice, self.notice = self.notice, None
        return notice

    def stop_job(self) -> None:
        if self.job:
            self.job.stop()
        self.job = None


class SessionStore:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._sessions: dict[bytes, Session] = {}
        self._throttles: dict[tuple[str, str], Throttle] = {}
        self._known_logins: set[tuple[str, str]] = set()  # The (name, address) pairs that have signed in.
        # Without the lock, concurrent attempts would all pass the throttle before any failure is recorded.
        self._authentication_lock = threading.Lock()

    def sign_in(self, site: Site, name: str, password: str, address: str, previous_token: str = "") -> str:
        """Authenticate the operator `name` with `password`, create a session and return its token.

        `address` is the client's address, for throttling. Also end all expired sessions, and the operator's
        oldest sessions beyond `_MAX_SESSIONS_PER_OPERATOR`. If the browser's `previous_token` was this
        operator's, the new session keeps its unfinished work.
        """
        operator = self.authenticate_operator(site, name, password, address)
        operators.log_sign_in(site, operator.name, succeeded=True)
        new_session = Session(operator, self._clock(), self._clock())
        previous_session = self._sessions.get(_hash_token(previous_token))
        if previous_session and previous_session.operator.name == operator.name:
            new_session.task_state = previous_session.task_state
            new_session.job, previous_session.job = previous_session.job, None
        sessions = list(self._sessions.values())
        operator_sessions = [session for session in sessions if session.operator == operator]
        expired_sessions = [session for session in sessions if not self._is_valid(site, session)]
        for session in expired_sessions + operator_sessions[: 1 - _MAX_SESSIONS_PER_OPERATOR]:
            self.end_session(session)
        token = secrets.token_urlsafe(32)
        self._sessions[_hash_token(token)] = new_session
        return token

    def authenticate_operator(self, site: Site, name: str, password: str, address: str) -> Operator:
        """Return the operator that `name` and `password` identify.

        Raise `InputError` for a wrong name or password, and `ThrottledError` after too many failures.

        The throttle on `name` does not apply at an `address` where that name has signed in before. Otherwise
        anyone could lock an operator out by guessing.
        """
        name, address = to_name_key(name[:100]), address[:100]
        with self._authentication_lock:
            throttle_keys = [("address", address)] + [("name", name)] * (
                (name, address) not in self._known_logins
            )
            delays = [
                self._throttles[key].get_remaining_seconds(self._clock())
                for key in throttle_keys
                if key in self._throttles
            ]
            if delay_seconds := max(delays, default=0):
                raise ThrottledError(f"too many wrong passwords: wait {math.ceil(delay_seconds)} seconds")
            if operator := operators.authenticate_operator(site, name, password):
                self._known_logins.add((name, address))
                return operator
            for key in throttle_keys:
                self._record_failure(key)
        operators.log_sign_in(site, name, succeeded=False)
        raise InputError("the name or the password is wrong")

    def get_session(self, site: Site, token: str) -> Session:
        """Return the session for `token` and restart its idle timeout, or raise `SessionError`."""
        if session := self._sessions.get(_hash_token(token)):
            if self._is_valid(site, session):
                session.last_used_at = self._clock()
                return session
            session.is_ended = True
            if session.job and not session.job.is_done:
                session.stop_job()
        raise SessionError("you have been signed out")

    def end_session(self, session: Session) -> None:
        session.stop_job()
        for token_hash, stored_session in list(self._sessions.items()):
            if stored_session is session:
                self._sessions.pop(token_hash, None)

    def _is_valid(self, site: Site, session: Session) -> bool:
        now, operator = self._clock(), session.operator
        is_unexpired = (
            now - session.created_at < MAX_SESSION_SECONDS
            and now - session.last_used_at < IDLE_TIMEOUT_SECONDS
        )
        return (
            is_unexpired and not session.is_ended and operators.find_operator(site, operator.name) == operator
        )

    def _record_failure(self, key: tuple[str, str]) -> None:
        """Count a failure for `key`, evicting the least recently failed entry beyond `_MAX_THROTTLES`.

        Throttled attempts are rejected before this call, so they cannot evict the failure counts of other
        keys.
        """
        self._throttles[key] = self._throttles.pop(key, Throttle(*_THROTTLE_LIMITS[key[0]]))
        self._throttles[key].record_failure(self._clock())
        if len(self._throttles) > _MAX_THROTTLES:
            del self._throttles[next(iter(self._throttles))]


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
