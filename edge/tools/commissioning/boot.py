"""The Pi's boot settings: safe GPIO output levels in config.txt, and the memory cgroup in cmdline.txt.

scripts/install runs `python -m edge.tools.commissioning.boot DATA_DIRECTORY BOOT_DIRECTORY`.
"""

import re
import sys
from pathlib import Path

from edge import privileges
from edge.errors import HandgateError
from edge.store import files
from edge.store.settings import load
from edge.store.site_paths import SitePaths
from hw.wiring import Wiring

_BEGIN_MARKER = "# handgate begin: written by scripts/install from the door's settings"
_END_MARKER = "# handgate end"
# strict_gpiod: when the process that owns a pin exits, the pin becomes an input, held by its pull resistor.
_BASE_LINES = ["[all]", "dtparam=strict_gpiod", "dtparam=watchdog=on"]
# A Pi 5 has a built-in RTC. On a Pi 4 without a DS3231, the overlay is harmless: the driver finds no device.
_RTC_LINES = ["[pi4]", "dtoverlay=i2c-rtc,ds3231", "[all]"]
_I2C_PINS = {2, 3}
_MANAGED_LINE_PATTERN = "|".join([*map(re.escape, _BASE_LINES + _RTC_LINES), r"gpio=\d+=op,d.,p."])
_BLOCK_PATTERN = re.compile(
    rf"^{re.escape(_BEGIN_MARKER)}\n(?:(?:{_MANAGED_LINE_PATTERN})\n)*{_END_MARKER}\n?", re.MULTILINE
)
# Without this kernel option, a Pi ignores MemoryMax and MemorySwapMax in the systemd units.
_MEMORY_CGROUP_OPTION = "cgroup_enable=memory"


def apply_boot_settings(text: str, wiring: Wiring) -> str:
    """Return the config.txt `text` with the handgate block for `wiring` replaced in place, or appended."""
    gpio_lines = [
        f"gpio={output.pin}=op,{'dh,pu' if output.safe_level else 'dl,pd'}" for output in wiring.outputs
    ]
    pins = {output.pin for output in wiring.outputs} | {contact.pin for contact in wiring.contacts.values()}
    existing_rtc = re.search(r"^\s*dtoverlay=i2c-rtc", _BLOCK_PATTERN.sub("", text), re.MULTILINE)
    rtc_lines = [] if existing_rtc or pins & _I2C_PINS else _RTC_LINES
    block = "\n".join([_BEGIN_MARKER, *_BASE_LINES, *gpio_lines, *rtc_lines, _END_MARKER, ""])
    new_text, match_count = _BLOCK_PATTERN.subn(block, text)
    return new_text if match_count else f"{text.rstrip()}\n\n{block}"


def enable_memory_cgroup(text: str) -> str:
    """Return the cmdline.txt `text` with the cgroup option on its first line.

    The Pi reads only the first line of that file.
    """
    line = text.partition("\n")[0]
    return (
        text
        if _MEMORY_CGROUP_OPTION in line.split()
        else f"{line} {_MEMORY_CGROUP_OPTION}{text[len(line) :]}"
    )


def find_outdated_files(boot_directory: Path, wiring: Wiring) -> dict[Path, bytes]:
    """Return the content that `wiring` requires, by path, for each outdated file in `boot_directory`."""
    config_path, cmdline_path = boot_directory / "config.txt", boot_directory / "cmdline.txt"
    with privileges.read_privileges(boot_directory):
        expected_texts = {config_path: apply_boot_settings(_read_latin1(config_path), wiring)}
        if cmdline_path.exists():  # Never create cmdline.txt: without `root=` the Pi would not boot.
            expected_texts[cmdline_path] = enable_memory_cgroup(_read_latin1(cmdline_path))
        return {
            path: text.encode("latin-1")
            for path, text in expected_texts.items()
            if text != _read_latin1(path)
        }


def _read_latin1(path: Path) -> str:
    """Read `path` as Latin-1, so that every byte round-trips. Return "" if it does not exist."""
    return path.read_text(encoding="latin-1") if path.exists() else ""


def update_boot_files(data_directory: Path, boot_directory: Path) -> bool:
    """Update the files in `boot_directory` to match the wiring of the site in `data_directory`.

    Return whether any file changed.
    """
    changes = find_outdated_files(boot_directory, load(SitePaths(data_directory).config).box.build_wiring())
    for path, content in changes.items():
        with privileges.write_privileges(boot_directory):
            files.write(path, content, 0o644)
    return bool(changes)


if __name__ == "__main__":
    try:
        privileges.switch_to_site_owner(Path(sys.argv[1]))
        if update_boot_files(Path(sys.argv[1]), Path(sys.argv[2])):
            print("The boot settings have changed: reboot before you connect the lock.")
    except HandgateError as error:
        sys.exit(f"handgate: {error}")
