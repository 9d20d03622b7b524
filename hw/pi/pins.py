"""gpiozero lgpio pins whose outputs neither pulse when claimed nor float when closed.

Import this module only after calling `import_lgpio`.
"""

import lgpio
from gpiozero.pins.lgpio import LGPIOFactory, LGPIOPin

from hw.pi.chip import claim_safe_output


class _GlitchFreePin(LGPIOPin):  # type: ignore[misc]
    def output_with_state(self, state: bool) -> None:
        """Claim the pin as an output directly at `state`.

        gpiozero's implementation drives the pin low first, which would pulse an active-low relay.
        """
        claim_safe_output(lgpio, self.factory._handle, self._number, int(state))

    def close(self) -> None:
        """Close the pin unless it is an output.

        Skipping an output preserves its safe level, and the pull resistor that holds that level afterwards.
        """
        if self.factory._handle is not None and self.function != "output":
            super().close()


class GlitchFreePinFactory(LGPIOFactory):  # type: ignore[misc]
    def __init__(self, chip: int) -> None:
        super().__init__(chip=chip)
        self.pin_class = _GlitchFreePin
