from unittest.mock import Mock

import pytest

from edge.domain.settings.box import BoxSettings
from edge.tools.commissioning import host
from edge.tools.commissioning.boot import apply_boot_settings


def write_file(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)
    return root / name


@pytest.mark.parametrize(
    ("output", "expected_ok", "expected_text"),
    [
        ("throttled=0x0", True, "no low voltage"),
        ("throttled=0x50000", False, "dipped"),
        ("throttled=0x80000", False, "overheated"),
        ("VCHI initialization failed", None, "`vcgencmd get_throttled` failed"),
    ],
)
def test_power_check_parses_throttle_flags(tmp_path, monkeypatch, output, expected_ok, expected_text):
    write_file(tmp_path, "vcgencmd", f"#!/bin/sh\necho {output}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = host.check_power()
    assert result.ok is expected_ok
    assert expected_text in result.measurement


@pytest.mark.parametrize(
    ("pin", "active_high", "expected_ok"),
    [(17, True, True), (17, False, False), (4, False, True), (4, True, False), (14, True, False)],
)
def test_relay_pin_default_pull_must_match_safe_level(pin, active_high, expected_ok):
    assert (
        host.check_relay_at_power_on(BoxSettings(relay_active_high=active_high, pins={"relay": pin})).ok
        is expected_ok
    )


def test_boot_settings_check_detects_polarity_change(tmp_path):
    assert not host.check_boot_settings(tmp_path, BoxSettings()).ok
    write_file(tmp_path, "boot/firmware/config.txt", apply_boot_settings("", BoxSettings().build_wiring()))
    assert host.check_boot_settings(tmp_path, BoxSettings()).ok
    assert not host.check_boot_settings(tmp_path, BoxSettings(relay_active_high=False)).ok


@pytest.mark.parametrize("device", ["watchdog", "watchdog0", "null"])
def test_watchdog_check_passes_when_systemd_has_device_open(tmp_path, device):
    (tmp_path / "proc/1/fd").mkdir(parents=True)
    (tmp_path / "proc/1/fd/9").symlink_to(write_file(tmp_path, f"dev/{device}", ""))
    assert host.check_watchdog(tmp_path).ok is (device != "null")


def test_watchdog_check_is_skipped_on_permission_error(tmp_path, monkeypatch):
    write_file(tmp_path, "proc/1/fd/9", "")
    monkeypatch.setattr("pathlib.Path.resolve", Mock(side_effect=PermissionError))
    assert host.check_watchdog(tmp_path).ok is None


@pytest.mark.parametrize(
    ("swap_device", "backing_device", "expected_ok"),
    [
        ("", "", True),
        ("/var/swap", "", False),
        ("/dev/zram0", "none", True),
        ("/dev/zram0", "/dev/loop0", False),
    ],
)
def test_swap_check_rejects_disk_backed_swap(tmp_path, swap_device, backing_device, expected_ok):
    write_file(
        tmp_path,
        "proc/swaps",
        f"Filename Type Size Used Priority\n{swap_device and f'{swap_device} file 524284 0 -2'}\n",
    )
    write_file(tmp_path, "sys/block/zram0/backing_dev", f"{backing_device}\n")
    assert host.check_swap(tmp_path).ok is expected_ok


@pytest.mark.parametrize(
    ("name", "text", "expected_ok"),
    [
        ("etc/lightdm/lightdm.conf", "#autologin-user=\n", True),
        ("etc/lightdm/lightdm.conf", "autologin-user=pi\n", False),
        ("etc/systemd/system/getty@tty1.service.d/autologin.conf", "", False),
    ],
)
def test_autologin_fails_check(tmp_path, name, text, expected_ok):
    write_file(tmp_path, name, text)
    assert host.check_autologin(tmp_path).ok is expected_ok


def test_pi5_rtc_requires_battery_voltage(tmp_path):
    assert not host.has_rtc(tmp_path)
    write_file(tmp_path, "sys/class/rtc/rtc0/since_epoch", "1")
    assert host.has_rtc(tmp_path)
    write_file(tmp_path, "sys/class/rtc/rtc0/battery_voltage", "4273\n")
    assert not host.has_rtc(tmp_path)
    write_file(tmp_path, "sys/class/rtc/rtc0/battery_voltage", "2950000\n")
    assert host.has_rtc(tmp_path)


@pytest.mark.parametrize(
    ("governors", "expected"), [([], []), (["performance"], [True]), (["performance", "ondemand"], [False])]
)
def test_every_cpu_must_have_performance_governor(tmp_path, governors, expected):
    for index, governor in enumerate(governors):
        (directory := tmp_path / f"sys/devices/system/cpu/cpufreq/policy{index}").mkdir(parents=True)
        (directory / "scaling_governor").write_text(f"{governor}\n")
    assert [result.ok for result in host.check_governor(tmp_path)] == expected
