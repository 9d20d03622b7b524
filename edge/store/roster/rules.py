"""Conversion between the roster's JSON documents and the access policy's types."""

from datetime import date, datetime
from typing import Any

from pydantic import TypeAdapter

from edge.domain.open_hours import OpenHours
from edge.domain.people import Document
from edge.domain.policy import Access, Group, Rules
from edge.domain.schedule import Holiday, Window, parse_window
from edge.store.roster.reader import RULES_ONLY, RosterReader

GROUP, SCHEDULE, HOLIDAY = "group", "schedule", "holiday"
# (kind, name) of the mode rules. Each door stores its own mode rules, whereas groups, schedules and holidays
# are replicated.
LOCKDOWN, OPEN_HOURS = ("mode", "lockdown"), ("mode", "open_hours")
EARLY_END = ("mode", "early_end")  # The latest day whose opening hours were ended early: {"day": date}.
# {"on": [id] or []}. After its end, "ended_days" may have an EARLY_END day for followers, by public key.
SITE_LOCKDOWN = ("mode", "site_lockdown")
TIME_ZONE = ("mode", "time_zone")  # The station's `door.time_zone`, as {"zone": "Europe/Berlin"}.

_TYPE_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    model_type: TypeAdapter(model_type) for model_type in (Access, Group, Holiday)
}
_parse_group, _parse_holiday = _TYPE_ADAPTERS[Group].validate_python, _TYPE_ADAPTERS[Holiday].validate_python


def parse_access(document: Document) -> Access:
    """Parse an access `document`.

    Version 0.1 stored no `everywhere` key. If the key is absent, `everywhere` is true for a person with no
    groups.
    """
    validity_bounds = {
        key: _parse_validity_bound(document[key]) for key in ("starts", "expires") if document.get(key)
    }
    fields = {"everywhere": not document.get("groups")} | document | validity_bounds
    access: Access = _TYPE_ADAPTERS[Access].validate_python(fields)
    return access


def _parse_validity_bound(text: str) -> date | datetime:
    """Parse `text` as a date or a datetime. Pydantic would convert a datetime at midnight to a date."""
    return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)


def read_rules(roster: RosterReader) -> Rules:
    with roster.effective_snapshot(RULES_ONLY):
        return Rules(
            groups={name: _parse_group(document) for name, document in roster.get_rules(GROUP).items()},
            schedules={
                name: _parse_windows(document) for name, document in roster.get_rules(SCHEDULE).items()
            },
            holidays={name: _parse_holiday(document) for name, document in roster.get_rules(HOLIDAY).items()},
            lockdown=is_in_lockdown(roster),
        )


def is_in_lockdown(roster: RosterReader) -> bool:
    return is_in_local_lockdown(roster) or bool(read_site_lockdown(roster)["on"])


def is_in_local_lockdown(roster: RosterReader) -> bool:
    with roster.effective_snapshot(RULES_ONLY):
        return bool((roster.find_rule(*LOCKDOWN) or {}).get("on"))


def read_site_lockdown(roster: RosterReader) -> Document:
    with roster.effective_snapshot(RULES_ONLY):
        return roster.find_rule(*SITE_LOCKDOWN) or {"on": []}


def read_open_hours(roster: RosterReader) -> OpenHours | None:
    with roster.effective_snapshot(RULES_ONLY):
        return OpenHours(**rule) if (rule := roster.find_rule(*OPEN_HOURS)) else None


def read_ended_day(roster: RosterReader) -> date | None:
    with roster.effective_snapshot(RULES_ONLY):
        return date.fromisoformat(rule["day"]) if (rule := roster.find_rule(*EARLY_END)) else None


def to_document(value: Access | Group | Holiday) -> Document:
    """Serialise `value` to a JSON document. Omit fields with default values, but never `everywhere`."""
    document = dict(_TYPE_ADAPTERS[type(value)].dump_python(value, mode="json", exclude_defaults=True))
    return document | {"everywhere": value.everywhere} if isinstance(value, Access) else document


def _parse_windows(document: Document) -> tuple[Window, ...]:
    return tuple(parse_window(text, is_24_hour=True) for text in document["windows"])
