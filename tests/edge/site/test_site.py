import subprocess
import sys
import time

import pytest

from edge import clock
from edge.errors import HandgateError
from edge.site import Site
from tests.support.storage import execute_sql, make_site, run_cli


def test_init_sets_private_modes_and_never_overwrites_site(tmp_path):
    path = tmp_path / "a" / "site"
    run_cli(path, "init", "--sim", "--door", "back")
    modes = {entry.name: entry.stat().st_mode & 0o777 for entry in (path, *path.iterdir())}
    shared_modes = dict.fromkeys(
        ["audit.db", "audit.db-wal", "audit.db-shm", "config.toml", "pending"], 0o640
    )
    private_modes = dict.fromkeys(["roster.db", "roster.db-wal", "roster.db-shm"], 0o600)
    assert modes == {"site": 0o750, "keys": 0o700} | private_modes | shared_modes
    assert "already a site" in run_cli(path, "init", code=1).err
    assert run_cli(path, "audit", "list", "--json").rows[0]["door"] == "back"


def test_invalid_option_or_missing_site_creates_no_files(tmp_path):
    assert "door.name" in run_cli(tmp_path / "site", "init", "--door", "No Good", code=1).err
    assert "handgate init" in run_cli(tmp_path / "site", "people", "list", code=1).err
    assert list(tmp_path.iterdir()) == []


def test_external_key_directory_is_used_and_reported_when_missing(tmp_path):
    run_cli(tmp_path / "site", "init", "--sim", "--keys", tmp_path / "stick")
    assert list(tmp_path.glob("site/**/*.key")) == []
    (tmp_path / "stick").rename(tmp_path / "unplugged")
    assert "mounted" in run_cli(tmp_path / "site", "key", "rotate", code=1).err


@pytest.mark.parametrize("name", ["roster.db", "audit.db"])
@pytest.mark.parametrize("corruption", ["missing", "empty", "corrupt page", "newer schema"])
def test_corrupt_database_is_reported_not_recreated(tmp_path, name, corruption):
    database_path = make_site(tmp_path / "site", "Hand A") / name
    content = database_path.read_bytes()
    {
        "missing": database_path.unlink,
        "empty": lambda: database_path.write_bytes(b""),
        "corrupt page": lambda: database_path.write_bytes(content[:-8192] + b"\xff" * 8192),
        "newer schema": lambda: execute_sql(database_path, "PRAGMA user_version = 999"),
    }[corruption]()
    with Site(database_path.parent) as site, pytest.raises(HandgateError, match=name):
        site.check_integrity()


def test_corrupt_roster_does_not_block_logging(tmp_path):
    path = make_site(tmp_path / "site")
    (path / "roster.db").write_bytes(b"rubbish" * 1000)
    with Site(path) as site:
        assert site.audit.append("fault") == 2


def test_read_only_commands_skip_slow_imports(tmp_path):
    script = """
import sys
from edge.cli.app import build_app
for command in (["people", "list"], ["audit", "list", "--since", "2020-01-01"]):
    build_app()(["--data", sys.argv[1], *command], standalone_mode=False)
sys.exit(", ".join({"numpy", "cryptography", "sqlite_utils"} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script, make_site(tmp_path / "site")], capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("is_synchronised", "rtc_offset_seconds", "expected"),
    [(True, None, True), (False, None, False), (False, 5, True), (False, -(10**9), False)],
)
def test_clock_is_trusted_with_ntp_or_consistent_rtc(
    tmp_path, monkeypatch, is_synchronised, rtc_offset_seconds, expected
):
    monkeypatch.setattr(clock, "_is_synchronised", lambda: is_synchronised)
    if rtc_offset_seconds is not None:
        (tmp_path / "rtc").write_text(f"{int(time.time()) + rtc_offset_seconds}\n")
    assert clock.Clock(rtc_path=tmp_path / "rtc").is_trusted() is expected


def test_init_rejects_sticky_directory_and_preserves_its_mode(tmp_path):
    tmp_path.chmod(0o1777)
    assert "of its own" in run_cli(tmp_path, "init", "--sim", code=1).err
    assert tmp_path.stat().st_mode & 0o7777 == 0o1777
