"""Seeded properties of generated cards and readers."""

import random

import pytest

from edge.domain.card_reads import decode_read, infer_notation
from edge.domain.settings.reader import ReaderSettings
from edge.errors import InputError


def reverse_bytes(value, byte_count):
    return int.from_bytes(value.to_bytes(byte_count)[::-1])


# (the bits of a card, the function that gives the reader's output for a card value)
READERS = {
    "decimal": (32, "{:010}".format),
    "short decimal": (24, "{:08}".format),
    "hexadecimal": (32, "{:08X}".format),
    "long hexadecimal": (40, "{:010X}".format),
    "serial number": (56, "{:014X}".format),
    "reversed decimal": (32, lambda value: f"{reverse_bytes(value, 4):010}"),
    "reversed hexadecimal": (32, lambda value: f"{reverse_bytes(value, 4):08X}"),
    "reversed serial number": (56, lambda value: f"{reverse_bytes(value, 7):017}"),
    "facility code": (24, lambda value: f"{value >> 16:03}{value & 0xFFFF:05}"),
    "long facility code": (32, lambda value: f"{value >> 16:05}{value & 0xFFFF:05}"),
}


def generate_values(rng, bit_count):
    """Return card values of all sizes, with the values that their digits have in other notations."""
    values = {rng.getrandbits(rng.randint(1, bit_count)) for _ in range(150)}
    values |= {int(str(value), 16) for value in values} | {
        reverse_bytes(value, bit_count // 8) for value in values
    }
    return sorted(value for value in values if 0 < value < 2**bit_count)


@pytest.mark.parametrize("name", READERS)
def test_no_read_matches_a_different_card_after_learning_from_any_card(name):
    (bit_count, type_card), rng = READERS[name], random.Random(name)
    values, learnt_settings = generate_values(rng, bit_count), set()
    for known_value in values:
        try:
            learnt_settings.add(infer_notation(type_card(known_value), known_value))
        except InputError as error:
            assert "fits both" in str(error)
    (settings,) = learnt_settings
    for value in values:
        read = type_card(value)
        assert decode_read(read, settings) == value
        index = rng.randrange(len(read))
        assert decode_read(read[:index] + read[index + 1 :], settings) is None  # A lost keystroke.
        assert decode_read(f"{index % 10}{read}", settings) is None  # A stray keystroke.


@pytest.mark.parametrize(
    ("read", "value", "expected_message"),
    [
        ("0000000007", 7, "fits both"),
        ("0000012345", 12345, "fits both"),  # Facility code 0.
        ("12343412", 0x12343412, "fits both"),
        ("0000789888", 789889, "not that number"),
        ("00789888", 0x010C0D80, "not that number"),  # The reader omits the highest byte.
    ],
)
def test_learning_rejects_ambiguous_or_different_card(read, value, expected_message):
    with pytest.raises(InputError, match=expected_message):
        infer_notation(read, value)


def test_reader_without_leading_zeros_has_no_fixed_length():
    assert infer_notation("789888", 789888) == ReaderSettings(base=10)


def test_default_settings_accept_only_the_printed_number():
    reads = (
        "0000789888",
        "36120948571234501",
        "789888",
        "00789888",
        "000C0D80",
        "04112233445566",
        "0000000000",
    )
    assert [decode_read(read, ReaderSettings()) for read in reads] == [789888, 36120948571234501, *[None] * 5]
