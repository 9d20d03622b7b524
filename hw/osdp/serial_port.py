"""The serial connection to the access panel."""

import math
import termios
import time
from functools import partial

import serial
from osdp import Channel

from hw.errors import DeviceError
from hw.osdp.packets import PacketFilter

_CHUNK_BYTES = 4096


class SerialChannel(Channel):  # type: ignore[misc]
    """libosdp's I/O channel on a serial port.

    Exceptions cannot propagate through libosdp's C code, so an I/O error is stored for `raise_if_failed`.
    """

    def __init__(self, port: str, baud: int, address: int) -> None:
        self._port_name = port
        self._packet_filter, self._command = PacketFilter(address), b""
        self._failure: Exception | None = None
        self._last_reply, self._last_reply_deadline = b"", math.inf
        self.has_suppressed_reply = False  # Whether the panel requested a retransmission after the deadline.
        try:
            self._port = serial.Serial(port, baud, timeout=0, write_timeout=0.2, exclusive=True)
        except OSError as error:
            raise DeviceError(f"cannot open the panel's port {port}: {error.strerror or error}") from None

    def receive_command(self) -> bool:
        """Read all waiting bytes, and return whether they end with a command for this reader.

        The command is buffered for `read`.
        """
        try:
            self._command = self._packet_filter.extract_command(
                b"".join(iter(partial(self._port.read, _CHUNK_BYTES), b""))
            )
        except OSError as error:
            self._failure = error
        return bool(self._command)

    def read(self, max_bytes: int) -> bytes:
        chunk, self._command = self._command[:max_bytes], self._command[max_bytes:]
        return chunk

    def set_reply_deadline(self, deadline: float) -> None:
        """Suppress retransmission of the last reply after the monotonic time `deadline`.

        libosdp on its own would retransmit the reply for up to eight seconds.
        """
        self._last_reply_deadline = deadline

    def write(self, buf: bytes) -> int:
        if buf != self._last_reply:
            self._last_reply, self._last_reply_deadline = bytes(buf), math.inf
        elif time.monotonic() > self._last_reply_deadline:
            self.has_suppressed_reply = True
            return len(buf)
        try:
            return int(self._port.write(buf))
        except OSError as error:
            self._failure = error
            return -1

    def flush(self) -> None:
        try:
            self._port.reset_input_buffer()
        except termios.error as error:
            self._failure = error

    def raise_if_failed(self) -> None:
        if self._failure:
            raise DeviceError(f"the panel's port {self._port_name} failed: {self._failure}")

    def close(self) -> None:
        self._port.close()
