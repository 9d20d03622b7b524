"""Card formats: the bit layout of the facility code, the card number and the parity bits."""

from collections.abc import Sequence
from typing import NamedTuple

EVEN_PARITY, ODD_PARITY = 0, 1


class ParityBit(NamedTuple):
    """A parity bit and the bits that it covers. Positions are 1-based, in transmission order.

    `kind` is `EVEN_PARITY` or `ODD_PARITY`.
    """

    position: int
    kind: int
    covered_positions: Sequence[int]


class CardFormat(NamedTuple):
    """A card format: the widths in bits of the facility code and the card number, and the parity bits."""

    facility_bits: int
    number_bits: int
    parities: tuple[ParityBit, ...] = ()  # In order of computation.

    @property
    def bit_count(self) -> int:
        return self.facility_bits + self.number_bits + len(self.parities)

    def encode(self, facility: int, number: int) -> bytes:
        """Encode `facility` and `number` as `bit_count` bits, MSB first, zero-padded to whole bytes."""
        data_bits = f"{facility << self.number_bits | number:0{self.facility_bits + self.number_bits}b}"
        bits = dict.fromkeys(range(1, self.bit_count + 1), 0)
        data_positions = sorted(bits.keys() - {parity.position for parity in self.parities})
        bits.update(zip(data_positions, map(int, data_bits), strict=True))
        for position, kind, covered_positions in self.parities:
            bits[position] = (sum(bits[index] for index in covered_positions) + kind) % 2
        value = int("".join(map(str, bits.values())), 2)
        return (value << -self.bit_count % 8).to_bytes((self.bit_count + 7) // 8)


def _build_wiegand_format(facility_bits: int, number_bits: int) -> CardFormat:
    """Return a Wiegand format of `facility_bits` + `number_bits` data bits, with a parity bit at each end.

    The leading bit is even parity over the first half of the data bits, and the trailing bit is odd parity
    over the second half. If the number of data bits is odd, both halves include the middle bit.
    """
    last_position = facility_bits + number_bits + 2
    first_half = range(2, (last_position + 1) // 2 + 1)
    second_half = range(last_position // 2 + 1, last_position)
    return CardFormat(
        facility_bits,
        number_bits,
        (ParityBit(1, EVEN_PARITY, first_half), ParityBit(last_position, ODD_PARITY, second_half)),
    )


_CORPORATE_1000_PARITIES = (
    ParityBit(2, EVEN_PARITY, [position for position in range(3, 35) if position % 3 != 2]),
    ParityBit(35, ODD_PARITY, [position for position in range(2, 34) if position % 3 != 1]),
    ParityBit(1, ODD_PARITY, range(2, 36)),
)

CARD_FORMATS = {
    "26": _build_wiegand_format(8, 16),  # H10301
    "32": CardFormat(0, 32),  # A card's serial number
    "34": _build_wiegand_format(16, 16),  # H10306
    "35": CardFormat(12, 20, _CORPORATE_1000_PARITIES),
    "37": _build_wiegand_format(16, 19),  # H10304
    "37-plain": _build_wiegand_format(0, 35),  # H10302
    "56": CardFormat(0, 56),  # A seven-byte serial number
}


class Card(NamedTuple):
    """A card credential. `format` is a key of `CARD_FORMATS`, and `facility` is the facility code."""

    format: str
    facility: int
    number: int

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def from_text(cls, text: str) -> "Card":
        format, facility, number = text.split(":")
        return cls(format, int(facility), int(number))
