"""Display text for log events, which the pages and the export share."""

from contextlib import suppress
from typing import Any

from edge.console import messages
from edge.console.dates import format_datetime
from edge.console.event_labels import ALARM_LABELS, EVENT_LABELS
from edge.console.messages import StatusMessage
from edge.console.rule_events import describe_rule_event
from edge.domain.events import DENIED, DURESS, GRANT_VOIDED, GRANTED, RULE_REMOVED, RULE_SET
from edge.errors import InputError

# By event type and reason.
_REASON_LABELS = {
    ("lockdown", "site"): "All doors",
    ("lockdown_ended", "site"): "All doors",
    ("started", "after_crash"): "After an unexpected stop",
    ("restored", "log_lost"): "The log was lost, so a new one begins here",
    ("person_suspended", "unlisted"): "Not in the member list",
    ("card_removed", "unlisted"): "Not in the member list",
}


def describe_event(event: dict[str, Any]) -> StatusMessage:
    """Return the display text for `event`, the JSON form of the back end's `Event`."""
    event_type, detail_text = event["type"], ""
    title = EVENT_LABELS.get(event_type) or messages.format_identifier(event_type)
    is_decision = event_type in (GRANTED, DENIED, GRANT_VOIDED)
    if is_decision and (event["reason"] == DURESS or event["details"].get("duress")):
        return StatusMessage(EVENT_LABELS[DURESS], title, "bad")
    with suppress(AttributeError, LookupError, TypeError, ValueError, InputError):  # The event is corrupt.
        if event_type in (RULE_SET, RULE_REMOVED):
            title, detail_text = describe_rule_event(
                event["reason"], event["details"], event_type == RULE_SET
            )
        else:
            detail_text = _format_details(event_type, event["reason"], event["details"])
    is_alarm = event_type in ALARM_LABELS or event_type == "fault"
    return StatusMessage(
        title, detail_text, "bad" if is_alarm else {GRANTED: "good", DENIED: "warn"}.get(event_type, "plain")
    )


def _format_details(event_type: str, reason: Any, detail: dict[str, Any]) -> str:
    match event_type:
        case "granted":
            return f"By {messages.format_factors(detail.get('method') or 'hand')}"
        case "denied":
            return messages.describe_denial(reason)
        case "fault":
            return messages.describe_fault(reason).title
        case "fault_cleared":
            return f"It was: {messages.describe_fault(reason).title}"
        case "hold_open":
            return (
                f"For {round(seconds / 60, 1):g} min" if (seconds := detail.get("seconds")) else "With no end"
            )
        case "door_down":
            return f"Door {reason} stopped reporting"
        case "alarm_acknowledged":
            responder_text = (
                f", acknowledged by {messages.format_actor(detail['by'])}" if "by" in detail else ""
            )
            alarm_label = EVENT_LABELS.get(reason) or messages.format_identifier(reason)
            return f"{alarm_label}, at door {detail['door']}{responder_text}"
        case "settings_changed":
            return ", ".join(detail)
    if "access" in detail:
        return _format_access_rights(detail["access"])
    return _REASON_LABELS.get((event_type, reason)) or str(detail.get("name", ""))


def _format_access_rights(access: dict[str, Any]) -> str:
    """Format the logged access rights `access` for display.

    Version 0.1 logged no `everywhere` key. In that version, a person with no group could use every door.
    """
    groups = list(map(str, access.get("groups", ())))
    phrases = [", ".join(["Every door"] * access.get("everywhere", not groups) + groups) or "No door"]
    for key, preposition in (("starts", "from"), ("expires", "until")):
        with suppress(KeyError, TypeError, ValueError):
            phrases.append(f"{preposition} {format_datetime(access[key])}")
    if access.get("visitor"):
        phrases.append("· Visitor's pass")
    if method := access.get("method"):
        phrases.append(f"· What they show: {messages.METHOD_LABELS[method]}")
    return " ".join(phrases)


def describe_right(right: dict[str, Any] | None) -> tuple[str, str, str]:
    """Return the texts of (right, who gave it, who set the dates). A text that does not apply is empty.

    `right` is the JSON form of the back end's `EntryRight`.
    """
    if not (right and right["name"]):
        return "", "", ""
    return (
        right["name"][0].upper() + right["name"][1:],
        messages.format_actor(right["given_by"]) if right["given_by"] else "someone this log does not name",
        messages.format_actor(right["dates_set_by"]) if right["dates_set_by"] else "",
    )
