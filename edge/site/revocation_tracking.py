"""Detection of committed changes that can take access away at other doors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from edge.domain.events import (
    ACCESS_CHANGED,
    CREDENTIAL_REMOVED_TYPES,
    ERASED,
    RULE_REMOVED,
    RULE_SET,
    SUSPENDED,
    NewEvent,
)
from edge.domain.fields import REPLICATED_RULE_KINDS
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS, FOLLOWER_RULE, get_follower_names
from edge.store.roster.roster import PostCommitError, Roster
from edge.store.roster.transaction import RosterTransaction

_REVOKING_EVENT_TYPES = {SUSPENDED, ERASED, ACCESS_CHANGED, *CREDENTIAL_REMOVED_TYPES.values()}


def _may_revoke_access(entry: NewEvent) -> bool:
    is_rule_change = entry.type in (RULE_SET, RULE_REMOVED) and entry.reason in REPLICATED_RULE_KINDS
    return is_rule_change or entry.type in _REVOKING_EVENT_TYPES


class RevocationTrackingRoster(Roster):
    """A roster that records which doors must confirm a revocation made through this instance.

    `revocation_recipients` names a station's followers, or a follower's station. It stays empty on a
    standalone door.
    """

    revocation_recipients: Sequence[str] = ()

    @contextmanager
    def change(self, actor: str, **options: Any) -> Iterator[RosterTransaction]:
        recipients = self.revocation_recipients
        try:
            with super().change(actor, **options) as transaction:
                yield transaction
                if any(map(_may_revoke_access, transaction.entries)):
                    recipients = self._list_peer_names()
        except PostCommitError:
            self.revocation_recipients = recipients
            raise
        self.revocation_recipients = recipients

    def _list_peer_names(self) -> list[str]:
        try:
            role = self.find_rule(*FOLLOWER_RULE)
            return [role["station"]] if role else sorted(get_follower_names(self).values())
        except CORRUPT_RULE_ERRORS:  # A corrupt door rule must not roll back the revocation.
            return ["(unknown)"]
