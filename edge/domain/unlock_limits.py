"""Checks that the box's wiring supports an operator's unlock request."""

import math

from edge.domain.settings.model import Config
from edge.errors import ConflictError


def require_local_lock(config: Config) -> None:
    """Raise ConflictError if, in `config`, an OSDP panel controls the lock instead of the local relay."""
    if config.osdp.port:
        raise ConflictError("the access panel controls this door's lock: unlock it there")


def require_unlock_duration(config: Config, seconds: float = math.inf) -> None:
    """Raise ConflictError if the relay circuit in `config` cannot keep the door unlocked for `seconds`."""
    require_local_lock(config)
    wiring = config.box.build_wiring()
    if not wiring.has_heartbeat and seconds > wiring.relay_limit_seconds:
        raise ConflictError(
            f"this box's wiring locks the door again after {wiring.relay_limit_seconds:g} s "
            "(box.relay_limit_seconds), so it cannot stay open for longer: fit the heartbeat circuit of "
            "docs/hardware.md"
        )
