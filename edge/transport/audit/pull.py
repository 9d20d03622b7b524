"""Pulling one door's log into the auditor's archive.

A pull checks the door's key, rechecks the previously pulled events, then fetches and verifies the new events.
"""

from contextlib import closing
from dataclasses import dataclass, field

from edge.domain.events import EVENT_CORRUPT, LOG_BROKEN, RESTORED, UNREADABLE, StoredEvent
from edge.domain.hash_chain import ChainPosition, Head, TamperingError, verify_chain
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.errors import InputError
from edge.store.audit_archive.archive import AuditArchive, PinnedDoor
from edge.store.log.corruption import parse_corruption_records
from edge.store.log.reader import MAX_SEQ
from edge.store.log.verify import describe_break
from edge.transport.audit.client import AuditClient
from edge.transport.audit.protocol import MAX_PAGE_SIZE, MAX_RECHECK_EVENTS, LogState

_TYPE_COLUMN = StoredEvent._fields.index("type")


@dataclass(frozen=True)
class PullTarget:
    """A door to pull from.

    `fingerprint` identifies the door's TLS certificate, and `key` is the door's public signing key. If either
    field is None, the value pinned in the archive is used.
    """

    url: str
    fingerprint: str | None = None
    key: str | None = None


@dataclass
class PullResult:
    """The outcome of a pull from one door.

    `key` is the door's public signing key, and `new_events` is the number of events pulled. `restores` and
    `problems` are messages for the auditor.
    """

    door: str
    url: str
    key: str
    new_events: int
    last_seq: int
    restores: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Findings that did not stop the pull.


def pull_door(
    archive: AuditArchive,
    target: PullTarget,
    tokens: str,
    *,
    quick: bool = False,
    track_progress: ProgressCallback = ignore_progress,
) -> PullResult:
    """Pull the new events of `target` into `archive`. Raise TamperingError if verification fails.

    `tokens` contains the doors' bearer tokens, and `track_progress` reports progress. With `quick`, the door
    does not rehash the events that were pulled before.
    """
    fingerprint = target.fingerprint or next(
        (pinned_door.fingerprint for pinned_door in archive.list_doors() if pinned_door.url == target.url),
        None,
    )
    if not fingerprint:
        raise InputError("the first pull from a door needs --fingerprint, as `audit token create` printed it")
    with closing(AuditClient(target.url, fingerprint, tokens)) as client:
        while True:
            state = client.fetch_log_state()
            door = _pin_door(archive, target, fingerprint, state)
            is_resumed = archive.find_unverified_range(door) is not None
            try:
                return _PullSession(archive, client, door, state, track_progress).run(quick)
            except TamperingError as error:
                archive.delete_unverified_events(door)
                # Retry if a restore may have invalidated an interrupted pull, or the door has just pruned.
                if not is_resumed and client.fetch_log_state().head.base_seq <= state.head.base_seq:
                    finding = f"the door's history was rewritten or truncated: {error}"
                    archive.record_finding(door, finding)
                    raise TamperingError(finding) from error


def _pin_door(archive: AuditArchive, target: PullTarget, fingerprint: str, state: LogState) -> PinnedDoor:
    """Check `state.head.key` against `target.key`, or else the pinned key, and pin the door in `archive`.

    If neither key exists, the door's key is trusted on first use, because the certificate's `fingerprint` is
    pinned.
    """
    doors, offered_key = archive.list_doors(), state.head.key
    pinned_keys = [door.key for door in doors if door.fingerprint == fingerprint]
    pinned_keys = pinned_keys or [door.key for door in doors if door.url == target.url]
    expected_keys = [target.key] if target.key else pinned_keys
    if expected_keys and offered_key not in expected_keys:
        raise TamperingError(
            f"the door's key is {offered_key}, not {expected_keys[0]}: if it was set up anew, use --door-key"
        )
    return archive.pin_door(state.door, target.url, fingerprint, offered_key, state.time_zone)


class _PullSession:
    """One attempt to fetch and verify a door's log, up to the signed head in `state`."""

    def __init__(
        self,
        archive: AuditArchive,
        client: AuditClient,
        door: PinnedDoor,
        state: LogState,
        track_progress: ProgressCallback,
    ) -> None:
        self._archive, self._client, self._door = archive, client, door
        self._state, self._track_progress = state, track_progress
        self._head = Head(**state.head.model_dump())

    def run(self, quick: bool) -> PullResult:
        head, previous_head = self._head, self._door.head
        head.require_signed_by(self._door.key)
        head.require_seq_range(self._state.first, self._state.last)
        common_position = self._find_common_position()
        start = common_position if common_position and common_position.seq >= head.base_seq else head.base
        if not quick:
            self._verify_pulled_events(start)
        self._fetch_events(start)
        names = self._client.fetch_names()
        result = PullResult(self._state.door, str(self._door.url), head.key, head.seq - start.seq, head.seq)
        result.restores = self._describe_restores(common_position)
        result.problems = [
            describe_break(event.seq) for event in self._archive.get_unverified_events(self._door, LOG_BROKEN)
        ]
        result.problems += self._describe_corruption()
        if previous_head and common_position and common_position.seq < head.base_seq:
            result.problems.append(
                f"the door pruned events {common_position.seq + 1} to {head.base_seq} before they were pulled"
            )
        elif previous_head and not common_position:
            result.problems.append(
                "the door no longer holds any event that was pulled before, so a gap is possible"
            )
        self._archive.mark_verified(self._door, head, names, result.restores + result.problems)
        if erased_ids := sorted(self._archive.get_erased_ids() & names.keys()):
            result.problems.append(
                f"the door holds people who were erased: erase {', '.join(erased_ids[:20])} there"
            )
        return result

    def _find_common_position(self) -> ChainPosition | None:
        """Return the position of the last archived event that the door should still have, or None.

        Raise TamperingError if the log was rolled back without a restore.
        """
        head, previous_head = self._head, self._door.head
        if previous_head is None:
            return None
        if head.stretch == previous_head.stretch:
            if head.seq < previous_head.seq:
                raise TamperingError(f"it ends at event {head.seq}, and it had reached {previous_head.seq}")
            return previous_head.tip
        if self._archive.find_last_verified(self._door, head.stretch, MAX_SEQ):
            raise TamperingError("it has reverted to a log segment from before its last restore")
        end_seq = MAX_SEQ
        for segment_id, first_seq in sorted(self._state.stretches.items(), key=lambda item: -item[1]):
            if position := self._archive.find_last_verified(self._door, segment_id, end_seq):
                return position
            end_seq = first_seq
        return None

    def _verify_pulled_events(self, start: ChainPosition) -> None:
        position = self._head.base
        page_starts = range(position.seq, start.seq, MAX_RECHECK_EVENTS)
        for _ in self._track_progress(page_starts, "Checking earlier events", len(page_starts)):
            position = self._client.verify_remote_page(position, start.seq)
        if position != start:
            raise TamperingError(f"the events up to {start.seq} are not those that were pulled before")

    def _fetch_events(self, start: ChainPosition) -> None:
        position, head = start, self._head
        if unverified_range := self._archive.find_unverified_range(self._door):
            if unverified_range[0] > start.seq + 1:
                raise TamperingError("an unfinished pull began past the last shared event")
            position = unverified_range[1]
        with closing(self._client.iter_pages(position.seq, head.seq)) as pages:
            page_count = (head.seq - position.seq) // MAX_PAGE_SIZE + 1
            for rows in self._track_progress(pages, "Pulling", page_count):
                position = verify_chain(
                    position, rows, [], {row[0] for row in rows if row[_TYPE_COLUMN] == UNREADABLE}
                )
                self._archive.add_events(self._door, rows)
        head.require_tip(position)

    def _describe_corruption(self) -> list[str]:
        """Return a message for each corrupt event that the door reports in this pull.

        The door sends an `unreadable` placeholder in place of a corrupt event. Raise `TamperingError` if a
        placeholder has no matching corruption record later in the signed log.
        """
        corruption_records = parse_corruption_records(
            self._archive.get_unverified_events(self._door, EVENT_CORRUPT)
        )
        placeholder_seqs = {
            event.seq for event in self._archive.get_unverified_events(self._door, UNREADABLE)
        }
        if unreported_seqs := placeholder_seqs.difference(corruption_records):
            raise TamperingError(f"event {min(unreported_seqs)} was edited, inserted or moved")
        # Rewriting the hash chain up to an event makes the next event look corrupt. Comparing with the
        # archived hashes detects such a rewrite.
        preceding_seqs = [
            seq - 1
            for seq in corruption_records
            if seq - 1 > self._head.base_seq and seq - 1 not in corruption_records
        ]
        for seq, hashes in self._archive.get_hashes(self._door, preceding_seqs).items():
            corruption_records[seq + 1].require_previous_hash(*hashes)
        return [
            f"event {seq} was corrupted or edited at the door: "
            + (
                "it is lost, and those before it in this pull are not proven"
                if seq in placeholder_seqs
                else "this file is unharmed"
            )
            for seq in sorted(corruption_records)
        ]

    def _describe_restores(self, common_position: ChainPosition | None) -> list[str]:
        messages = [
            f"restored at {event.time}, which starts a new stretch at event {event.seq}"
            for event in self._archive.get_unverified_events(self._door, RESTORED)
        ]
        previous_head = self._door.head
        if previous_head and common_position and common_position != previous_head.tip:
            messages.append(
                f"the door lost what followed event {common_position.seq}, up to {previous_head.seq}: "
                "this file keeps it"
            )
        return messages
