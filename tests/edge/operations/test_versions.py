import pytest

from edge.domain.changes import Change
from edge.domain.versions import ZERO_VERSION
from edge.operations import people, rules, versions
from edge.site import Site


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        yield site


def get_version(site, person_id):
    return versions.get_person_versions(site, [person_id])[person_id]


def test_person_version_changes_only_with_that_person(site):
    first_id, second_id = (people.add_person(site, "test", name).id for name in ("First", "Second"))
    initial_version = get_version(site, first_id)
    people.set_suspended(site, "test", [second_id], True)
    site.roster.record_use(first_id)
    assert get_version(site, first_id) == initial_version
    with site.roster.change("station", is_replication=True) as change:  # A suspension made at a follower.
        change.records.merge(first_id, [Change("suspension/1", ZERO_VERSION, True)])
    assert get_version(site, first_id) != initial_version


def test_change_between_entry_and_transaction_is_detected(site):
    expected_version = versions.get_rules_version(site)
    with (
        Site(site.path) as other_site,
        versions.require_version(site, lambda: versions.get_rules_version(site), expected_version),
    ):
        rules.set_group(other_site, "colleague", "First")
        with pytest.raises(versions.StaleVersionError):
            rules.set_group(site, "test", "Second")
    assert list(rules.get_rules(site).groups) == ["First"]


def test_version_includes_pending_changes(site):
    person_id = people.add_person(site, "test", "First").id
    initial_version = get_version(site, person_id)
    with Site(site.path) as other_site, other_site.roster.db.write_transaction():
        people.set_suspended(site, "test", [person_id], True)
        pending_version = get_version(site, person_id)
        assert site.roster.get_pending_ids() and pending_version != initial_version
        with versions.require_version(site, lambda: get_version(site, person_id), pending_version):
            people.set_suspended(site, "test", [person_id], False)
    assert not people.get_person(site, person_id).suspended
