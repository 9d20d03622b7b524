"""On a full disk, a bulk suspension is stored completely or not at all, and never blocks a lockdown."""

import pytest

from edge.site import Site
from edge.store import pending
from edge.store.roster.rules import is_in_lockdown
from tests.support.fault_injection import mount_small_disk
from tests.support.storage import run_cli

MEMBER_COUNT = 3000


def get_effective_state(site_path):
    """Return (the number of suspended people, whether the door is in lockdown)."""
    with Site(site_path) as site, site.roster.effective_snapshot():
        return len(site.roster.list_suspended_ids()), is_in_lockdown(site.roster)


@pytest.mark.parametrize("has_space", [True, False], ids=["suspension_fits", "suspension_does_not_fit"])
def test_lockdown_succeeds_after_bulk_suspension(tmp_path, monkeypatch, has_space):
    if not has_space:
        monkeypatch.setattr(pending, "_MIN_PREALLOCATED_BYTES", pending._RESERVED_BYTES + 10_000)
        monkeypatch.setattr(pending, "_BYTES_PER_PERSON", 0)
    site_path = tmp_path / "disk/site"
    with mount_small_disk(tmp_path / "disk") as fill_disk, Site.create(site_path, simulated=True) as site:
        run_cli(site_path, "group", "set", "members")
        with site.roster.change("test") as change:
            change.add_person("Visitor")
            for index in range(MEMBER_COUNT):
                change.add_person(f"Member {index}", access={"groups": ["members"]})
        for db in (site.roster.db, site.audit.db):
            db.truncate_wal()
        (site_path / "reserve").unlink(missing_ok=True)
        fill_disk()
        run_cli(site_path, "people", "suspend", "--group", "members", code=0 if has_space else 1)
        suspended_count = MEMBER_COUNT if has_space else 0
        assert get_effective_state(site_path) == (suspended_count, False)
        run_cli(site_path, "lockdown", "on")
        run_cli(site_path, "people", "suspend", "Visitor")
        assert site.pending_changes.read_changes()
        assert get_effective_state(site_path) == (suspended_count + 1, True)
        (tmp_path / "disk/filler").unlink()
        site.roster.flush_changes()
        assert not site.pending_changes.read_changes()
        assert get_effective_state(site_path) == (suspended_count + 1, True)
        assert (
            sum(event.type == "person_suspended" for event in site.audit.iter_events()) == suspended_count + 1
        )
