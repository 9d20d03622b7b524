"""Optimistic concurrency: a write that names the version it was based on fails if the data has changed.

A version is opaque text. It is computed from the versions of a record's fields, and never from their values,
so it reveals no credential.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from hashlib import blake2b

from edge.domain import fields
from edge.domain.changes import Record
from edge.errors import ConflictError
from edge.site import Site
from edge.store.roster import record_store
from edge.store.roster.reader import RULES_ONLY
from edge.store.roster.rules import EARLY_END, LOCKDOWN

_DOOR_MODE_FIELDS = (
    *("/".join(rule) for rule in (LOCKDOWN, EARLY_END)),
    *(fields.SITE_LOCKDOWN_FIELD, fields.OPEN_HOURS_FIELD),
)


class StaleVersionError(ConflictError):
    """The data has changed since the version on which a write was based."""

    def __init__(self) -> None:
        super().__init__("this was changed elsewhere while you had it open, so nothing was saved")


class PeopleChangedError(ConflictError):
    """The people `person_ids` have changed since they were selected for a bulk change."""

    def __init__(self, person_ids: list[str]) -> None:
        super().__init__(f"{len(person_ids):,} of these people changed meanwhile, so nothing was saved")
        self.person_ids = person_ids


def get_person_versions(site: Site, person_ids: list[str]) -> dict[str, str]:
    """Return the version of each person's name, access rights and credentials, by id."""
    with site.roster.effective_snapshot_of(person_ids):
        return {id: _compute_version(record_store.load_record(site.roster.db, id)) for id in person_ids}


def get_person_checksums(site: Site, person_ids: list[str]) -> dict[str, int]:
    """Return values that change whenever those of `get_person_versions` do, and are much faster to read.

    A checksum depends on the person's credentials, so it must not be sent to a client.
    """
    with site.roster.effective_snapshot_of(person_ids):
        return record_store.get_checksums(site.roster.db, person_ids)


def require_people_unchanged(
    site: Site,
    expected_versions: Mapping[str, object],
    get_versions: Callable[[Site, list[str]], Mapping[str, object]],
) -> AbstractContextManager[None]:
    """Return a context manager that compares the versions on entry, and in the block's one transaction.

    It raises `PeopleChangedError` unless `get_versions` returns `expected_versions`, which are by person id.
    """

    def check_versions() -> None:
        current_versions = get_versions(site, list(expected_versions))
        if changed_ids := [
            id for id, version in expected_versions.items() if current_versions.get(id) != version
        ]:
            raise PeopleChangedError(changed_ids)

    return site.roster.precondition(check_versions)


def get_rules_version(site: Site) -> str:
    """Return the version of the groups, schedules and holidays, and of this door's opening hours."""
    return _compute_rule_version(
        site,
        lambda field: fields.get_kind(field) in fields.SHARED_RULE_KINDS or field == fields.OPEN_HOURS_FIELD,
    )


def require_rules_unchanged(site: Site) -> AbstractContextManager[None]:
    """Return a context manager whose transactions raise `ConflictError` if the rules differ from now."""
    expected_version = get_rules_version(site)

    def check_version() -> None:
        if get_rules_version(site) != expected_version:
            raise ConflictError("a group, schedule or holiday changed meanwhile, so nothing was saved")

    return site.roster.precondition(check_version)


def get_door_mode_version(site: Site) -> str:
    """Return the version of the lockdowns and of this door's opening hours."""
    return _compute_rule_version(site, lambda field: field in _DOOR_MODE_FIELDS)


def _compute_rule_version(site: Site, is_included: Callable[[str], bool]) -> str:
    with site.roster.effective_snapshot(RULES_ONLY):
        records = [record_store.load_record(site.roster.db, subject) for subject in fields.RULE_SUBJECTS]
    return _compute_version(
        {field: change for record in records for field, change in record.items() if is_included(field)}
    )


def _compute_version(record: Record) -> str:
    # The highest version alone is insufficient: a revocation that a follower made has the lowest.
    rows = sorted((field, change.version, change.has_data) for field, change in record.items())
    return blake2b(json.dumps(rows).encode(), digest_size=8).hexdigest()


@contextmanager
def require_version(
    site: Site, get_version: Callable[[], object], expected_version: object
) -> Iterator[None]:
    """Raise `StaleVersionError` unless `get_version` returns `expected_version`.

    The version is checked on entry, and again under the write lock in the block's first roster transaction.
    Later transactions are not checked, because the first one changes the version.
    """
    remaining_check_count = 2

    def check_version() -> None:
        nonlocal remaining_check_count
        remaining_check_count -= 1
        if remaining_check_count >= 0 and get_version() != expected_version:
            raise StaleVersionError

    with site.roster.precondition(check_version):
        yield
