"""Display text for alarms, in everyday words for the front desk."""

from typing import Any, NamedTuple

from edge.console.messages import CALL_INSTALLER, format_identifier
from edge.domain.text import join_door_names


class AlarmText(NamedTuple):
    label: str  # For the tab's title and the summary.
    title: str
    active_advice: str
    ended_advice: str


_DURESS_ADVICE = (
    "They gave their secret distress signal, and nothing showed at the door. "
    "Do not confront anyone. Call the police or security now."
)
_ALARM_TEXTS = {
    "duress": AlarmText("DURESS", "duress", _DURESS_ADVICE, _DURESS_ADVICE),
    "fire": AlarmText(
        "Fire",
        "fire alarm",
        "The fire alarm has unlocked the door. Follow your fire plan.",
        "It is over. The door was unlocked while it lasted.",
    ),
    "forced_open": AlarmText(
        "Forced open",
        "forced open",
        "It is still open. Go and look, or call security.",
        "Someone may have got in. Go and look, or call security.",
    ),
    "tamper": AlarmText(
        "Case opened",
        "the reader's case was opened",
        "It is still open. Go and see who has opened it.",
        "It is shut again. Check that nothing has been changed.",
    ),
    "guessing": AlarmText(
        "Wrong tries",
        "many wrong codes, cards or hands",
        "Go and see who is at the door. Members may have to wait.",
        "The tries have stopped. The log shows when they were.",
    ),
    "held_open": AlarmText("Left open", "left open", "Go and shut it.", "Anyone could walk in meanwhile."),
    "door_down": AlarmText(
        "Out of contact",
        "out of contact with the station",
        "It may not be working, and its alarms do not show here. Check its power and network.",
        "Contact is back. If it happens again, call the installer.",
    ),
    "daemon_died": AlarmText(
        "Stopped",
        "stopped unexpectedly",
        "It opens for nobody. Call the installer.",
        "It is working again. Unless there was a power cut, call the installer.",
    ),
}


def get_alarm_text(kind: str) -> AlarmText:
    """Return the text for `kind`, which may come from a door with a later release."""
    label = format_identifier(kind)
    return _ALARM_TEXTS.get(kind) or AlarmText(label, label.lower(), CALL_INSTALLER, CALL_INSTALLER)


def summarise_alarms(alarms: list[dict[str, Any]]) -> dict[str, str]:
    """Return the names of the doors that have each kind of alarm, by the kind's label."""
    doors_by_label: dict[str, list[str]] = {}
    for alarm in alarms:
        doors_by_label.setdefault(get_alarm_text(alarm["kind"]).label, []).append(alarm["door"])
    return {label: join_door_names(doors) for label, doors in doors_by_label.items()}


def format_seen_alarms(alarms: list[dict[str, Any]]) -> str:
    """Return the form field `seen`, which acknowledges the displayed occurrences of `alarms`."""
    return " ".join(f"{alarm['id']}:{alarm['count']}" for alarm in alarms)
