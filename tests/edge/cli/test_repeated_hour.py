"""Commands during the hour that repeats: in London, 01:00 to 02:00 on 27 October 2030."""

from datetime import UTC, datetime

import pytest

from edge.clock import Clock
from edge.domain.events import NewEvent
from edge.operations import people
from edge.site import Site
from tests.support.storage import run_cli


@pytest.fixture
def site_path(tmp_path, monkeypatch):
    """A site where "A" entered at 01:50 BST and at 01:10 GMT. It is now 01:20 GMT."""
    with Site.create(tmp_path / "site", simulated=True, settings={"door.time_zone": "Europe/London"}) as site:
        person_id = people.add_person(site, "test", "A").id
        site.audit.append_all(
            [
                NewEvent("granted", person_id, "match", time=f"2030-10-27T{time}:00.000Z", clock_trusted=True)
                for time in ("00:50", "01:10")
            ]
        )
    monkeypatch.setattr(Clock, "now", lambda _: datetime(2030, 10, 27, 1, 20, tzinfo=UTC))
    return tmp_path / "site"


def test_attendance_orders_entries_by_instant(site_path):
    (row,) = run_cli(site_path, "audit", "attendance", "--json").rows
    assert (row["first"], row["last"]) == ("01:50", "01:10")


def test_search_period_is_compared_by_instant(site_path):
    search = "audit", "list", "--type", "granted", "--json", "--since"
    assert len(run_cli(site_path, *search, "01:45 BST", "--until", "01:15 GMT").rows) == 2
    assert (
        "is not before"
        in run_cli(site_path, *search, "today 01:15 GMT", "--until", "today 01:45 BST", code=1).err
    )
    assert "occurs twice" in run_cli(site_path, *search, "01:15", code=1).err


def test_explain_lists_events_within_half_an_hour(site_path):
    (row,) = run_cli(site_path, "explain", "A", "--at", "today 01:45 BST", "--json").rows
    assert (row["past"], len(row["logged"])) == (True, 2)
