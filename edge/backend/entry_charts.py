"""The log page's charts of entries, for the days and the door of a filter."""

from collections import Counter
from datetime import date, datetime, timedelta

from pydantic import BaseModel

from edge.backend.request_context import RequestContext
from edge.operations.activity import WINDOW_DAYS
from edge.operations.event_search import EventFilter

# (name, most days, length of the ISO date's prefix that identifies a period), shortest period first.
_PERIODS = (("day", 92, 10), ("month", 5 * 366, 7), ("year", date.max.toordinal(), 4))


class EntryCharts(BaseModel):
    """Everyone's entries from `first_day` through `last_day`, including releases from the desk."""

    first_day: date
    last_day: date
    door: str | None
    period: str  # A name in `_PERIODS`.
    period_counts: dict[str, int]  # By the ISO date of each period's first charted day.
    hourly_counts: list[int]


def build_entry_charts(context: RequestContext, event_filter: EventFilter) -> EntryCharts:
    """Chart the local days of `event_filter`, or the last `WINDOW_DAYS` days if it has no limits."""
    counts_by_day, zone = context.state.log_index.get_entry_counts(event_filter.door), context.site.zone
    last_day = today = context.site.clock.now().astimezone(zone).date()
    if event_filter.until:  # This limit is exclusive.
        last_day = (datetime.fromisoformat(event_filter.until) - timedelta.resolution).astimezone(zone).date()
    if event_filter.since:
        first_day = datetime.fromisoformat(event_filter.since).astimezone(zone).date()
    elif event_filter.until:
        first_day = min([*counts_by_day, last_day])
    else:
        first_day = today - timedelta(WINDOW_DAYS - 1)
    last_day = max(first_day, min(last_day, max([*counts_by_day, today])))
    day_count = (last_day - first_day).days + 1
    period, prefix_length = next(
        (name, length) for name, max_days, length in _PERIODS if day_count <= max_days
    )
    period_starts: dict[str, str] = {}
    period_counts, hourly_counts = Counter[str](), [0] * 24
    for day in (first_day + timedelta(offset) for offset in range(day_count)):
        period_start = period_starts.setdefault(day.isoformat()[:prefix_length], day.isoformat())
        period_counts[period_start] += sum(day_counts := counts_by_day.get(day, ()))
        for hour, entry_count in enumerate(day_counts):
            hourly_counts[hour] += entry_count
    return EntryCharts(
        first_day=first_day,
        last_day=last_day,
        door=event_filter.door,
        period=period,
        period_counts=period_counts,
        hourly_counts=hourly_counts,
    )
