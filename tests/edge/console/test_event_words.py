"""The words for events, and the categories of the log page."""

import ast
import re

import pytest

from edge.console.event_labels import EVENT_CATEGORIES, EVENT_LABELS
from edge.console.events import describe_event
from edge.domain import events
from edge.domain.alarms import AlarmKind
from tests.interfaces.pinning import read_pins
from tests.test_project import ROOT


def iter_logged_type_literals():
    """Yield each string literal that the source passes as the type of a new event."""
    for path in (ROOT / "edge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and node.args:
                is_logged = re.search(r"(NewEvent|_event|\b(audit|log)\.append)$", ast.unparse(node.func))
                if is_logged and isinstance(node.args[0], ast.Constant):
                    yield node.args[0].value


def test_every_event_type_has_words_and_one_category():
    table_text = (ROOT / "docs/audit.md").read_text("utf-8").partition("## Types of event")[2]
    cells = " ".join(line.split("|")[2] for line in table_text.splitlines() if line.startswith("| "))
    documented_types = set(re.findall(r"`(\w+)`", cells)) - {"enroll", "reason"} | {events.DURESS}
    source_types = {*iter_logged_type_literals(), *read_pins("events.txt"), *events.CHANGE_TYPES, *AlarmKind}
    assert len(source_types) > 40 and not source_types - documented_types
    assert not documented_types - set(EVENT_LABELS)
    assert sorted(",".join(filter(None, EVENT_CATEGORIES.values())).split(",")) == sorted(EVENT_LABELS)


def get_event_texts(event_type, reason=None, **details):
    return describe_event({"type": event_type, "reason": reason, "details": details})[:2]


@pytest.mark.parametrize(
    ("kind", "name", "rule", "expected"),
    [
        ("group", "Staff", {}, ("Group saved", "Staff: every door, at all hours")),
        (
            "group",
            "Cleaners",
            {"doors": ["back", "side"], "schedule": "Nights", "reception": True},
            ("Group saved", "Cleaners: doors back, side, on the schedule Nights, and reception may give it"),
        ),
        (
            "schedule",
            "Nights",
            {"windows": ["mon,tue,wed,sat 22:00-06:00", "sun,holiday 00:00-24:00"]},
            ("Schedule saved", "Nights: Mon-Wed, Sat 22:00-06:00; Sun, holidays 00:00-24:00"),
        ),
        (
            "holiday",
            "Winter",
            {"first": "2030-12-25", "last": "2031-01-01", "yearly": True},
            ("Holiday saved", "Winter: 25 Dec to 1 Jan, every year"),
        ),
        (
            "holiday",
            "May",
            {"first": "2030-05-01", "last": "2030-05-01"},
            ("Holiday saved", "May: 1 May 2030"),
        ),
        (
            "mode",
            "open_hours",
            {"schedule": "Day", "unattended": False},
            ("Opening hours saved", "Unlocked on the schedule Day, once someone has come in"),
        ),
        ("mode", "station", {"secret": "member-1.key"}, ("Internal setting saved", "Station")),
        ("schedule", "Corrupt", {"windows": ["?"]}, ("Rule saved", "")),
    ],
)
def test_rule_event_says_what_the_rule_is(kind, name, rule, expected):
    assert get_event_texts("rule_set", kind, name=name, rule=rule) == expected


def test_access_event_has_groups_dates_and_method():
    access = {
        "groups": ["A", "B"],
        "starts": "2030-01-02",
        "expires": "2030-02-03T18:00+01:00",
        "method": "code",
    }
    assert get_event_texts("access_changed", access=access)[1] == (
        "A, B from 2 Jan 2030 until 3 Feb 2030, 18:00 · What they show: A card or PIN will do"
    )


@pytest.mark.parametrize("value", [None, 7, "text", [7], {"groups": 7, "method": [], "windows": 7}])
def test_corrupt_details_leave_the_title(value):
    details = dict.fromkeys(["name", "rule", "access", "method", "seconds", "by"], value)
    for event_type in EVENT_LABELS:
        for reason in (None, "group", "schedule", "holiday", "mode", "door"):
            assert get_event_texts(event_type, reason, **details)[0]
