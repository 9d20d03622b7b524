import subprocess
import sys

from edge.site import Site


def get_wiring_warnings(data_directory):
    command = [sys.executable, "-m", "edge.tools.commissioning.wiring_compatibility", data_directory]
    return subprocess.check_output(command, text=True).strip()


def test_only_legacy_settings_produce_wiring_warnings(tmp_path):
    Site.create(tmp_path / "new").close()
    (tmp_path / "config.toml").write_text("format = 1\n[box.pins]\nrelay = 17\n")
    assert "second bank of white LEDs" in get_wiring_warnings(tmp_path)
    assert "heartbeat" in get_wiring_warnings(tmp_path)
    assert get_wiring_warnings(tmp_path / "new") == ""
