import pytest

from scripts.rehearsal.relay import parse_releases


def format_trace(*records):
    return "".join(f"  handgate-300 [000] ..... {time:.6f}: {text}\n" for time, text in records)


HIGH_RECORD, LOW_RECORD = "gpio_value: 529 set 1", "gpio_value: 529 set 0"


def test_microsecond_pulse_is_release_but_gpio_claim_is_not():
    claim_records = [(1, "gpio_direction: 529  in (0)"), (2, "gpio_value: 529 get 1"), (3, LOW_RECORD)]
    assert parse_releases(format_trace(*claim_records)) == []
    assert len(parse_releases(format_trace(*claim_records, (4, HIGH_RECORD), (4.000001, LOW_RECORD)))) == 1


def test_heartbeats_form_one_release_until_they_stop():
    heartbeats = [(time, level) for time in (10.2, 10.4) for level in (LOW_RECORD, HIGH_RECORD)]
    stuck_release, next_release = parse_releases(
        format_trace((10, HIGH_RECORD), *heartbeats, (40, LOW_RECORD), (50, HIGH_RECORD), (50.1, LOW_RECORD))
    )
    assert (stuck_release.dropout_time, stuck_release.fall_time, next_release.dropout_time) == pytest.approx(
        (12.2, 40, 50.1)
    )
