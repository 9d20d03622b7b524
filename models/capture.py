"""The camera frames of one presentation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
Light = Literal["blue", "white"]
LIGHTS: tuple[Light, Light] = ("blue", "white")


@dataclass(frozen=True)
class Capture:
    """The greyscale frames of one presentation, each of shape (rows, columns) and named for its lighting.

    The door captures every frame that its box has a light for. A capture loaded from files may have only
    `blue` or only `white`.
    """

    blue: Image | None = None
    white: Image | None = None
    dark: Image | None = None  # with all LEDs off
    side: Image | None = None  # lit by one of the two white LED banks
    infrared: Image | None = None  # under near-infrared light, which shows veins

    @property
    def frames(self) -> dict[str, Image]:
        """Return the frames that are not None, keyed by field name."""
        return {name: frame for name, frame in vars(self).items() if frame is not None}


class FailedBankCapture(Capture):
    """A capture from a box whose empty-box check has detected that one white LED bank emits no light."""
