"""Runs the audit API on uvicorn, over TLS."""

import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import uvicorn

from edge.errors import ConflictError
from edge.store.database import Database
from edge.store.log import tokens
from edge.store.log.schema import SCHEMA
from edge.store.site_paths import SitePaths
from edge.transport.audit.api import build_api
from edge.transport.audit.certificate import read_fingerprint
from edge.transport.https_server import build_https_server


def require_token(data_directory: Path) -> str:
    """Check that the site in `data_directory` has an audit token, and return its certificate's fingerprint.

    Raise `ConflictError` if there is no token or no certificate.
    """
    paths = SitePaths(data_directory)
    paths.require_site()
    with closing(Database(paths.audit, SCHEMA, read_only=True)) as db:
        if not (tokens.list_tokens(db) and paths.certificate.exists()):
            raise ConflictError(
                "the audit server is off until there is a token: run `handgate audit token create NAME`"
            )
    return read_fingerprint(paths.certificate)


def lower_cpu_priority() -> None:
    """Set this process's scheduling policy to SCHED_IDLE, so that the door daemon always has priority.

    A failure is ignored, because the systemd unit already sets this policy and blocks the system call.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def build_server(data_directory: Path, report_error: Callable[[object], None]) -> uvicorn.Server:
    paths = SitePaths(data_directory)
    return build_https_server(build_api(paths.audit, report_error), paths.certificate, max_connections=64)
