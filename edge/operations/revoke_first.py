"""Roster changes that both grant and revoke. The revocations never wait for a lock or for disk space."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from edge.errors import HandgateError, InputError, SiteDataError
from edge.site import Site
from edge.store.database import StorageError
from edge.store.roster.roster import PostCommitError
from edge.store.roster.transaction import RosterTransaction

RosterMutation = Callable[[RosterTransaction], object]


class PartialChangeError(HandgateError):
    """The revocations were committed, but the rest of the change failed."""


def apply_revocations_first(
    site: Site,
    actor: str,
    apply_all: RosterMutation,
    apply_revocations: Callable[[RosterTransaction], bool] | None,
    apply_remainder: RosterMutation,
    revoked_message: str,
    person_ids: list[str] | None = None,
    reads_other_people: bool = False,
) -> None:
    """Run `apply_all` if the roster is writable now. Otherwise run `apply_revocations` and `apply_remainder`.

    `apply_revocations` returns whether anything is left for `apply_remainder`. If the change revokes nothing,
    pass None for `apply_revocations`; `apply_all` then waits for the roster as usual. If `apply_remainder`
    fails after a revocation, raise `PartialChangeError` with a message that starts with `revoked_message`.
    See `Roster.change` for `person_ids`. With `reads_other_people`, `apply_revocations` may read any person.
    """
    begin_change = partial(site.roster.change, actor, person_ids=person_ids)
    if not apply_revocations:
        with begin_change() as change:
            apply_all(change)
        return
    with suppress(StorageError):
        with begin_change(short_timeout=True) as change:
            apply_all(change)
        return
    with begin_change(nonblocking=True, person_ids=None if reads_other_people else person_ids) as change:
        has_remainder, has_revoked = apply_revocations(change), bool(change.entries)
    if not has_remainder:
        return
    try:
        with begin_change() as change:
            apply_remainder(change)
    except (InputError, SiteDataError) as error:
        if not has_revoked or isinstance(error, PostCommitError):
            raise
        raise PartialChangeError(f"{revoked_message}, but nothing else is stored: {error}") from error
