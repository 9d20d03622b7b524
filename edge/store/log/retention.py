"""Pruning of old events.

The signed head records the last pruned event (the base), so the remaining hash chain still verifies.
"""

import time

from edge.domain.events import NewEvent
from edge.domain.hash_chain import ChainPosition, TamperingError
from edge.store.log.corruption import EventPlaceholders, record_corrupt_events
from edge.store.log.writer import AuditLog

BATCH_SIZE = 1000  # Small, because each batch blocks the daemon's writes.


def prune_events(log: AuditLog, through_seq: int) -> int:
    """Delete the events in `log` up to and including `through_seq`, and return the number deleted.

    A corrupt event is first logged in a corruption record. Any other alteration raises `TamperingError`, so
    that pruning does not delete the evidence.
    """
    head = log.get_head()
    base = head.base
    while base.seq < through_seq:
        try:
            base = _prune_batch(log, through_seq, should_log=base == head.base)
        except TamperingError:
            if not record_corrupt_events(log):
                raise
        time.sleep(0.02)  # SQLite's write lock is not fair: let a waiting writer acquire it.
    log.alarms.prune_acknowledged()
    return base.seq - head.base_seq


def _prune_batch(log: AuditLog, through_seq: int, should_log: bool) -> ChainPosition:
    with log.db.write_transaction():
        if should_log:
            log.insert_entries([NewEvent("log_pruned", actor="upkeep", detail={"through": through_seq})])
        head = log.get_head()
        head.require_signed_by(log.signing_context.signer.public_key)
        rows = log.fetch_page(head.base_seq, min(BATCH_SIZE, max(through_seq - head.base_seq, 0)))
        base = EventPlaceholders(log).verify_chain(head.base, rows, [])
        log.db.execute("DELETE FROM events WHERE seq > ? AND seq <= ?", [head.base_seq, base.seq])
        log.sign_head(base, head.tip, head.stretch)
    return base
