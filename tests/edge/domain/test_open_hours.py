from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.open_hours import OpenHours
from edge.domain.policy import Rules
from edge.domain.schedule import DAY_NAMES, HOLIDAY, Holiday, Window, is_within_schedule, parse_window

LONDON = ZoneInfo("Europe/London")  # In 2030, the clocks change at 01:00 UTC on 31 March and 27 October.
HOLIDAYS = {"Closed": Holiday(date(2030, 1, 9), date(2030, 1, 9))}  # A Wednesday.


def parse_utc(text):
    return text and datetime.fromisoformat(f"2030-{text}Z")


def find_period(windows, now):
    return OpenHours("shop").find_period(Rules(schedules={"shop": windows}, holidays=HOLIDAYS), now, LONDON)


@pytest.mark.parametrize(
    ("schedule", "last_entry", "ended_day", "now", "expected_unlocked"),
    [
        ("daily 20:00-02:00", "01-07 01:30", None, "01-07 01:59", True),
        ("daily 20:00-02:00", "01-07 01:30", None, "01-07 20:30", False),
        ("daily 20:00-02:00", "01-07 02:10", None, "01-07 20:30", False),
        ("daily 20:00-02:00", "01-07 17:00", None, "01-08 01:00", True),
        ("daily 00:00-06:00", "01-07 23:50", None, "01-08 00:10", True),
        ("daily 20:00-24:00; daily 00:00-02:00", "01-07 23:00", None, "01-08 00:05", True),
        ("mon 20:00-03:00; tue 02:00-09:00; tue 04:00-05:00", "01-07 21:00", None, "01-08 08:00", True),
        ("fri 18:00-24:00; sat 00:00-24:00; sun 00:00-06:00", "01-04 19:00", None, "01-06 05:00", True),
        ("daily 08:00-12:00; daily 13:00-18:00", "01-07 11:59", None, "01-07 13:00", False),
        ("daily 08:00-12:00; daily 13:00-18:00", "01-07 12:00", None, "01-07 13:00", True),
        ("daily 08:00-18:00", "01-08 09:00", None, "01-07 09:00", False),  # The clock was set back.
        # A holiday.
        ("daily 20:00-02:00", "01-08 21:00", None, "01-09 01:00", True),
        ("daily 20:00-02:00", "01-09 19:00", None, "01-09 21:00", False),
        ("daily 20:00-24:00; holidays 00:00-04:00", "01-08 21:00", None, "01-09 03:00", True),
        # A schedule that never closes has one period per day.
        ("daily 00:00-24:00", "02-07 00:10", None, "02-07 23:59", True),
        ("daily 00:00-24:00", "02-07 23:50", None, "02-08 00:00", False),
        ("daily 00:00-24:00", "02-08 09:00", "02-07", "02-08 09:00", True),
        # Daylight saving time.
        ("daily 20:00-01:30", "03-30 21:00", None, "03-31 00:59", True),
        ("daily 20:00-01:30", "03-30 21:00", None, "03-31 01:00", False),
        ("daily 20:00-01:30", "10-26 21:00", None, "10-27 00:29", True),
        ("daily 20:00-01:30", "10-26 21:00", None, "10-27 01:10", False),
        ("daily 20:00-02:00", "10-26 21:00", None, "10-27 01:59", True),
        ("daily 20:00-02:00", "10-27 01:30", None, "10-27 20:00", False),
        # An early end.
        ("daily 20:00-02:00", "01-08 00:30", "01-07", "01-08 01:00", False),
        ("daily 20:00-02:00", "01-08 19:00", "01-07", "01-08 20:00", True),
        ("daily 08:00-12:00; daily 13:00-18:00", "01-07 13:10", "01-07", "01-07 13:20", False),
    ],
)
def test_first_entry_applies_to_one_period_and_early_end_to_one_day(
    schedule, last_entry, ended_day, now, expected_unlocked
):
    period = find_period([*map(parse_window, schedule.split(";"))], parse_utc(now))
    is_unlocked = period and OpenHours("shop").should_unlock(
        period, parse_utc(last_entry), ended_day and date.fromisoformat(f"2030-{ended_day}")
    )
    assert bool(is_unlocked) == expected_unlocked


WINDOWS = st.builds(
    Window,
    st.sets(st.sampled_from([*DAY_NAMES, HOLIDAY]), min_size=1).map(tuple),
    st.sampled_from(range(0, 1440, 30)),
    st.sampled_from(range(30, 1441, 30)),
).filter(lambda window: window.start != window.end)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(WINDOWS, max_size=4), st.integers(0, 10 * 48))
def test_periods_cover_exactly_the_schedule(windows, half_hour_count):
    now = datetime(2030, 1, 4, tzinfo=UTC) + timedelta(minutes=30 * half_hour_count)
    assert bool(find_period(windows, now)) == is_within_schedule(windows, now.astimezone(LONDON), HOLIDAYS)


def test_formatted_hours_are_accepted_as_input():
    for start in range(0, 1440, 30):
        for end in set(range(30, 1441, 30)) - {start}:
            window = Window(("monday",), start, end)
            assert parse_window(f"mon {window.format_hours()}") == window
