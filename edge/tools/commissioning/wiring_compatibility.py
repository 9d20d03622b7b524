"""Warnings about features that are unavailable on a box wired for an earlier release.

scripts/install runs `python -m edge.tools.commissioning.wiring_compatibility DATA_DIRECTORY` before it
switches releases. This module must not open a database, because opening a database migrates its schema.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from edge import privileges
from edge.errors import HandgateError
from edge.store.settings import load
from edge.store.site_paths import SitePaths
from hw.wiring import Wiring


def iter_wiring_warnings(wiring: Wiring) -> Iterator[str]:
    if wiring.side_led is None:
        yield (
            "This box needs rewiring: it has no second bank of white LEDs, which tells a hand from a "
            "photograph.\nUntil it has, A HAND ALONE OPENS NOTHING. A code with a hand still does.\n"
            "Wire the bank as in docs/hardware.md, and set box.pins.side."
        )
    if not wiring.has_heartbeat:
        yield (
            "This box has no heartbeat circuit, so it cannot keep the door unlocked past its relay's time "
            "limit.\nFor hold-open and opening hours, fit the one in docs/hardware.md, and set box.heartbeat."
        )


if __name__ == "__main__":
    try:
        privileges.switch_to_site_owner(Path(sys.argv[1]))
        print(*iter_wiring_warnings(load(SitePaths(Path(sys.argv[1])).config).box.build_wiring()), sep="\n")
    except HandgateError as error:
        sys.exit(f"handgate: {error}")
