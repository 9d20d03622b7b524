"""Display text for the events that save or remove a rule. It says what the rule has become."""

from datetime import date
from itertools import groupby
from typing import Any

from edge.console.dates import format_datetime
from edge.console.messages import format_identifier
from edge.domain.fields import NAME_RULE_KINDS
from edge.domain.schedule import DAY_NAMES, HOLIDAY, format_day_range, parse_window

_KIND_LABELS = {"group": "Group", "schedule": "Schedule", "holiday": "Holiday", "door": "Door"}
# The rules that a site has only one of, by kind or, for the kind "mode", by name.
_SINGLE_RULE_LABELS = {
    "open_hours": "Opening hours",
    "early_end": "Early closing",
    "lockdown": "Lockdown setting",
    "site_lockdown": "Lockdown setting of all doors",
    "time_zone": "Time zone",
    "import": "Import choices",
}


def describe_rule_event(kind: str, detail: dict[str, Any], is_saved: bool) -> tuple[str, str]:
    """Return (title, details) for the event with `detail` that saves or removes a rule of `kind`."""
    name, verb = detail["name"], "saved" if is_saved else "removed"
    if kind == "door":  # The rule's name is the door's public key.
        return f"Door {verb}", detail.get("rule", {}).get("name", "")
    if kind in NAME_RULE_KINDS.values():
        label = _KIND_LABELS[kind.removesuffix("_name")]
        if not is_saved:
            return f"{label}'s former names released", name
        return f"{label} renamed", " to ".join([name, *detail["rule"]["names"]][-2:])
    key = name if kind == "mode" else kind
    rule_text = _format_rule(key, detail["rule"]) if "rule" in detail else ""
    if kind in _KIND_LABELS:
        return f"{_KIND_LABELS[kind]} {verb}", ": ".join(filter(None, (name, rule_text)))
    if key in _SINGLE_RULE_LABELS:
        return f"{_SINGLE_RULE_LABELS[key]} {verb}", rule_text
    return f"Internal setting {verb}", format_identifier(name)


def _format_rule(key: str, rule: dict[str, Any]) -> str:
    match key:
        case "group":
            doors = rule.get("doors", ())
            doors_text = f"door{'s' * (len(doors) > 1)} {', '.join(doors)}" if doors else "every door"
            hours_text = f"on the schedule {rule['schedule']}" if rule.get("schedule") else "at all hours"
            return f"{doors_text}, {hours_text}" + ", and reception may give it" * bool(rule.get("reception"))
        case "schedule":
            return "; ".join(map(_format_window, rule["windows"])) or "no hours"
        case "holiday":
            days = dict.fromkeys((rule["first"], rule["last"]))
            if rule.get("yearly"):
                return (
                    " to ".join(f"{day.day} {day:%b}" for day in map(date.fromisoformat, days))
                    + ", every year"
                )
            return " to ".join(map(format_datetime, days))
        case "open_hours":
            condition = "even with nobody there" if rule.get("unattended") else "once someone has come in"
            return f"Unlocked on the schedule {rule['schedule']}, {condition}"
        case "early_end":
            return f"For {format_datetime(rule['day'])}"
        case "lockdown" | "site_lockdown":
            return "On" if rule["on"] else "Off"
        case "time_zone":
            return str(rule["zone"])
    return ""


def _format_window(window_text: str) -> str:
    """Convert a stored window such as "mon,tue,wed,sat 09:00-17:00" to "Mon-Wed, Sat 09:00-17:00"."""
    days, day_texts = parse_window(window_text, is_24_hour=True).days, []
    for is_included, run in groupby(DAY_NAMES, key=days.__contains__):
        if is_included:
            day_texts.append(format_day_range(run))
    return f"{', '.join(day_texts + ['holidays'] * (HOLIDAY in days))} {window_text.split()[-1]}"
