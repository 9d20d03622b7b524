"""Tests that no grant or erasure occurs during probation, while an upgrade can still be rolled back."""

import shutil

import pytest

from tests.support.daemon import get_frames
from tests.support.storage import find_files_containing, run_cli


def test_access_is_denied_until_probation_ends(site, start_daemon):
    site.paths.upgrade_snapshot.mkdir()
    harness = start_daemon()
    assert harness.present_hand(get_frames(1)) == "upgrading"
    site.paths.upgrade_snapshot.rmdir()
    assert harness.present_hand(get_frames(1)) == "match"


@pytest.mark.parametrize("path_attribute", ["upgrade_snapshot", "partial_upgrade_snapshot"])
def test_erasure_deletes_upgrade_snapshot(site, enrolled_site_path, path_attribute):
    snapshot_directory = shutil.copytree(enrolled_site_path, getattr(site.paths, path_attribute))
    assert find_files_containing(snapshot_directory, b"Hand 2")
    run_cli(site.path, "people", "erase", "Hand 2", "--yes")
    assert not snapshot_directory.exists()
    assert not find_files_containing(site.path, b"Hand 2")
