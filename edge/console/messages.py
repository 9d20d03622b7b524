"""Display text for door states, faults, denials and errors, in everyday words for the front desk."""

import re
from typing import Any, NamedTuple


class StatusMessage(NamedTuple):
    title: str
    advice: str = ""
    severity: str = "plain"  # A CSS class: plain, good, warn or bad.


CALL_INSTALLER = "Call the installer."
_GUESSING_TITLE = "Someone keeps trying wrong codes, cards or hands"
_MODE_MESSAGES = {
    "fire": StatusMessage(
        "Fire alarm", "The fire alarm has unlocked the door. Follow your fire plan.", "bad"
    ),
    "lockdown": StatusMessage(
        "In lockdown", "Nobody is let in. People can still leave. A manager can end it.", "bad"
    ),
    "held": StatusMessage("Held open", "Anyone can walk in.", "warn"),
    "open_hours": StatusMessage("Open", "It stands unlocked for its opening hours.", "good"),
}
_STATE_MESSAGES = {
    "locked": StatusMessage("Locked", "It opens for people who may come in.", "plain"),
    "released": StatusMessage("Unlocked", "It locks again in a few seconds.", "good"),
    "passing": StatusMessage("Someone is going through", "It locks as soon as it shuts.", "good"),
    "open": StatusMessage("Standing open", "It locks as soon as it shuts.", "warn"),
    "held_open": StatusMessage("Left open", "Go and shut it.", "bad"),
    "forced_open": StatusMessage(
        "Forced open", "It was opened while locked. Go and look, or call security.", "bad"
    ),
}
_LIGHT_FAULT_MESSAGE = StatusMessage(
    "A light in the box has failed", f"Some hands may be refused. {CALL_INSTALLER}"
)
_NO_RECOGNITION_ADVICE = (
    f"Cards and PINs still work, for those who need no hand. Others must be let in. {CALL_INSTALLER}"
)
_NO_ACCESS_ADVICE = f"Nobody can get in until it is mended. {CALL_INSTALLER}"
_NETWORK_ADVICE = "Changes and alarms may not get through. Check the network, or call the installer."
_FAULT_MESSAGES = {
    "camera": StatusMessage("The camera is not working", _NO_RECOGNITION_ADVICE),
    "recognition": StatusMessage("Hands cannot be recognised", _NO_RECOGNITION_ADVICE),
    "window": StatusMessage("The reader's window is dirty", "Wipe it with a soft, dry cloth."),
    "stray_light": StatusMessage("Light is leaking into the box", "Shade the box from the sun or a lamp."),
    "background": StatusMessage("Something is lying in the box", "Take it out."),
    "blue_light": _LIGHT_FAULT_MESSAGE,
    "white_light": _LIGHT_FAULT_MESSAGE,
    "white_banks": StatusMessage(
        "The box cannot tell skin from paper", f"A hand needs a card or PIN too. {CALL_INSTALLER}"
    ),
    "infrared_light": StatusMessage(
        "The box cannot check veins", f"A hand needs a card or PIN too. {CALL_INSTALLER}"
    ),
    "keypad": StatusMessage("The keypad or card reader is unplugged", "Hands still work. Check its cable."),
    "guessing": StatusMessage(_GUESSING_TITLE, "Go and see who is at the door."),
    "throttled": StatusMessage("People must wait after several failed tries", "It clears by itself."),
    "short_pins": StatusMessage(
        "Some PINs are too short, and may be refused",
        f"Give a new PIN to anyone who is refused. {CALL_INSTALLER}",
    ),
    "card_notation": StatusMessage("The card reader needs setting up, and may refuse cards", CALL_INSTALLER),
    "exit": StatusMessage("The exit button is stuck", "See whether something is pressing it."),
    "backup": StatusMessage(
        "The backup has failed",
        "Check that the backup drive is plugged in and has room. If this stays, call the installer.",
    ),
    "missing_backup": StatusMessage(
        "The door cannot find its last backup",
        "Unless someone has put it in a safe place, ask the installer for a new one.",
    ),
    "old_backup": StatusMessage(
        "The last backup is old",
        "Later changes would be lost. Ask the installer to turn on the nightly backup.",
    ),
    "checks": StatusMessage(
        "A check has failed",
        "Health at that door says which. This stays until the checks are run again and pass.",
    ),
    "clock": StatusMessage(
        "The door's clock is not set",
        "People with dates or hours are refused. Check the network, or call the installer.",
    ),
    "behind": StatusMessage(
        "It has not yet got the latest changes",
        "It may let in someone whom you have stopped. If this stays, check its power and network.",
    ),
    "renamed": StatusMessage(
        "It has been given another name", f"It may let in the wrong groups. {CALL_INSTALLER}"
    ),
    "no_backup": StatusMessage(
        "There is no backup",
        "If the door's memory card fails, everyone must be added again. "
        "Ask the installer to turn on the nightly backup.",
    ),
    "member_sync": StatusMessage(
        "The member list was not fully imported",
        "People who have left may still get in. Ask a manager to import the list.",
    ),
    "time_zone": StatusMessage(
        "The door does not know the station's time zone",
        f"People with dates or hours are refused. {CALL_INSTALLER}",
    ),
    "disk": StatusMessage(
        "The door's storage is nearly full", f"It will stop letting people in. {CALL_INSTALLER}"
    ),
    "log": StatusMessage("The log cannot be written", _NO_ACCESS_ADVICE),
    "database": StatusMessage("The door's data is damaged", _NO_ACCESS_ADVICE),
    "templates": StatusMessage(
        "A stored hand is damaged", "It must be enrolled again. Health at that door says whose it is."
    ),
    "rows": StatusMessage(
        "Damage was found in the door's data", f"Its memory card may be failing. {CALL_INSTALLER}"
    ),
    "events": StatusMessage("The log is damaged, or has been altered", f"Tell the manager. {CALL_INSTALLER}"),
    "files": StatusMessage("A file of the door's is damaged", f"No backup can be made. {CALL_INSTALLER}"),
    "open_hours": StatusMessage(
        "The opening hours cannot be kept", f"The door stays locked. {CALL_INSTALLER}"
    ),
    "console": StatusMessage("The console had stopped", "If it happens again, call the installer."),
    "upkeep": StatusMessage(
        "Old data could not be cleared away", f"The door goes on working. {CALL_INSTALLER}"
    ),
    "relay": StatusMessage("The door has locked too early", CALL_INSTALLER),
    "panel": StatusMessage("The access panel does not answer", _NO_ACCESS_ADVICE),
    "osdp": StatusMessage("The cable to the access panel cannot be used", _NO_ACCESS_ADVICE),
    "stalled": StatusMessage(
        "The door's program is stuck", "If it has not restarted in two minutes, call the installer."
    ),
    "kernel_cache": StatusMessage("The door had to rebuild a part of its program", "There is nothing to do."),
    "box": StatusMessage("The door cannot work its wiring", _NO_ACCESS_ADVICE),
    "clone": StatusMessage("This door is a copy of another, and gets no updates", CALL_INSTALLER),
    "mqtt": StatusMessage("The building's network cannot be reached", _NETWORK_ADVICE),
    "doors": StatusMessage("The doors are not in step", _NETWORK_ADVICE),
    "roster_link": StatusMessage("The other doors cannot be reached", _NETWORK_ADVICE),
}
_DENIAL_LABELS = {
    "no_match": "Hand not recognised",
    "no_hand": "No hand seen",
    "too_dark": "Too dark, or a glove",
    "too_bright": "Too bright",
    "too_far": "Hand too far away",
    "out_of_frame": "Hand not in the middle",
    "fingers_not_found": "Fingers not spread",
    "too_little_texture": "Blurred: a glove, or a dirty window",
    "too_much_hidden": "Palm partly covered",
    "lights_disagree": "Hand moved",
    "glows_in_the_dark": "Looked like a screen",
    "frozen_feed": "Camera not responding",
    "not_skin": "Did not look like skin",
    "flat": "Looked like a picture of a hand",
    "no_veins": "Did not look like skin in infrared",
    "veins_differ": "Veins did not match",
    "unknown_code": "Unknown card or PIN",
    "pin_too_short": "PIN too short to be used alone",
    "throttled": "Too many failed tries",
    "expired": "Access has ended",
    "not_started": "Access has not begun",
    "no_door": "In no group",
    "wrong_door": "Not allowed at this door",
    "outside_schedule": "Outside their hours",
    "holiday": "Closed for a holiday",
    "lockdown": "The door was in lockdown",
    "hand_required": "A hand was needed too",
    "code_required": "A card or PIN was needed first",
    "clock_untrusted": "The door's clock was not set",
    "box_in_use": "The box was in use for enrolment",
    "too_late": "The door was too slow to answer",
    "credential_removed": "That hand, card or PIN had been removed",
    "upgrading": "The door was being upgraded",
    "no_shape_check": "The box could not check for paper",
    "no_vein_check": "The box could not check veins",
}
_SYSTEM_ACTOR_LABELS = {
    "upkeep": "the door itself",
    "station": "the enrolment station",
    "panel": "the access panel",
}
PERSON_STATUS_MESSAGES = {
    "active": StatusMessage("Active", severity="good"),
    "suspended": StatusMessage("Suspended", severity="bad"),
    "expired": StatusMessage("Ended", severity="warn"),
    "no_door": StatusMessage("No door", severity="warn"),
    "not_started": StatusMessage("Not begun"),
    "no_credential": StatusMessage("To enrol"),
}
METHOD_LABELS = {
    "": "What the door asks for",
    "hand": "Their hand",
    "code": "A card or PIN will do",
    "any": "Any one of hand, card and PIN",
    "code+hand": "Two of hand, card and PIN",
}
RENEWAL_OPTIONS = [
    ("+7d", "1 week"),
    ("+1mo", "1 month"),
    ("+3mo", "3 months"),
    ("+6mo", "6 months"),
    ("+1y", "1 year"),
]
HOUR_LABELS = [f"{hour:02}:00" for hour in range(24)]
COLUMN_LABELS = {
    "": "Leave out",
    "id": "Member id",
    "name": "Full name",
    "first-name": "First name",
    "middle-name": "Middle name",
    "last-name": "Last name",
    "groups": "Groups",
    "starts": "Start date",
    "expires": "End date",
    "card": "Card number",
    "facility": "Card's facility code",
    "method": "What they show",
    "active": "Status, or active (yes or no)",
    "suspended": "Suspended (yes or no)",
}
# Patterns for the command-line remedies in error messages, each with its equivalent in the console.
_CLI_HINT_REPLACEMENTS = (
    (r"(: for another person use --new, or else|:) use --replace", ". To replace it, tick the box for that"),
    (r": say which, as in --column.*", ": say which in step 1"),
    (r"\. Only a change that is intended needs --allow-mass-change", ", then tick the box"),
    (r"run `handgate lockdown off --all-doors` on the station", "end it for all doors, at the station"),
    (r"is not days and hours: .*", "cannot be read: write hours such as 09:00-17:00"),
    (r", or use --as-read", ", or show the card to the reader"),
    (r": set box\.keypad.*", ": ask the installer"),
    (r", here and with `people set-id`", ", in the list and on their page"),
    (r"until `handgate people resume`", "until that is ended on their page"),
    (r"Only `handgate card add` brings", "Only adding it on their page brings"),
    (r": to add one, use --add-hand", ": to add one, do not tick the box for replacing"),
    (r"(add|give|use) --match-names", "tick “Match by name”"),
    (r"[:;,][^:;,]*`handgate[^`]*`[^:;]*| \(`handgate[^`]*`\)", ""),
    (r"(?<=^Refused: )\w+( \(.*?\))?\. ", ""),
)


def format_message(text: str) -> str:
    """Return the message `text` as a sentence, with its command-line remedies replaced or removed."""
    for pattern, replacement in _CLI_HINT_REPLACEMENTS:
        text = re.sub(pattern, replacement, text[:2000])
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?")))


def format_groups(person: dict[str, Any]) -> str:
    """Format the groups of `person`, the JSON form of the back end's `PersonSummary`."""
    return "Every door" if person["has_all_doors"] else ", ".join(person["group_names"]) or "None"


def format_credentials(person: dict[str, Any]) -> str:
    labels = {"hand_count": "Hand", "card_count": "Card", "has_pin": "PIN"}
    return ", ".join(label for key, label in labels.items() if person[key]) or "Nothing yet"


def format_identifier(name: object) -> str:
    return str(name).replace("_", " ").capitalize()


def describe_door(status: dict[str, Any]) -> StatusMessage:
    """Return the display text for `status`, the JSON form of the back end's `DoorStatus`."""
    if not status["is_online"]:
        advice = "Its state is not known: it may be off, or only cut off. Check its power and network."
        return StatusMessage("Not heard from", advice, "warn")
    message = (
        _MODE_MESSAGES.get(status["mode"])
        or _STATE_MESSAGES.get(status["state"])
        or StatusMessage(format_identifier(status["state"]))
    )
    if status["faults"] and message is _STATE_MESSAGES["locked"]:
        return message._replace(advice="")  # The fault may keep people out.
    return (
        message._replace(severity="plain")
        if message.severity == "good" and not status["is_healthy"]
        else message
    )


def describe_fault(component: str) -> StatusMessage:
    if (door_name := component.removeprefix("door_")) != component:
        return StatusMessage(f"There is an alarm or a fault at door {door_name}", "See that door on Now.")
    return _FAULT_MESSAGES.get(component) or StatusMessage(
        f"There is a fault in the part “{component}”", CALL_INSTALLER
    )


def describe_denial(reason: str) -> str:
    return _DENIAL_LABELS.get(reason) or format_identifier(reason)


def format_factors(method: str) -> str:
    """Convert a logged `method` such as "card+code" to "card and PIN"."""
    return " and ".join(method.replace("code", "PIN").split("+"))


def format_actor(name: str) -> str:
    if name.startswith("console:"):
        return name.removeprefix("console:")
    return _SYSTEM_ACTOR_LABELS.get(name) or f"{name} (command line)"
