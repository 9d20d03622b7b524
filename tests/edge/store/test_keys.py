"""Tests that a corrupt key file is detected, is never used, and is repaired by a restore."""

import pytest

from edge.errors import HandgateError
from edge.site import Site
from edge.store.keys import KeyStore
from tests.support.storage import enrol_people, flip_bit, make_site, run_cli

PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "a long passphrase"}


@pytest.fixture(autouse=True)
def low_kdf_cost(monkeypatch):
    monkeypatch.setattr("edge.operations.backup.archive.COST", 4)


@pytest.fixture
def path(tmp_path):
    path = make_site(tmp_path / "site", "Hand A")
    with Site(path) as site:
        site.change_settings({"mqtt.host": "127.0.0.1"})
    run_cli(path, "doors", "station")
    run_cli(path, "osdp", "key", stdin="5f0c9a71e3b8d24466a1c07e9b35f812")
    run_cli(path, "mqtt", "password", stdin="a password")
    run_cli(path, "backup", tmp_path / "backup", **PASSPHRASE_ENV)
    return path


@pytest.mark.parametrize("kind", ["door", "template", "member", "osdp", "mqtt"])
def test_corrupt_key_is_reported_and_repaired_by_restore(path, tmp_path, kind):
    [key_path] = (path / "keys").glob(f"{kind}*")
    original_content = key_path.read_bytes()
    flip_bit(key_path, 5)
    with pytest.raises(HandgateError, match=f"{key_path.name} is corrupt.*handgate restore"):
        KeyStore(key_path.parent).read_file(key_path)
    assert key_path.name in run_cli(path, "backup", tmp_path / "backup", code=1, **PASSPHRASE_ENV).err
    run_cli(path, "restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    assert kind == "template" or key_path.read_bytes() == original_content
    run_cli(path, "audit", "verify")
    with Site(path) as site:
        site.check_integrity()
        assert len(list(site.roster.iter_hands())) == 1


@pytest.mark.parametrize("kind", ["door", "template"])
def test_corrupt_key_without_checksum_is_rejected(path, kind):
    for checksum_path in (path / "keys").glob("check-*"):
        checksum_path.unlink()
    [key_path] = (path / "keys").glob(f"{kind}*")
    flip_bit(key_path, 5)
    with Site(path) as site, pytest.raises(HandgateError, match=f"{key_path.name} is corrupt"):
        enrol_people(site, "Hand B")
    flip_bit(key_path, 5)
    run_cli(path, "audit", "verify")


def test_corrupt_checksum_does_not_invalidate_key(path):
    for checksum_path in (path / "keys").glob("check-*"):
        flip_bit(checksum_path, 5)
    with Site(path) as site:
        site.check_integrity()
        assert all(map(site.keys.is_valid, site.keys.list_other_secrets()))
