import subprocess
import sys

import pytest

from edge.domain.settings.box import BoxSettings
from edge.site import Site
from edge.tools.commissioning.boot import apply_boot_settings, enable_memory_cgroup, update_boot_files

STOCK_CONFIG = "# Caf\xe9\ncamera_auto_detect=1\n[cm5]\ndtoverlay=dwc2\n"
DEFAULT_WIRING = BoxSettings().build_wiring()
ACTIVE_LOW_WIRING = BoxSettings(relay_active_high=False, pins={"relay": 4}).build_wiring()


def test_block_sets_safe_output_levels_for_all_models():
    added_lines = apply_boot_settings(STOCK_CONFIG, ACTIVE_LOW_WIRING).removeprefix(STOCK_CONFIG).splitlines()
    assert added_lines[2:7] == [
        "[all]",
        "dtparam=strict_gpiod",
        "dtparam=watchdog=on",
        "gpio=4=op,dh,pu",
        "gpio=27=op,dl,pd",
    ]


def test_wiring_change_replaces_block_in_place():
    trailing_line = "dtoverlay=disable-bt\n"
    updated_text = apply_boot_settings(
        apply_boot_settings(STOCK_CONFIG, DEFAULT_WIRING) + trailing_line, ACTIVE_LOW_WIRING
    )
    assert updated_text == apply_boot_settings(STOCK_CONFIG, ACTIVE_LOW_WIRING) + trailing_line


def test_user_line_inside_block_is_preserved():
    edited_text = apply_boot_settings(STOCK_CONFIG, DEFAULT_WIRING).replace(
        "[all]\n", "[all]\ndtparam=i2c_arm=on\n"
    )
    updated_text = apply_boot_settings(edited_text, DEFAULT_WIRING)
    assert "dtparam=i2c_arm=on" in updated_text
    assert apply_boot_settings(updated_text, DEFAULT_WIRING) == updated_text


def test_update_preserves_other_bytes_and_is_idempotent(tmp_path):
    Site.create(tmp_path / "site").close()
    config_path = tmp_path / "config.txt"
    config_path.write_bytes(STOCK_CONFIG.encode("latin-1"))
    assert [update_boot_files(tmp_path / "site", tmp_path) for _ in range(2)] == [True, False]
    assert config_path.read_bytes().startswith(STOCK_CONFIG.encode("latin-1"))
    assert not (tmp_path / "cmdline.txt").exists()


def test_rtc_overlay_is_added_unless_present_or_i2c_pins_are_used():
    assert "[pi4]\ndtoverlay=i2c-rtc,ds3231\n[all]\n" in apply_boot_settings(STOCK_CONFIG, DEFAULT_WIRING)
    assert "ds3231" not in apply_boot_settings(f"{STOCK_CONFIG}dtoverlay=i2c-rtc,pcf8523\n", DEFAULT_WIRING)
    assert "ds3231" not in apply_boot_settings(
        STOCK_CONFIG, BoxSettings(inputs=["exit"], pins={"exit": 3}).build_wiring()
    )


@pytest.mark.parametrize("line_ending", ["", "\n", "\n\n"])
def test_memory_cgroup_option_is_added_once_to_first_line(line_ending):
    updated_text = enable_memory_cgroup(f"root=/dev/mmcblk0p2 rootwait{line_ending}")
    assert (
        updated_text
        == enable_memory_cgroup(updated_text)
        == f"root=/dev/mmcblk0p2 rootwait cgroup_enable=memory{line_ending}"
    )


def test_corrupt_settings_leave_boot_file_unchanged(tmp_path):
    (tmp_path / "config.toml").write_text("")
    config_path = tmp_path / "config.txt"
    config_path.write_text("arm_64bit=1\n")
    command = [sys.executable, "-m", "edge.tools.commissioning.boot", tmp_path, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert config_path.read_text() == "arm_64bit=1\n"
