import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from osdp import BuzzerControlCode, LEDColor, TemporaryLEDControlCode, commands

from hw.osdp.cards import CARD_FORMATS
from hw.osdp.indicators import IndicatorState


def encode_bit_string(format_name, facility, number):
    card_format = CARD_FORMATS[format_name]
    bit_string = "".join(f"{byte:08b}" for byte in card_format.encode(facility, number))
    assert set(bit_string[card_format.bit_count :]) <= {"0"}
    return bit_string[: card_format.bit_count]


@pytest.mark.parametrize(
    ("format_name", "facility", "number", "expected"),
    [
        ("26", 1, 1, "1 00000001 0000000000000001 0"),
        ("26", 12, 3456, "0 00001100 0000110110000000 1"),
        ("32", 0, 0x80000001, "10000000 00000000 00000000 00000001"),
        ("34", 1, 3, "1 0000000000000001 0000000000000011 1"),
        ("35", 1, 1, "1 1 000000000001 00000000000000000001 1"),
        ("37", 0, 1 << 17, "1 0000000000000000 0100000000000000000 0"),  # Both parity bits cover this bit.
        ("37-plain", 0, 1, "0" + "0" * 34 + "1 0"),
    ],
)
def test_card_encoding_matches_known_vectors(format_name, facility, number, expected):
    assert encode_bit_string(format_name, facility, number) == expected.replace(" ", "")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from([("26", 13), ("34", 17), ("37", 19), ("37-plain", 19)]), st.data())
def test_wiegand_halves_have_even_and_odd_parity(case, data):
    format_name, half_length = case
    facility, number = (
        data.draw(st.integers(0, 2**bit_count - 1)) for bit_count in CARD_FORMATS[format_name][:2]
    )
    bit_string = encode_bit_string(format_name, facility, number)
    assert (bit_string[:half_length].count("1") % 2, bit_string[-half_length:].count("1") % 2) == (0, 1)
    assert divmod(int(bit_string[1:-1], 2), 2 ** CARD_FORMATS[format_name].number_bits) == (facility, number)


def test_temporary_led_overrides_permanent_until_timeout_or_cancel():
    indicators = IndicatorState()
    indicators.apply_led_command(
        commands.LED(permanent=commands.PermanentLEDParams(on_color=LEDColor.Red, on_count=1)), 0
    )
    blink_params = commands.TemporaryLEDParams(
        on_color=LEDColor.Green, on_count=2, off_count=1, timer_count=5
    )
    indicators.apply_led_command(commands.LED(temporary=blink_params), 10)
    outputs = [indicators.get_active_outputs(10.05 + tick / 10) for tick in range(6)]
    assert outputs == ["g", "g", "", "g", "g", "r"]
    indicators.apply_led_command(commands.LED(temporary=blink_params), 20)
    cancel_params = commands.TemporaryLEDParams(control_code=TemporaryLEDControlCode.Cancel)
    indicators.apply_led_command(commands.LED(temporary=cancel_params), 20)
    assert indicators.get_active_outputs(20.05) == "r"


def test_buzzer_repeats_for_requested_count_or_until_off_command():
    indicators = IndicatorState()
    indicators.apply_buzzer_command(commands.Buzzer(on_count=1, off_count=1, rep_count=2), 0)
    assert [indicators.get_active_outputs(0.05 + tick / 10) for tick in range(5)] == ["b", "", "b", "", ""]
    indicators.apply_buzzer_command(commands.Buzzer(on_count=1, off_count=0, rep_count=0), 0)
    assert indicators.get_active_outputs(1000) == "b"
    indicators.apply_buzzer_command(commands.Buzzer(control_code=BuzzerControlCode.Off), 1000)
    assert indicators.get_active_outputs(1000) == ""
