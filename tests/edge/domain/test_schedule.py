from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.schedule import DAY_NAMES, HOLIDAY, Holiday, Window, is_within_schedule, parse_window
from edge.errors import HandgateError

LONDON = ZoneInfo("Europe/London")


def is_open_at(window_text, timestamp, **holidays):
    return is_within_schedule([parse_window(window_text)], datetime.fromisoformat(timestamp), holidays)


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("mon-fri 08:00-18:00", "mon,tue,wed,thu,fri 08:00-18:00"),
        (" Monday to Friday: 8.00 \u2013 18.00 ", "mon,tue,wed,thu,fri 08:00-18:00"),
        ("weekdays 8am-6pm", "mon,tue,wed,thu,fri 08:00-18:00"),
        ("Sat, Sun 10pm to 6am", "sat,sun 22:00-06:00"),
        ("fri-mon 22-6", "mon,fri,sat,sun 22:00-06:00"),
        ("Tues; Thurs 12am-12pm", "tue,thu 00:00-12:00"),
        ("weekend,holiday 00:00-00:00", "sat,sun,holiday 00:00-24:00"),
        ("sun 09:00-05:00", "sun 09:00-05:00"),
        ("sat 8-12", "sat 08:00-12:00"),
        ("sat 9-5pm", "sat 09:00-17:00"),
    ],
)
def test_parse_window_accepts_common_formats(input_text, expected):
    assert str(parse_window(input_text)) == expected


@pytest.mark.parametrize(
    "input_text",
    [
        "",
        "mon",
        "08:00-18:00",
        "t 8-18",
        "mon 8:00-8:00",
        "mon 8:00-25:00",
        "mon 8:61-9",
        "mon 9-5",
        "mon 1-5pm",
        "mon 1-5",
        "mon 2pm-6",
        "mon 6pm-12",
        "fri 10-2am",
    ],
)
def test_parse_window_rejects_ambiguous_or_invalid_input(input_text):
    with pytest.raises(HandgateError):
        parse_window(input_text)


@settings(derandomize=True, max_examples=50)
@given(
    st.sets(st.sampled_from([*DAY_NAMES, HOLIDAY]), min_size=1), st.integers(0, 1439), st.integers(1, 1439)
)
def test_window_round_trips_through_stored_text(days, start, duration_minutes):
    sorted_days = tuple(day for day in (*DAY_NAMES, HOLIDAY) if day in days)
    window = Window(sorted_days, start, (start + duration_minutes - 1) % 1440 + 1)
    assert parse_window(str(window), is_24_hour=True) == window


def test_window_includes_start_and_excludes_end():
    results = [
        is_open_at("mon 08:00-18:00", f"2030-01-07 {time}") for time in ("07:59", "08:00", "17:59", "18:00")
    ]
    assert results == [False, True, True, False]


def test_overnight_window_belongs_to_start_day():
    assert is_open_at("fri 22:00-06:00", "2030-01-11 23:00")
    assert is_open_at("fri 22:00-06:00", "2030-01-12 05:59")
    assert not is_open_at("fri 22:00-06:00", "2030-01-11 05:00")
    assert not is_open_at("fri 22:00-06:00", "2030-01-12 23:00")


def test_holiday_overrides_weekday_but_not_previous_overnight_window():
    tuesday_holiday = Holiday(date(2030, 1, 1), date(2030, 1, 1))
    assert not is_open_at("daily 08:00-18:00", "2030-01-01 12:00", new_year=tuesday_holiday)
    assert is_open_at("holidays 10:00-14:00", "2030-01-01 12:00", new_year=tuesday_holiday)
    assert is_open_at("daily 22:00-06:00", "2030-01-01 03:00", new_year=tuesday_holiday)
    assert not is_open_at("daily 22:00-06:00", "2030-01-02 03:00", new_year=tuesday_holiday)


def test_yearly_holiday_spans_year_boundary():
    holiday = Holiday(date(2030, 12, 24), date(2031, 1, 2), yearly=True)
    days = [date(2040, 12, 23), date(2040, 12, 24), date(2041, 1, 2), date(2041, 1, 3)]
    assert [holiday.contains_date(day) for day in days] == [False, True, True, False]


@pytest.mark.parametrize(("saturday", "expected_hours"), [(date(2030, 3, 30), 7), (date(2030, 10, 26), 9)])
def test_overnight_window_uses_local_time_across_dst_transition(saturday, expected_hours):
    noon = datetime(saturday.year, saturday.month, saturday.day, 12, tzinfo=UTC)
    local_times = [(noon + timedelta(hours=hour)).astimezone(LONDON) for hour in range(24)]
    windows = [parse_window("sat 22:00-06:00")]
    assert sum(is_within_schedule(windows, local_time, {}) for local_time in local_times) == expected_hours
