"""Tailing the log reports a voided grant as voided, even before the voiding event is committed."""

import pytest

from edge.operations.event_search import EventFilter, SiteEventSearch
from tests.support.daemon import get_frames


@pytest.mark.parametrize(
    ("event_types", "expected_types"),
    [(["granted"], []), (["grant_withdrawn"], ["grant_withdrawn"])],
)
def test_grant_is_reported_as_voided_before_void_event_is_logged(
    site, harness, monkeypatch, event_types, expected_types
):
    history, event_filter = SiteEventSearch(site), EventFilter(event_types)
    _, cursor = history.read_latest(5, event_filter)
    monkeypatch.setattr("edge.daemon.admission.access_controller.ACTUATION_TIMEOUT_SECONDS", 0)
    with harness.components.event_queue._write_lock:
        harness.wait_for_decision(lambda: harness.send_frames(get_frames(2)))
        assert [row.type for row in harness.list_events("granted", "denied")] == ["granted"]
        for events, _ in (history.read_after(cursor, event_filter), history.read_latest(5, event_filter)):
            assert [event.type for event in events] == expected_types
