"""Which doors have not confirmed a revocation.

A front end calls `wait_for_confirmation` once after a command or a request for which
`Site.pop_revocation_recipients` returns any door.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from edge.errors import DaemonError
from edge.site import Site
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS, FOLLOWER_RULE
from edge.transport.control.client import connect
from edge.transport.replication.replica_status import ReplicaState, is_report_stale, list_replica_status

_POLL_SECONDS = 0.05
_CONFIRMED_STATES = (ReplicaState.UP_TO_DATE, ReplicaState.RENAMED)


class ConfirmationStatus(NamedTuple):
    unconfirmed_doors: Sequence[str]  # On a follower, at most the station.
    is_follower: bool
    is_expected_soon: bool  # Whether any of `unconfirmed_doors` may still be reachable.


def get_confirmation_status(site: Site) -> ConfirmationStatus:
    """Return the followers that lack a change or, on a follower, whether the station lacks a revocation."""
    if role := site.roster.find_rule(*FOLLOWER_RULE):
        is_unconfirmed = bool(site.roster.list_follower_revocations())
        return ConfirmationStatus([role["station"]] if is_unconfirmed else [], True, is_unconfirmed)
    now = site.clock.now()
    replicas = [
        replica for replica in list_replica_status(site.roster, now) if replica.state not in _CONFIRMED_STATES
    ]
    is_any_reporting = any(
        replica.report and not is_report_stale(replica.report, now) for replica in replicas
    )
    return ConfirmationStatus([replica.door for replica in replicas], False, is_any_reporting)


def wait_for_confirmation(site: Site, recipients: Sequence[str], timeout: float) -> ConfirmationStatus:
    """Poll for up to `timeout` seconds until no confirmation is expected, and return the last status.

    Return at once if the daemon is not running. If the status is unreadable, all `recipients` count as
    unconfirmed: the revocation is committed, so this function must not fail.
    """
    deadline = time.monotonic() + (timeout if is_daemon_running(site) else 0)
    with suppress(*CORRUPT_RULE_ERRORS):
        while (status := get_confirmation_status(site)).is_expected_soon and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return status
    return ConfirmationStatus(recipients, False, False)


def is_daemon_running(site: Site) -> bool:
    with suppress(DaemonError), connect(site, _POLL_SECONDS):
        return True
    return False
