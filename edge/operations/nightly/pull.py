"""Enabling and disabling the nightly pull of the doors' audit logs into an auditor's archive."""

import os
import re
import subprocess
from pathlib import Path

from edge.errors import InputError
from edge.transport.systemd_timers import SystemdTimer, build_nightly_schedule, get_launch_command

TIMER = SystemdTimer(
    "handgate-pull", "handgate nightly pull of the doors' logs", build_nightly_schedule("04:00")
)


def enable_pull(archive_path: Path, tokens: str) -> None:
    """Run `handgate audit pull` into `archive_path`, and enable the nightly timer only if that succeeds.

    `tokens` contains the doors' bearer tokens, separated by commas or whitespace.
    """
    if not archive_path.is_file():
        raise InputError(f"there is no file {archive_path}: pull each door once with `handgate audit pull`")
    secrets = {"HANDGATE_TOKEN": ",".join(re.findall(r"\w+", tokens))}
    arguments = ["audit", "pull", "--into", str(archive_path.resolve())]
    TIMER.require_systemd()
    if subprocess.run([*get_launch_command(), *arguments], env=os.environ | secrets, check=False).returncode:
        raise InputError("the pull failed, so the nightly one was not turned on")
    TIMER.enable(arguments, [], secrets)


def disable_pull() -> None:
    TIMER.disable()
