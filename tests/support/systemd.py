"""A replacement for systemd, for tests of the commands that install timers."""

import os

from edge.transport import systemd_timers


def install_fake_systemd(tmp_path, monkeypatch):
    """Return a temporary unit directory. A fake systemctl logs its arguments to `tmp_path`/systemctl.log."""
    directory, systemctl = tmp_path / "systemd/user", tmp_path / "bin/systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/systemctl.log\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{systemctl.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(systemd_timers, "SYSTEM_UNIT_DIRECTORY", directory)
    return directory
