"""The `[box.reader]` settings table: the card reader's device, and the notation in which it types."""

from typing import Literal, Self

from pydantic import Field, model_validator

from edge.domain.settings.section import Section


class ReaderSettings(Section):
    device: str = Field(
        default="",
        description="A USB card reader beside the keypad, as /dev/input/by-id/NAME-event-kbd. With it, "
        "input from box.keypad is never a card, and input from this device is never a PIN.",
    )
    in_keypad: bool = Field(
        default=True,
        description="Only without a device: whether box.keypad reads cards. False for a plain keypad.",
    )
    base: Literal[10, 16] | None = Field(
        default=None,
        description="10 or 16. `handgate card learn` sets this and the rest of this table. Without this "
        "line, only the ten decimal digits that are printed on a card are accepted.",
    )
    length: int | None = Field(
        default=None, ge=6, le=20, description="The digits in a read. Without this line, 6 to 20."
    )
    byte_order: Literal["big", "little"] = Field(
        default="big", description='"little" for a reader that reverses the bytes of the number.'
    )
    byte_count: int = Field(default=4, ge=3, le=7, description='Only with "little": the bytes reversed.')
    facility_code: bool = Field(
        default=False,
        description="True for a reader that types the facility code, and then the number in five digits.",
    )

    @model_validator(mode="after")
    def _check_notation(self) -> Self:
        if self.base is None and (self.length or self.byte_order == "little" or self.facility_code):
            raise ValueError("length, byte_order and facility_code need base: run `handgate card learn`")
        if self.facility_code and (self.base, self.byte_order) != (10, "big"):
            raise ValueError('facility_code needs base = 10 and byte_order = "big"')
        return self
