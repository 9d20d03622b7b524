"""Display text for the site's health and the `doctor` checks, for reception and managers.

Each text is selected by a name. The causes and remedies of the command line are never displayed.
"""

from edge.console.messages import CALL_INSTALLER, StatusMessage, describe_fault, format_identifier

RECENT_SECONDS = 600  # An older pass of a check or a verification is not displayed in green.
LEVEL_MESSAGES = {
    "ok": StatusMessage("All is well", "No faults, and no alarms.", "good"),
    "unknown": StatusMessage("Not every door can be seen", "Faults and alarms there would not show.", "warn"),
    "fault": StatusMessage("Something needs attention", "What to do is under each door, below.", "warn"),
    "alarm": StatusMessage("There is an alarm", "Deal with it first: see the top of the page.", "bad"),
}
# By `BackupState`. The page appends the age of the latest complete backup to the advice.
BACKUP_MESSAGES = {
    "none": StatusMessage("Never", severity="warn"),
    "failed": StatusMessage("Failed", "The last complete one was made", "bad"),
    "missing": StatusMessage("Not found", "It was made", "warn"),
    "overdue": StatusMessage("Too old", "It was made", "warn"),
}
_INPUT_ADVICE = "and run the checks again. If it still fails, call the installer."
_CHECK_MESSAGES = {
    "background": StatusMessage("Empty box", describe_fault("background").advice),
    "battery clock": StatusMessage(
        "Battery clock",
        "After a power cut, people with dates or hours may be refused. Ask the installer for one.",
    ),
    "blue light": StatusMessage("Blue light", describe_fault("blue_light").advice),
    "camera": StatusMessage("Camera", describe_fault("camera").advice),
    "clock": StatusMessage("Clock", describe_fault("clock").advice),
    "console": StatusMessage("Password on the door's computer", CALL_INSTALLER),
    "data": StatusMessage(
        "People and log",
        "The door's data is damaged, or has been altered. Tell the manager, and call the installer.",
    ),
    "disk": StatusMessage("Storage", describe_fault("disk").advice),
    "door input": StatusMessage("Door shut", f"Shut the door, {_INPUT_ADVICE}"),
    "exit input": StatusMessage("Exit button", f"See that nothing presses it, {_INPUT_ADVICE}"),
    "exposure, balance, focus": StatusMessage("Picture of a hand", CALL_INSTALLER),
    "fire input": StatusMessage("Fire alarm", f"Wait until the fire alarm is over, {_INPUT_ADVICE}"),
    "governor": StatusMessage("Speed of the door's computer", CALL_INSTALLER),
    "infrared light": StatusMessage("Infrared light", describe_fault("infrared_light").advice),
    "pins": StatusMessage("Wiring", CALL_INSTALLER),
    "power": StatusMessage(
        "Power and heat", f"The door has had too little power, or got too hot. {CALL_INSTALLER}"
    ),
    "proximity input": StatusMessage("Hand sensor", f"Empty the box, {_INPUT_ADVICE}"),
    "stray light": StatusMessage("Shade", describe_fault("stray_light").advice),
    "swap": StatusMessage("Safety of the door's keys", CALL_INSTALLER),
    "tamper input": StatusMessage("Case shut", f"Shut the reader's case, {_INPUT_ADVICE}"),
    "watchdog": StatusMessage("Automatic restart", CALL_INSTALLER),
    "white banks": StatusMessage("Both white lights", describe_fault("white_banks").advice),
    "white light": StatusMessage("White light", describe_fault("white_light").advice),
    "window": StatusMessage("Clean window", describe_fault("window").advice),
}


def describe_check(component: str) -> StatusMessage:
    """Return the label of the check `component`, and the advice for its failure."""
    return _CHECK_MESSAGES.get(component) or StatusMessage(format_identifier(component), CALL_INSTALLER)
