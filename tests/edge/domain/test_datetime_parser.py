from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.datetime_parser import DateOrderError, DateTimeParser
from edge.domain.durations import parse_duration, parse_seconds
from edge.errors import HandgateError, InputError

NOW = datetime(2030, 7, 2, 14, 0, tzinfo=UTC)  # Tuesday, 15:00 in London.
LONDON = ZoneInfo("Europe/London")
BACKWARD_PARSER, FORWARD_PARSER = DateTimeParser(NOW, LONDON, "back"), DateTimeParser(NOW, LONDON, "forward")


def format_range(time_range):
    return (
        f"{time_range.first} {time_range.last}"
        if time_range.is_date_range
        else f"{time_range.start:%Y-%m-%d %H:%M}"
    )


@pytest.mark.parametrize(
    "input_text",
    ["2030-03-31", "2030/3/31", "31 March 2030", "31.03.2030", "3/31/2030", " Mar 31, 2030", "20300331",
     "Sunday, 31st of March 2030", "31. 3. 2030", "31-Mar-30", "\uff12\uff10\uff13\uff10-03-31"],
)  # fmt: skip
def test_parser_accepts_common_date_formats(input_text):
    assert (
        BACKWARD_PARSER.parse_start(input_text).to_dates()
        == FORWARD_PARSER.parse_end(input_text).to_dates()
        == (date(2030, 3, 31),) * 2
    )


@pytest.mark.parametrize(
    ("input_text", "expected_backward", "expected_forward"),
    [
        ("today", "2030-07-02 2030-07-02", None),
        ("Tuesday", "2030-07-02 2030-07-02", None),
        ("Jul 2", "2030-07-02 2030-07-02", None),
        ("2029-12", "2029-12-01 2029-12-31", None),
        ("12/2029", "2029-12-01 2029-12-31", None),
        ("February 2028", "2028-02-01 2028-02-29", None),
        ("2031", "2031-01-01 2031-12-31", None),
        ("july", "2030-07-01 2030-07-31", None),
        ("last month", "2030-06-01 2030-06-30", None),
        ("this week", "2030-07-01 2030-07-07", None),
        ("last tuesday", "2030-06-25 2030-06-25", None),
        ("next tue", "2030-07-09 2030-07-09", None),
        ("december", "2029-12-01 2029-12-31", "2030-12-01 2030-12-31"),
        ("31 March", "2030-03-31 2030-03-31", "2031-03-31 2031-03-31"),
        ("29 Feb", "2028-02-29 2028-02-29", "2032-02-29 2032-02-29"),
        ("monday", "2030-07-01 2030-07-01", "2030-07-08 2030-07-08"),
        ("sunday 7pm", "2030-06-30 19:00", "2030-07-07 19:00"),
        ("9am", "2030-07-02 09:00", "2030-07-03 09:00"),
        ("11.30pm", "2030-07-01 23:30", "2030-07-02 23:30"),
        ("friday midnight", "2030-06-29 00:00", "2030-07-06 00:00"),
        ("Tomorrow at noon", "2030-07-03 12:00", None),
        ("2030-07-02T09:00Z", "2030-07-02 10:00", None),
        ("2030-07-02T09:00-05:00", "2030-07-02 15:00", None),
        ("2030-07-02 09:00:00 BST", "2030-07-02 09:00", None),
        ("2030-01-02 09:00 GMT+1", "2030-01-02 08:00", None),
        ("2h", "2030-07-02 13:00", "2030-07-02 17:00"),
        ("7d", "2030-06-25 15:00", "2030-07-09 2030-07-09"),
        ("+1y", "2031-07-02 2031-07-02", None),
        ("3 days ago", "2030-06-29 15:00", None),
        ("now", "2030-07-02 15:00", None),
    ],
)
def test_parser_resolves_partial_input_by_search_direction(input_text, expected_backward, expected_forward):
    assert (
        format_range(BACKWARD_PARSER.parse_start(input_text)),
        format_range(FORWARD_PARSER.parse_end(input_text)),
    ) == (expected_backward, expected_forward or expected_backward)


def test_backward_end_and_forward_start_include_all_of_today():
    assert format_range(BACKWARD_PARSER.parse_end("5pm")) == "2030-07-02 17:00"
    assert format_range(FORWARD_PARSER.parse_start("9am")) == "2030-07-02 09:00"
    assert format_range(FORWARD_PARSER.parse_start("monday")) == "2030-07-08 2030-07-08"


def test_parse_end_resolves_after_start():
    assert (
        format_range(BACKWARD_PARSER.parse_end("friday", BACKWARD_PARSER.parse_start("monday")))
        == "2030-07-05 2030-07-05"
    )
    assert (
        format_range(FORWARD_PARSER.parse_end("5pm", FORWARD_PARSER.parse_start("friday 9am")))
        == "2030-07-05 17:00"
    )


@pytest.mark.parametrize(
    "input_text",
    ["", "7", "10.30", "2030-03-31 10.30", "01/02/2030", "30-03-31", "31/12/30", "2030-02-30", "9:00 XYZ",
     "0001-01-01", "9999-12-31 23:59-10:00", "09:00-12:00", "9:00 10:00", "9am-5pm", "monday 2030-03-31",
     "monday tuesday", "monday in march", "march 9am", "Jan-27", "47573", "+1m", "1.5y", "99999999999d",
     "monday 5", "monday 9:00 -12", "9:00 +100", "-9:00", "08:00 -10:00", "2030-03-31 9:00 -17:00",
     "2030-03-31 9:00:00-17:00", "2030-03-31 09-11", "2030-03-31T10.30", "20300331 1030.5", "Dec 24-26",
     "December 24 - 31", "Dec 24/26",
     "today tomorrow", "2030-03-31 5m", "next", "+1y6m", "1m 15d", "x" * 1000],
)  # fmt: skip
def test_parser_rejects_ambiguous_or_invalid_input(input_text):
    with pytest.raises(HandgateError):
        FORWARD_PARSER.parse_end(input_text)


def test_dst_transition_day_spans_23_hours():
    time_range = BACKWARD_PARSER.parse_start("2030-03-31")
    assert time_range.end.astimezone(UTC) - time_range.start.astimezone(UTC) == timedelta(hours=23)


def test_ambiguous_date_raises_date_order_error():
    with pytest.raises(DateOrderError):
        FORWARD_PARSER.parse_end("01/02/2030")


@settings(derandomize=True, deadline=None)
@given(
    st.dates(date(2000, 1, 1), date(2060, 1, 1)), st.sampled_from(["%d/%m/%Y", "%d.%m.%y", "%m/%d/%Y", "%F"])
)
def test_date_round_trips_with_explicit_date_order(day, date_format):
    time_parser = DateTimeParser(
        NOW, LONDON, "forward", "month-first" if date_format.startswith("%m") else "day-first"
    )
    assert time_parser.parse_end(day.strftime(date_format)).to_dates() == (day, day)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"0123456789-/.: +TZ", "pm", "mon", "jan", "today", "2030", "d", "last "])))
def test_arbitrary_input_parses_or_raises_handgate_error(tokens):
    try:
        time_range = BACKWARD_PARSER.parse_end("".join(tokens))
    except HandgateError:
        return
    assert time_range.start <= time_range.end


def test_duration_requires_unit():
    duration_texts = ("90s", "20 minutes", "20m", "1h 30m", "0.5H", "1w")
    assert list(map(parse_seconds, duration_texts)) == [90, 1200, 1200, 5400, 1800, 604800]
    assert date(2028, 2, 29) + parse_duration("+1y") == date(2029, 2, 28)
    for input_text in ("20", "0s", "-5m", "2 months", "1,5h", ""):
        with pytest.raises(HandgateError):
            parse_seconds(input_text)


@pytest.mark.parametrize(
    "input_text",
    ["2030-07-02 10:30 +01:00", "2030-07-02 04:30 -05:00", "2030-07-02 04:30:00-05", "2030-07-02 04:30-0500",
     "2030-07-02 09:30 GMT", "2030-07-02 9:30 am utc", "2030-07-02 10:30 bst", "2030-07-02 15:00 UTC+5:30",
     "2030-07-02 11:30 Europe/Paris", "20300702T093000Z", "2030-07-02T0930Z", "2030-07-02T09:30:00.000Z",
     "Tue, 02 Jul 2030 11:30:00 +0200", "Tue Jul 2 09:30:00 UTC 2030", "Monday 2030-07-01 23:30 -10:00",
     "10:30 UTC +1", "10:30a", "2030-07-02 1030", "2 Jul 2030;10:30:0", "'2030-07-02 10:30", "Jul-2 10:30",
     "2030 - 07 - 02 10:30", "Jul-02-30 10:30", "10:30 at 2 Jul", "10:30 on 2 July 2030",
     "10:30 July 2", "10:30 today", "10.30 a.m. tuesday"],
)  # fmt: skip
def test_zone_or_offset_determines_the_instant(input_text):
    assert FORWARD_PARSER.parse_start(input_text).start == datetime(2030, 7, 2, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("input_text", "expected_message"),
    [
        ("12/01/2031 17:00", "12 January or 1 December"),
        ("12/01/2031 5:00 PM +01:00", "12 January or 1 December"),
        ("03/27", "the day or the year"),
        ("2030-10-27 01:30", r"occurs twice.*'2030-10-27T01:30\+01:00' or '2030-10-27T01:30\+00:00'"),
        ("2030-03-31 01:30", r"does not occur.*'2030-03-31T01:30\+00:00' or '2030-03-31T01:30\+01:00'"),
        ("2030-03-31 01:30 BST", "does not occur"),
        ("2030-11-03 01:30 America/New_York", "occurs twice.*-04:00' or .*-05:00'"),
        ("2030-07-02 09:00 IST", "IST could be another time zone, or a mistake for this site's BST"),
        ("2030-01-02 09:00 BST", "BST could be another time zone, or a mistake for this site's GMT"),
        ("2030-07-02 09:00 Europe/Atlantis", "not a time zone"),
        ("2030-07-02 13:00 am", "invalid time of day"),
        ("2030-00", "no such date"),
    ],
)
def test_error_names_both_readings(input_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        FORWARD_PARSER.parse_end(input_text)


def test_repeated_hour_is_searched_by_instant():
    first_instant = datetime(2030, 10, 27, 0, 45, tzinfo=UTC)  # 01:45 BST.
    time_parser = DateTimeParser(first_instant, LONDON, "forward")
    start = time_parser.parse_start("01:45 BST")
    assert start.start.timestamp() == first_instant.timestamp()
    assert time_parser.parse_end("01:15 GMT", start).end.timestamp() == first_instant.timestamp() + 1800
    with pytest.raises(InputError, match="occurs twice"):
        time_parser.parse_end("01:15")
    # A repeated hour on a day that the search does not select is irrelevant.
    next_day_parser = DateTimeParser(first_instant + timedelta(hours=12), LONDON, "forward")
    assert format_range(next_day_parser.parse_end("01:15")) == "2030-10-28 01:15"


@settings(derandomize=True, deadline=None, max_examples=600)
@given(
    numbers=st.tuples(*[st.integers(1, 12) | st.integers(1, 31)] * 2),
    year=st.integers(2000, 2060),
    date_format=st.sampled_from(
        ["{0}/{1}/{2}", "{0:02}/{1:02}/{2}", "{0:02}.{1:02}.{2}", "{0}-{1}-{2}", "{0}. {1}. {2}",
         "{0} {1} {2}", "{0} / {1} / {2}", "{0}/{1} {2}", "{0:02}/{1:02}/{3:02}", "{0}.{1}.{3:02}"]
    ),
    template=st.sampled_from(
        ["{}", "{} 23:59:59", "{} 9:05", "{} 11:59 PM", "{}, 5pm", "{} at noon", "{} noon",
         "{}T17:00:00.5", "17:00 {}",
         "{} 17:00 UTC", "{} 17:00:00+02:00", "{} 5:00 am -0300", "{} 12:00 Europe/Paris"]
    ),
    date_order=st.sampled_from(["day-first", "month-first", None]),
)  # fmt: skip
def test_date_is_never_read_in_another_order(numbers, year, date_format, template, date_order):
    input_text = template.format(date_format.format(*numbers, year, year % 100))
    valid_dates = set()
    for order, (day, month) in (("day-first", numbers), ("month-first", numbers[::-1])):
        if date_order == order or (date_order is None and "{3" not in date_format):
            with suppress(ValueError):
                valid_dates.add(date(year, month, day))
    time_parser = DateTimeParser(NOW, LONDON, "forward", date_order)
    if len(valid_dates) == 1:
        assert {time_parser.parse_end(input_text).start.date()} == valid_dates
    else:
        with pytest.raises(InputError):
            time_parser.parse_end(input_text)
