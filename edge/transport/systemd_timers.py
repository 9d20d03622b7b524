"""Systemd timers for handgate commands: system units if started by root, otherwise user units."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge import privileges
from edge.errors import HostError, InputError
from edge.store import files

SYSTEM_UNIT_DIRECTORY = Path("/etc/systemd/system")
_RELEASES_DIRECTORY, _INSTALLED_EXECUTABLE = Path("/opt/handgate"), "/usr/local/bin/handgate"
_TIMER_TEMPLATE = """\
[Unit]
Description={description}

[Timer]
{schedule}

[Install]
WantedBy=timers.target
"""
_SERVICE_TEMPLATE = """\
[Unit]
Description={description}

[Service]
Type=oneshot
ExecStart={command}
TimeoutStartSec=3h
Nice=19
IOSchedulingPriority=7
LimitCORE=0
UMask=0077
"""
# Exits with 1 if the hour and the metadata of the paths in "$@" are as they were before the last run, and
# that run succeeded. `stat` does not follow symlinks.
_CONDITION_SCRIPT = (
    'cd "$RUNTIME_DIRECTORY" || exit 255; '
    "{ date +%F-%H; stat -c '%n %d %i %s %y' -- \"$@\" 2>&1; } >started; "
    "! cmp -s started succeeded && rm -f succeeded"
)
_SUCCESS_SCRIPT = 'cd "$RUNTIME_DIRECTORY" && mv started succeeded'


def build_nightly_schedule(time: str) -> str:
    """Return the timer directives for a daily run soon after `time`. A missed run starts after boot."""
    return f"OnCalendar={time}\nRandomizedDelaySec=20min\nPersistent=true"


def build_interval_schedule(seconds: int) -> str:
    """Return the timer directives for a run at once, and then `seconds` after the end of each run."""
    return f"OnActiveSec=1\nOnUnitInactiveSec={seconds}\nAccuracySec=1"


def get_launch_command() -> list[str]:
    """Return the command that starts handgate.

    For an installed release the command is `_INSTALLED_EXECUTABLE`, because the next upgrade deletes the
    release's directory.
    """
    return (
        [_INSTALLED_EXECUTABLE]
        if Path(sys.prefix).is_relative_to(_RELEASES_DIRECTORY)
        else [sys.executable, "-P", "-m", "edge"]
    )


def quote_unit_argument(argument: object) -> str:
    """Quote `argument` as one word of a unit file. Raise InputError if it is not printable."""
    if not (text := str(argument)).isprintable():
        raise InputError(f"{text!r} contains a control character: choose another name")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _format_command(arguments: Iterable[object]) -> str:
    return " ".join(quote_unit_argument(argument).replace("$", "$$") for argument in arguments)


@dataclass(frozen=True)
class SystemdTimer:
    """A timer unit and its service unit, both called `name`. `schedule` has the [Timer] directives."""

    name: str
    description: str
    schedule: str

    def build_change_condition(self, paths: Iterable[Path]) -> list[str]:
        """Return the service directives that skip a run, without starting Python, if `paths` are unchanged.

        The service still runs once an hour, after a boot, and after a run that failed.
        """
        return [
            f"RuntimeDirectory={self.name}",
            "RuntimeDirectoryMode=0700",
            "RuntimeDirectoryPreserve=yes",
            f"ExecCondition={_format_command(['/bin/sh', '-c', _CONDITION_SCRIPT, 'sh', *paths])}",
            f"ExecStartPost={_format_command(['/bin/sh', '-c', _SUCCESS_SCRIPT])}",
        ]

    @privileges.switch_user(privileges.ROOT)
    def require_systemd(self) -> None:
        """Raise HostError unless `systemctl` exists and can reach the service manager."""
        if not shutil.which("systemctl"):
            raise HostError("this computer has no systemd: run the command from its own scheduler")
        _run_systemctl("show", "--property=Version")

    @privileges.switch_user(privileges.ROOT)
    def enable(
        self, arguments: Iterable[object], service_settings: Iterable[str], secrets: Mapping[str, str]
    ) -> None:
        """Write the systemd units that run handgate with `arguments`, and start the timer.

        `service_settings` are extra lines of the service unit. `secrets` are environment variables, which are
        written to a separate environment file.
        """
        command = _format_command([*get_launch_command(), *arguments])
        service_lines = _SERVICE_TEMPLATE.format(description=self.description, command=command).splitlines()
        self._get_unit_path("timer").parent.mkdir(parents=True, exist_ok=True)
        if secrets:
            files.write(
                self._get_unit_path("secret"),
                "".join(f"{name}={value}\n" for name, value in secrets.items()).encode(),
            )
            service_lines.append(f"EnvironmentFile={str(self._get_unit_path('secret')).replace('%', '%%')}")
        files.write(
            self._get_unit_path("service"), "\n".join([*service_lines, *service_settings, ""]).encode(), 0o644
        )
        files.write(self._get_unit_path("timer"), _TIMER_TEMPLATE.format_map(vars(self)).encode(), 0o644)
        _run_systemctl("enable", "--now", f"{self.name}.timer")
        os.sync()

    @privileges.switch_user(privileges.ROOT)
    def has_settings(self, service_settings: Iterable[str]) -> bool:
        """Return whether the service unit exists and contains every line of `service_settings`."""
        with suppress(FileNotFoundError):
            return {*service_settings} <= {
                *self._get_unit_path("service").read_text(encoding="utf-8").splitlines()
            }
        return False

    @privileges.switch_user(privileges.ROOT)
    def disable(self) -> None:
        if self._get_unit_path("timer").exists():
            _run_systemctl("disable", "--now", f"{self.name}.timer")
            _run_systemctl("stop", f"{self.name}.service")
        for suffix in ("timer", "service", "secret"):
            self._get_unit_path(suffix).unlink(missing_ok=True)

    def _get_unit_path(self, suffix: str) -> Path:
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return (
            SYSTEM_UNIT_DIRECTORY if privileges.is_started_by_root() else config_home / "systemd/user"
        ) / f"{self.name}.{suffix}"


def _run_systemctl(*arguments: str) -> None:
    scope = "--system" if privileges.is_started_by_root() else "--user"
    result = subprocess.run(["systemctl", scope, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise HostError(f"systemd cannot set the timer: {' '.join(result.stderr.split())}")
