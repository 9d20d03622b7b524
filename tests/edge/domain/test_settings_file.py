import os
import re

import pytest

from edge.domain.settings.integrity import END_MARKER, END_MARKER_NOTICE
from edge.domain.settings.model import Config
from edge.domain.settings.parser import flatten_tables
from edge.domain.settings.serializer import render_settings
from edge.errors import HandgateError
from edge.site import Site
from edge.store.roster.rules import is_in_lockdown
from edge.store.settings import load
from tests.support.storage import execute_sql, make_site, run_cli

SETTINGS_TEXT = render_settings(
    {"door.unlock_seconds": 2.5, "box.keypad": "/dev/input/é", "box.inputs": ["exit"]}
)


def load_content(tmp_path, content):
    path = tmp_path / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path)


def test_rendered_file_has_every_default_with_comment(tmp_path):
    text = render_settings({})
    assert load_content(tmp_path, text) == Config()
    lines = text.splitlines()
    setting_indexes = [
        index for index, line in enumerate(lines) if " = " in line and not line.startswith("#")
    ]
    assert all(lines[index - 1].startswith("# ") for index in setting_indexes)
    assert len(setting_indexes) - 1 == sum(
        value is not None for value in flatten_tables(Config().model_dump()).values()
    )


@pytest.mark.parametrize(
    "content",
    [
        SETTINGS_TEXT.encode("utf-8-sig"),
        SETTINGS_TEXT.replace("\n", "\r\n"),
        SETTINGS_TEXT.replace("\n", "\r"),
        SETTINGS_TEXT.rstrip(),
    ],
    ids=["bom", "crlf", "cr", "no last newline"],
)
def test_load_ignores_bom_and_line_ending_style(tmp_path, content):
    assert load_content(tmp_path, content) == load_content(tmp_path, SETTINGS_TEXT)
    assert load_content(tmp_path, content).door.unlock_seconds == 2.5


INVALID_FILES = {
    "utf-16": (SETTINGS_TEXT.encode("utf-16"), "UTF-8"),
    "ansi": (SETTINGS_TEXT.encode("cp1252"), "UTF-8"),
    "empty": ("", "format = 1"),
    "newer format": (SETTINGS_TEXT.replace("format = 1", "format = 2"), "format = 1"),
    "oversized": ("#" * 1_000_001, "too large"),
    "decimal comma": (SETTINGS_TEXT.replace("= 2.5", "= 2,5"), "line"),
    "curly quotes": (SETTINGS_TEXT.replace('"front"', "\u201cfront\u201d"), "line"),
    "duplicate key": (SETTINGS_TEXT.replace("= 2.5", "= 2.5\nunlock_seconds = 9"), "line"),
    "quoted number": (SETTINGS_TEXT.replace("= 2.5", '= "2.500"'), "door.unlock_seconds"),
    "true as a number": (SETTINGS_TEXT.replace("= 2.5", "= true"), "door.unlock_seconds"),
    "not a number": (SETTINGS_TEXT.replace("= 2.5", "= nan"), "door.unlock_seconds"),
    "out of range": (SETTINGS_TEXT.replace("= 2.5", "= 2500"), "door.unlock_seconds = 2500"),
    "misspelt": (
        SETTINGS_TEXT.replace("unlock_seconds", "Unlock_Seconds"),
        "door.Unlock_Seconds is not a setting",
    ),
    "huge number": (SETTINGS_TEXT.replace("= 2.5", "= " + "9" * 5000), "too many digits"),
    "huge in hex": (SETTINGS_TEXT.replace("= 2.5", "= 0x" + "f" * 5000), "too many digits"),
    "deep brackets": (SETTINGS_TEXT.replace("= 2.5", "= " + "[" * 2000), "nested"),
    "deep closed brackets": (SETTINGS_TEXT.replace("= 2.5", "= " + "[" * 250 + "]" * 250), "cannot be read"),
    "deep key": (SETTINGS_TEXT + "a." * 100_000 + "a = 1", "dots"),
    "truncated": (SETTINGS_TEXT[: SETTINGS_TEXT.index("[box]")], "is truncated"),
    "shared pin": (SETTINGS_TEXT.replace("blue = 27", "blue = 17"), "GPIO 17"),
}


@pytest.mark.parametrize("case_name", INVALID_FILES)
def test_invalid_file_raises_single_line_error_with_cause(tmp_path, case_name):
    content, expected_message = INVALID_FILES[case_name]
    with pytest.raises(HandgateError, match=expected_message) as exc_info:
        load_content(tmp_path, content)
    assert "\n" not in str(exc_info.value) and "config.toml" in str(exc_info.value)


def test_change_settings_preserves_comments_and_is_logged(tmp_path):
    path = make_site(tmp_path / "site") / "config.toml"
    path.write_text(original_text := path.read_text().replace("gain = 1.6", "gain = 1.6  # mine"))
    with Site(path.parent) as site:
        with pytest.raises(HandgateError, match="gain"):
            site.change_settings({"door.name": "back", "box.camera.gain": 99})
        site.change_settings({"box.camera.gain": 2.0})
        assert site.audit.get_latest(1)[0].details == {"box.camera.gain": 2.0}
    assert path.read_text() == original_text.replace("1.6  # mine", "2.0  # mine")


def test_manual_edit_is_logged_once(tmp_path):
    path = make_site(tmp_path / "site") / "config.toml"
    path.write_text(path.read_text().replace("unlock_seconds = 5.0", "unlock_seconds = 9"))
    with Site(path.parent) as site:
        site.log_settings()
        site.log_settings()
        assert [event.details for event in site.audit.iter_events(after_seq=1)] == [
            {"door.unlock_seconds": 9.0}
        ]


EDITS = {"relay_active_high = true": "relay_active_high = false", "days = 730": "days = 3650"}


@pytest.fixture(params=["new", "format 1", "format 1 without snapshot"])
def active_config_path(request, tmp_path):
    """Return the path of a config.toml with EDITS applied and logged as the active settings."""
    path = make_site(tmp_path / "site") / "config.toml"
    text = path.read_text()
    for old_text, new_text in EDITS.items():
        text = text.replace(old_text, new_text)
    path.write_text(
        text if request.param == "new" else text.replace(END_MARKER_NOTICE, "").replace(END_MARKER, "")
    )
    with Site(path.parent) as site:
        site.log_settings()
    if "without snapshot" in request.param:
        execute_sql(path.with_name("audit.db"), "DELETE FROM meta WHERE key = 'settings_file'")
    return path


def try_load_content(path, content, preserve_mtime=False):
    """Write `content` to `path` and load it. Return None if it is rejected with a one-line error.

    If `preserve_mtime`, the modification time of `path` is restored before the load.
    """
    stat_result = path.stat()
    path.write_bytes(content)
    if preserve_mtime:
        os.utime(path, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    try:
        return load(path)
    except HandgateError as error:
        assert "config.toml" in str(error) and "\n" not in str(error)
        return None


def test_truncated_file_is_rejected_or_equivalent(active_config_path):
    original_bytes, config = active_config_path.read_bytes(), load(active_config_path)
    for match in re.finditer(rb"(?m)^\w+ = (.*\n)", original_bytes):
        for length in (match.start() - 9, match.start(), *range(match.start(1), match.end() + 1)):
            truncated_bytes = original_bytes[:length]
            loaded_config = try_load_content(active_config_path, truncated_bytes)
            assert loaded_config in (None, config), truncated_bytes[-80:]


@pytest.mark.parametrize("active_config_path", ["new"], indirect=True)
def test_bit_flip_is_rejected_or_equivalent(active_config_path):
    original_bytes, config = active_config_path.read_bytes(), load(active_config_path)
    for offset in (match.start() for match in re.finditer(rb"\n(?=\w)|\d(?=\n)", original_bytes)):
        for bit_mask in (1, 32):
            corrupt_bytes = (
                original_bytes[:offset]
                + bytes([original_bytes[offset] ^ bit_mask])
                + original_bytes[offset + 1 :]
            )
            loaded_config = try_load_content(active_config_path, corrupt_bytes, preserve_mtime=True)
            assert loaded_config in (None, config), corrupt_bytes[offset - 30 : offset + 30]


def test_deliberate_edits_are_not_reported_as_corruption(active_config_path):
    original_bytes = active_config_path.read_bytes()
    os.utime(active_config_path, (0, 0))
    one_bit_edit = original_bytes.replace(b"unlock_seconds = 5", b"unlock_seconds = 4")
    assert try_load_content(active_config_path, one_bit_edit).door.unlock_seconds == 4
    without_polarity = original_bytes.replace(b"relay_active_high = false\n", b"")
    assert try_load_content(active_config_path, without_polarity).box.relay_active_high
    minimal_content = b"format = 1\n[box]\nsimulated = true\n"
    assert try_load_content(active_config_path, minimal_content).box.relay_active_high
    without_last_tables = original_bytes[: original_bytes.index(b"[storage]")] + END_MARKER.encode()
    assert try_load_content(active_config_path, without_last_tables).storage.keep_events_days == 730


@pytest.mark.parametrize("active_config_path", ["new"], indirect=True)
def test_corrupt_file_does_not_block_revocation(active_config_path):
    run_cli(site_path := active_config_path.parent, "people", "add", "Member A")
    os.truncate(active_config_path, 1024)
    run_cli(site_path, "people", "suspend", "Member A")
    run_cli(site_path, "lockdown", "on")
    with Site(site_path) as site:
        assert site.roster.list_suspended_ids() and is_in_lockdown(site.roster)


def test_truncated_file_blocks_commands_until_restore(active_config_path, tmp_path):
    site_path, environment = active_config_path.parent, {"HANDGATE_PASSPHRASE": "a long passphrase"}
    run_cli(site_path, "backup", tmp_path / "backup", **environment)
    os.truncate(active_config_path, 1024)
    for command in (["run"], ["backup", tmp_path / "backup"]):
        assert "config.toml" in run_cli(site_path, *command, code=1, **environment).err
    run_cli(site_path, "restore", tmp_path / "backup", "--yes", **environment)
    assert not load(active_config_path).box.relay_active_high
