"""Verification of the whole log against the door's public key."""

from edge.domain.hash_chain import Head, TamperingError
from edge.domain.progress import ProgressCallback, ignore_progress
from edge.store.log.corruption import EventPlaceholders
from edge.store.log.reader import PAGE_SIZE, AuditReader


class CorruptEventsError(TamperingError):
    """The log verifies except for events that have corruption records."""


def describe_break(seq: int) -> str:
    return f"before event {seq} the door found that its log had been altered: earlier events are not proven"


def verify_log(log: AuditReader, public_key: str, progress: ProgressCallback = ignore_progress) -> Head:
    """Verify the hash chain of `log`, and return its head, which must be signed by `public_key`.

    Raise `TamperingError` at the first fault. `progress` wraps the iteration over the pages.
    """
    while True:
        head, first_seq, last_seq = log.get_head_and_seq_range()
        head.require_signed_by(public_key)
        head.require_seq_range(first_seq, last_seq)
        try:
            _verify_chain_to_head(head, log, progress)
        except TamperingError:
            if log.get_head().base == head.base:  # Otherwise rows were pruned concurrently, so retry.
                raise
        else:
            return head


def _verify_chain_to_head(head: Head, log: AuditReader, progress: ProgressCallback) -> None:
    end, placeholders = head.base, EventPlaceholders(log)
    break_seqs: list[int] = []
    page_count = (head.seq - head.base_seq) // PAGE_SIZE + 1
    for rows in progress(log.iter_pages(head.base_seq, head.seq), "Verifying", page_count):
        end = placeholders.verify_chain(end, rows, break_seqs)
    head.require_tip(end)
    if break_seqs:
        raise TamperingError(describe_break(break_seqs[-1]))
    if seq := log.find_day_index_mismatch(head.seq, list(placeholders)):
        raise TamperingError(f"the index of days was altered, so a search by time would miss event {seq}")
    if corrupt_seqs := [seq for seq in sorted(placeholders) if seq > head.base_seq]:
        raise CorruptEventsError(
            f"{_describe_seqs(corrupt_seqs)} corrupted or edited, so only later events are proven"
        )


def _describe_seqs(seqs: list[int]) -> str:
    return (
        f"event {seqs[0]} was" if len(seqs) == 1 else f"{len(seqs)} events from {seqs[0]} to {seqs[-1]} were"
    )
