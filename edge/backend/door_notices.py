"""The sentences that precede and follow a door command: what it will do, and the mode that was reached."""

from collections.abc import Callable, Iterable
from datetime import datetime

from edge.backend.request_context import RequestContext
from edge.domain.door import Mode
from edge.domain.text import join_door_names
from edge.operations.door_modes import DoorMode
from edge.transport.console.protocol import Consequence


def describe_modes(context: RequestContext, doors: Iterable[DoorMode]) -> str:
    """Return a sentence for each mode that `doors` are in."""
    return " ".join(_group_sentences(doors, lambda door: _describe_mode(context, door)))


def list_unlock_consequences(doors: Iterable[DoorMode]) -> list[Consequence]:
    """Return what happens when the opening hours of `doors`, which are in an opening period, apply again."""
    return [Consequence(text=text, severity="bad") for text in _group_sentences(doors, _describe_unlock)]


def _group_sentences(doors: Iterable[DoorMode], describe: Callable[[DoorMode], str]) -> list[str]:
    names_by_text: dict[str, list[str]] = {}
    for door in doors:
        names_by_text.setdefault(describe(door), []).append(door.door)
    return [
        f"Doors {join_door_names(names)} {text.replace('is ', 'are ', text.startswith('is '))}."
        if names[1:]
        else f"Door {names[0]} {text}."
        for text, names in names_by_text.items()
    ]


def _describe_mode(context: RequestContext, door: DoorMode) -> str:
    if not door.is_current:
        return "did not confirm, and will obey when next in contact"
    if door.mode == Mode.FIRE and door.is_locked_down:
        return "is in lockdown, but unlocked for as long as the fire alarm lasts"
    if door.mode == Mode.FIRE:
        return "is unlocked for as long as the fire alarm lasts"
    if door.mode == Mode.LOCKDOWN:
        return "is in lockdown"
    if door.mode == Mode.HELD:
        return f"is held open until {_format_hold_end(context, door.held_until)}"
    if door.mode == Mode.OPEN_HOURS:
        return "is unlocked for opening hours: anyone can walk in"
    if door.is_ended_early:
        return "is locked, and today's opening hours are ended. Members still get in"
    if door.is_in_opening_period and not door.is_unlock_due:
        return "is locked until someone comes in, and will then stand unlocked for opening hours"
    return "is locked"


def _format_hold_end(context: RequestContext, timestamp: str | None) -> str:
    if not timestamp:
        return "someone locks it"
    zone = context.site.zone
    end = datetime.fromisoformat(timestamp).astimezone(zone)
    is_today = end.date() == context.site.clock.now().astimezone(zone).date()
    return f"{end:%H:%M}" + ("" if is_today else f" on {end.day} {end:%b}")


def _describe_unlock(door: DoorMode) -> str:
    if not door.is_current:
        return "may unlock for anyone, because of opening hours, when next in contact"
    if not door.is_unlock_due:
        return "will unlock for anyone as soon as someone comes in, because of opening hours"
    return "will unlock for anyone, because of opening hours"
