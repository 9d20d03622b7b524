"""Deletion of unused hand templates. The person's name, access rights and other credentials remain."""

from datetime import UTC, date, datetime, timedelta

from edge.clock import format_timestamp
from edge.store.log.expiry import MAX_CLOCK_STEP_DAYS, ExpiryCutoff
from edge.store.roster.replication_state import get_usage_complete_until
from edge.store.roster.roster import Roster


def purge_unused_hands(
    roster: Roster, now: datetime, retention_days: int, cutoff: ExpiryCutoff | None
) -> None:
    """Delete the hands of people who have been idle for longer than `retention_days`.

    `now` must come from a trusted clock. `cutoff` is the result of `find_expiry_cutoff` for `retention_days`.
    """
    with roster.change(actor="upkeep") as change:
        # Restart the idle period if it began under a clock that was untrusted or fast.
        sql = "UPDATE people SET idle_since = ? WHERE date(idle_since) IS NULL OR idle_since > ?"
        roster.db.execute(
            sql, [format_timestamp(now), format_timestamp(now + timedelta(days=MAX_CLOCK_STEP_DAYS))]
        )
        if not cutoff or not (usage_complete_until := get_usage_complete_until(roster, now)):
            return
        # `last_used` and `enrolled` must also have expired, in case `idle_since` is corrupt.
        sql = """SELECT h.id, date(p.idle_since), date(p.last_used), date(h.enrolled)
                 FROM hands h JOIN people p ON p.id = h.person WHERE p.idle_since < ?"""
        today = now.astimezone(UTC).date()
        idle_cutoff = format_timestamp(usage_complete_until - timedelta(days=retention_days))
        for hand_id, *date_strings in roster.db.fetch_all(sql, [idle_cutoff]):
            if all(
                cutoff.is_expired(day) or day > today
                for day in map(date.fromisoformat, filter(None, date_strings))
            ):
                change.remove_hand(hand_id, "unused")
