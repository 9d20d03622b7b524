"""The notice that names the doors that have not confirmed a command's revocation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge.site import Site

_TIMEOUT_SECONDS = 2.0  # A reachable door normally confirms within 1 s.


def build_confirmation_notice(site: "Site", recipients: Sequence[str]) -> str | None:
    """Wait briefly for `recipients` to confirm. Return None if the change holds at every door."""
    from edge.operations.confirmation import is_daemon_running, wait_for_confirmation

    status = wait_for_confirmation(site, recipients, _TIMEOUT_SECONDS)
    if not (door_names := ", ".join(status.unconfirmed_doors)):
        if status.is_follower:
            return "The station has confirmed this. `handgate doors list` there shows which doors have it."
        return None
    remedy = (
        "It is sent as soon as possible: check the network, the broker and the other door's power."
        if is_daemon_running(site)
        else "Nothing is sent until this door's daemon runs: `sudo systemctl start handgate`."
    )
    if status.is_follower:
        return (
            f"Warning: this holds at this door, but the station ({door_names}) has not yet confirmed it. "
            f"{remedy} If it is urgent, repeat the command at each other door."
        )
    return (
        f"Warning: not yet confirmed by door{'s' * (len(status.unconfirmed_doors) > 1)} {door_names}, "
        f"where the old rights may still apply. {remedy} `handgate doors list` shows the progress. "
        "If it is urgent, go there and run `handgate people suspend` or `handgate lockdown on`."
    )
