import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.cards import get_card_value, parse_card
from edge.errors import HandgateError
from hw.osdp.cards import CARD_FORMATS, Card


@pytest.mark.parametrize(
    "input_text",
    [
        *("12:3456", "012,03456", "12 3456", "26:12:3456", "0000789888", "0000789888 012,03456"),
        *("0xc0d80", "00:0c:0d:80", "789888", "789888.0", "789,888", "789 888", "7.89888E+05"),
        *("7,89888E+05", "'0000789888"),
    ],
)
def test_parse_card_accepts_equivalent_notations(input_text):
    assert parse_card(input_text, from_sheet=True) == Card("26", 12, 3456)


@pytest.mark.parametrize(
    ("input_text", "expected_message"),
    [
        ("1.23457E+11", "rounded"),
        ("7.9E+05", "rounded"),
        ("36120948571234500", "rounded"),
        ("12,345", "FACILITY:NUMBER"),
        ("2.9", "FACILITY:NUMBER"),
        ("2030-12-01", "FACILITY:NUMBER"),
        ("12:34:00", "FACILITY:NUMBER"),
        ("0000789888 012,03457", "do not agree"),
        ("300:1", "at most 255"),
        ("9" * 30, "too large"),
        ("000C0D80", "either hexadecimal or a mistyped decimal"),
        ("0000000000", "not a card number"),
        ("0:0", "not a card number"),
    ],
)
def test_parse_card_rejects_rounded_or_ambiguous_number(input_text, expected_message):
    with pytest.raises(HandgateError, match=expected_message) as exc_info:
        parse_card(input_text, from_sheet=True)
    assert input_text not in str(exc_info.value)


@pytest.mark.parametrize(
    ("input_text", "base", "expected_value"),
    [
        *(("00123456", None, 123456), ("00123456", 10, 123456), ("00123456", 16, 0x123456)),
        *(("c0d80", 16, 0xC0D80), ("0xc0d80", 10, 0xC0D80), ("12:3456", 16, 0xC0D80)),
        *(("12 34 56 78", None, 0x12345678), ("12:34:56:78", 16, 0x12345678)),
    ],
)
def test_bare_number_is_read_only_in_the_given_base(input_text, base, expected_value):
    assert get_card_value(parse_card(input_text, base=base)) == expected_value


@pytest.mark.parametrize(
    ("input_text", "base"),
    [
        *(("000C0D80", 10), ("12 34 56 78", 10), ("789,888", 16), ("7.89888E+05", 16), ("789888.0", 16)),
        *(("12:34", 16), ("26:12:34", 16), ("0012 3456", 16), ("0000789888 012,03456", 16)),
    ],
)
def test_notation_of_the_other_base_is_rejected(input_text, base):
    with pytest.raises(HandgateError):
        parse_card(input_text, base=base)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.sampled_from(sorted(CARD_FORMATS)), st.data())
def test_stored_and_printed_notations_round_trip(card_format, data):
    card = Card(
        card_format,
        *(data.draw(st.integers(min(bits, 1), 2**bits - 1)) for bits in CARD_FORMATS[card_format][:2]),
    )
    assert parse_card(str(card)) == parse_card(f"{get_card_value(card):010}", card_format) == card
