"""Pins the event types, reasons, detail keys, fault names and states."""

import ast
from collections import defaultdict

from edge.domain.alarms import AlarmKind
from edge.domain.door import DoorState, Mode
from edge.domain.guess_limiter import LimiterState
from edge.operations.backup.latest import CompletedBackup
from edge.site.check_results import DoctorRun, LogVerification
from edge.store.log.corruption import CorruptionRecord
from models.reasons import Reason
from tests.interfaces.pinning import assert_pinned, list_json_key_paths, read_pins
from tests.support.storage import execute_sql
from tests.test_project import ROOT


def test_types_reasons_and_detail_keys_of_logged_events(scenario):
    names = defaultdict(set)
    for site_name in ("front", "side"):
        rows = execute_sql(
            scenario.directory / site_name / "audit.db", "SELECT type, reason, actor, detail FROM events"
        )
        for event_type, reason, actor, detail in rows:
            names[event_type] |= list_json_key_paths([detail])
            if reason and event_type != "stopped":  # The test itself supplies the `stopped` reason.
                names[event_type].add(f"reason={reason}")
            if actor in ("installer", "station"):
                names[event_type].add(f"actor={actor}")
    assert_pinned("events.txt", names)


def test_enum_values_and_serialised_fields():
    names = {
        "door mode": map(str, Mode),
        "door state": map(str, DoorState),
        "alarm kind": map(str, AlarmKind),
        "recognition reason": map(str, Reason),
        "guesses.json": LimiterState.model_fields,
        "backup.json": CompletedBackup.model_fields,
        "checks.json": DoctorRun.model_fields,
        "verification.json": LogVerification.model_fields,
        "event_damaged detail": CorruptionRecord._fields,
    }
    assert_pinned("fields.txt", {context: set(values) for context, values in names.items()})


def test_rarely_used_strings_are_still_in_the_source():
    """Check that each string the scenario does not produce occurs in the source as a literal or keyword."""
    strings = set()
    for path in (*ROOT.glob("edge/**/*.py"), *ROOT.glob("hw/**/*.py")):
        # The console's display texts repeat many of the strings.
        if path.is_relative_to(ROOT / "edge/console"):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.add(node.value.replace(" ", "~"))
            elif isinstance(node, ast.keyword):
                strings.add(f"{node.arg}=")
    assert_pinned("literals.txt", dict.fromkeys(read_pins("literals.txt"), strings))
