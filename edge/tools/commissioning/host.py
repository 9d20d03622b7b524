"""Checks of the Pi's power, boot and operating system configuration. `root` is the file system root."""

import subprocess
from pathlib import Path

from edge import privileges
from edge.domain.settings.box import BoxSettings
from edge.tools.commissioning.boot import find_outdated_files
from hw.optics import CheckResult

# The `vcgencmd get_throttled` bits for a condition that is active now or has occurred since boot.
_UNDER_VOLTAGE_MASK, _OVERHEAT_MASK = 0x10001, 0x80008
_MIN_BATTERY_MICROVOLTS = 1_500_000
_MAX_PULL_UP_PIN, _SERIAL_PIN = 8, 14
_REINSTALL_REMEDY = "run `sudo scripts/install` again, then reboot"


def check_power() -> CheckResult:
    try:
        with privileges.switch_user(privileges.ROOT):
            output = subprocess.check_output(["vcgencmd", "get_throttled"], text=True, timeout=5)
        flags = int(output.partition("=")[2], 16)
    except (OSError, ValueError, subprocess.SubprocessError):
        return CheckResult("power", None, "`vcgencmd get_throttled` failed", "run this on the Pi, with sudo")
    if flags & _UNDER_VOLTAGE_MASK:
        remedy = "use the official supply, and give the LEDs and the lock supplies of their own"
        return CheckResult("power", False, "the voltage has dipped since the boot", remedy)
    if flags & _OVERHEAT_MASK:
        return CheckResult(
            "power", False, "the Pi has overheated since the boot", "fit a heat sink and vents"
        )
    return CheckResult("power", True, "no low voltage or overheating since the boot", "")


def check_boot_settings(root: Path, box_settings: BoxSettings) -> CheckResult:
    stale_files = " and ".join(
        path.name for path in find_outdated_files(root / "boot/firmware", box_settings.build_wiring())
    )
    description = f"{stale_files} must be brought up to date" if stale_files else "they match this wiring"
    return CheckResult("boot settings", not stale_files, description, _REINSTALL_REMEDY)


def check_relay_at_power_on(box_settings: BoxSettings) -> CheckResult:
    """Check that the relay pin in `box_settings` holds the relay off until config.txt is applied.

    Until then, the pin's power-on pull resistor sets the level.
    """
    pin = box_settings.pins.relay
    is_safe = (pin > _MAX_PULL_UP_PIN) == box_settings.relay_active_high and pin != _SERIAL_PIN
    effect_text = "holds the relay off" if is_safe else "may switch the relay on"
    safe_pin = 17 if box_settings.relay_active_high else 4
    return CheckResult(
        "relay pin",
        is_safe,
        f"GPIO {pin} {effect_text} while the Pi powers up",
        f"move the relay to GPIO {safe_pin}, and set box.pins.relay to match",
    )


def check_watchdog(root: Path) -> CheckResult:
    """Check that systemd has the watchdog device open. `root` is the file system root.

    Older Pi kernels do not report the watchdog's state in /sys.
    """
    try:
        with privileges.switch_user(privileges.ROOT):
            is_armed = any(path.resolve().name.startswith("watchdog") for path in root.glob("proc/1/fd/*"))
    except PermissionError:  # For example, in a container.
        return CheckResult("watchdog", None, "no permission to inspect systemd's open files", "")
    return CheckResult(
        "watchdog", is_armed, f"the hardware watchdog is {'on' if is_armed else 'off'}", _REINSTALL_REMEDY
    )


def check_governor(root: Path) -> list[CheckResult]:
    """Check that every CPU has the `performance` governor. `root` is the file system root.

    Return no result if the kernel does not scale the CPU's frequency, as in a virtual machine.
    """
    governors = {
        _read_text(path) for path in root.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_governor")
    }
    description = f"the CPU's governor is {' and '.join(sorted(governors))}"
    result = CheckResult("governor", governors == {"performance"}, description, _REINSTALL_REMEDY)
    return [result] if governors else []


def check_swap(root: Path) -> CheckResult:
    """Check that no swap is disk-backed, because swapping could write the encryption keys to disk.

    `root` is the file system root. The daemon's systemd unit disables swap for the daemon, but command-line
    processes also load the keys.
    """
    swap_devices = [Path(line.split()[0]) for line in _read_text(root / "proc/swaps").splitlines()[1:]]
    zram_devices = {device for device in swap_devices if device.name.startswith("zram")}
    has_backing_device = any(
        _read_text(root / "sys/block" / device.name / "backing_dev") not in ("", "none")
        for device in zram_devices
    )
    is_safe = not has_backing_device and zram_devices == set(swap_devices)
    description = (
        "memory is never written to a drive"
        if is_safe
        else "the keys are not on the SD card, but swap can copy them to it"
    )
    return CheckResult(
        "swap", is_safe, description, "run `sudo apt purge dphys-swapfile rpi-swap`, then reboot"
    )


def check_autologin(root: Path) -> CheckResult:
    """Check that automatic login is off. `root` is the file system root.

    While the daemon restarts, keypad input goes to the Linux console, where a logged-in shell would run it.
    """
    has_autologin = (root / "etc/systemd/system/getty@tty1.service.d/autologin.conf").exists() or any(
        line.startswith("autologin-user=")
        for line in _read_text(root / "etc/lightdm/lightdm.conf").splitlines()
    )
    description = (
        "logs in automatically, and the keypad can type into it" if has_autologin else "asks for a password"
    )
    return CheckResult(
        "console", not has_autologin, f"the console {description}", "turn auto login off in raspi-config"
    )


def has_rtc(root: Path) -> bool:
    """Return whether a battery-backed RTC is present. `root` is the file system root.

    A Pi 5 has an RTC even without a battery, so the battery voltage is checked too.
    """
    rtc_path = root / "sys/class/rtc/rtc0"
    microvolts = _read_text(rtc_path / "battery_voltage")
    return rtc_path.exists() and (not microvolts or int(microvolts) > _MIN_BATTERY_MICROVOLTS)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
