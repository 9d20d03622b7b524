"""libosdp's control panel, on a pty that a daemon can use as its serial port."""

import os
import tty
from contextlib import contextmanager, suppress

import osdp

OSDP_ADDRESS = 7
KEY = bytes.fromhex("5f1c9a0377e2b4d8c6a1f03e9b7d2c48")


class PtyChannel(osdp.Channel):
    def __init__(self):
        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        os.set_blocking(self._master_fd, False)
        self.port = os.ttyname(self._slave_fd)
        self.received_bytes = b""
        self.should_drop = lambda data: False

    def read(self, max_bytes):
        with suppress(BlockingIOError):
            self.received_bytes += (data := os.read(self._master_fd, max_bytes))
            return b"" if self.should_drop(data) else data
        return b""

    def write(self, buf):
        return os.write(self._master_fd, buf)

    def flush(self):
        self.read(4096)

    def close(self):
        os.close(self._master_fd)
        os.close(self._slave_fd)


@contextmanager
def run_control_panel(channel, key=KEY):
    info = osdp.PDInfo(OSDP_ADDRESS, channel, scbk=key, flags=[osdp.LibFlag.EnforceSecure] if key else [])
    panel = osdp.ControlPanel([info], osdp.LogLevel.Emergency)
    panel.start()
    try:
        yield panel
    finally:
        panel.teardown()
