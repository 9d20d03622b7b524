"""Merges whole sources into a roster: a log, the pending file, a backup or the roster being replaced."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from edge.domain import fields
from edge.domain.changes import UNKNOWN, Record, get_data
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.versions import ZERO_VERSION, Version
from edge.store.roster.transaction import RosterTransaction

MergeCallback = Callable[[str, Record, Record], None]  # Takes a subject and its record before and after.


@dataclass(frozen=True)
class ChangeSource:
    """A source's local rules, and its other records as (subject, record) pairs.

    `version` has the highest epoch and counter in the source. It is None for a source that is known to be
    up to date, such as the site's own log.
    """

    local_rules: Record
    other_records: Iterable[tuple[str, Record]]
    version: Version | None = None

    @classmethod
    def from_records(cls, records: Mapping[str, Record], is_up_to_date: bool = True) -> "ChangeSource":
        versions = (
            []
            if is_up_to_date
            else [change.version for record in records.values() for change in record.values()]
        )
        return cls(
            records.get(fields.LOCAL_RULES, {}),
            [(subject, record) for subject, record in records.items() if subject != fields.LOCAL_RULES],
            None if is_up_to_date else Version(*map(max, zip(LOWEST_VERSION, *versions, strict=True))),
        )

    def predates(self, version: Version) -> bool:
        """Return whether the source ends before `version`.

        A follower's log may have only the station's versions, whose epoch is unrelated, so a higher counter
        also shows that the source is newer.
        """
        return (
            self.version is not None
            and self.version < version
            and (self.version < ZERO_VERSION or self.version.counter < version.counter)
        )


def merge_sources(
    change: RosterTransaction,
    sources: Sequence[ChangeSource],
    on_merge: MergeCallback | None = None,
    is_pending: bool = False,
) -> None:
    """Merge `sources` into the roster without logging them, and call `on_merge` for each changed record.

    The shared data of a roster or source that is older than the latest generation is discarded. With
    `is_pending`, the sources are newer than the roster, whatever it committed while they were being written.
    """
    editor, initial_version = change.records, change.records.state.version
    initial_generation = editor.get_record(fields.LOCAL_RULES).get(fields.GENERATION_FIELD)

    def merge_record(subject: str, record: Record) -> None:
        before, after = editor.merge(
            subject, _drop_legacy_markers(editor.get_record(subject), record).values()
        )
        if on_merge and after != before:
            on_merge(subject, before, after)

    for source in sources:
        merge_record(fields.LOCAL_RULES, source.local_rules)
    generation = editor.get_record(fields.LOCAL_RULES).get(fields.GENERATION_FIELD)
    if (
        generation
        and generation != initial_generation
        and (is_pending or generation.version > initial_version)
    ):
        editor.forget_shared_records()
    for source in sources:
        is_current = not (generation and source.predates(generation.version))
        for subject, record in source.other_records:
            if is_current or not fields.is_shared(subject):
                merge_record(subject, record)
    change.resolve_conflicts()


def _drop_legacy_markers(stored_record: Record, record: Record) -> Record:
    """Return `record` without the unknown legacy values of credentials that `stored_record` has.

    A credential's data never changes, but its legacy version differs from source to source.
    """
    return {
        field: change
        for field, change in record.items()
        if not (
            change.value is UNKNOWN
            and change.version < ZERO_VERSION
            and fields.get_kind(field) in fields.CREDENTIAL_KINDS
            and get_data(stored_record, field)
        )
    }
