"""The guest agent: it runs the host's commands, injects key presses and forwards the kernel's GPIO trace.

Each message is one line of JSON on a virtio serial port. This module must use only the standard library.
"""

import fcntl
import json
import os
import struct
import subprocess
import threading
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_UI_SET_EVBIT, _UI_SET_KEYBIT, _UI_DEV_SETUP, _UI_DEV_CREATE = 0x40045564, 0x40045565, 0x405C5503, 0x5501
_EV_SYN, _EV_KEY = 0, 1
_KEY_CODES = dict(zip("1234567890", range(2, 12), strict=True)) | {"\n": 28}


class Keypad:
    """A virtual numeric keypad, created through uinput."""

    def __init__(self) -> None:
        self._device_fd = os.open("/dev/uinput", os.O_WRONLY)
        fcntl.ioctl(self._device_fd, _UI_SET_EVBIT, _EV_KEY)
        for key_code in _KEY_CODES.values():
            fcntl.ioctl(self._device_fd, _UI_SET_KEYBIT, key_code)
        fcntl.ioctl(self._device_fd, _UI_DEV_SETUP, struct.pack("8x80sI", b"keypad", 0))
        fcntl.ioctl(self._device_fd, _UI_DEV_CREATE)

    def type_text(self, text: str) -> bool:
        """Type `text`, and return whether a second reader of the device received any event.

        Without an exclusive grab, the Linux console would be such a reader.
        """
        with Path("/dev/input/keypad").open("rb", buffering=0) as second_reader:
            os.set_blocking(second_reader.fileno(), False)
            for key_code in (_KEY_CODES[character] for character in text):
                for event in (
                    (_EV_KEY, key_code, 1),
                    (_EV_SYN, 0, 0),
                    (_EV_KEY, key_code, 0),
                    (_EV_SYN, 0, 0),
                ):
                    os.write(self._device_fd, struct.pack("16xHHi", *event))
            return bool(second_reader.read(4096))


class Agent:
    def __init__(self) -> None:
        port_fd = os.open(next(Path("/dev").glob("vport*p1")), os.O_RDWR)
        self._requests, self._responses = os.fdopen(port_fd, "rb"), os.fdopen(os.dup(port_fd), "w")
        self._lock = threading.Lock()
        self._keypad = Keypad()

    def run(self) -> None:
        self._send_message(hello=True)
        trace = Path("/sys/kernel/tracing/trace_pipe").open("rb")  # noqa: SIM115
        threading.Thread(target=self._forward_stream, args=(trace, "trace", None)).start()
        for line in self._requests:
            threading.Thread(target=self._handle_request, args=[json.loads(line)]).start()

    def _handle_request(self, request: dict[str, Any]) -> None:
        """Type `request["keys"]` or run `request["command"]`, and send a reply with a `code` field.

        For a command, `code` is the exit code. For keys, `code` is 1 if a second reader of the keypad
        received them, and otherwise 0.
        """
        if "keys" in request:
            self._send_message(id=request["id"], code=int(self._keypad.type_text(request["keys"])))
            return
        pipe = subprocess.PIPE
        with subprocess.Popen(
            ["sh", "-ec", request["command"]], stdin=pipe, stdout=pipe, stderr=pipe
        ) as process:
            readers = [
                threading.Thread(target=self._forward_stream, args=(stream, name, request["id"]))
                for name, stream in (("out", process.stdout), ("err", process.stderr))
            ]
            for reader in readers:
                reader.start()
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b64decode(request["input"]))
            for reader in readers:
                reader.join()
        self._send_message(id=request["id"], code=process.returncode)

    def _forward_stream(self, stream: IO[bytes], stream_name: str, request_id: int | None) -> None:
        while chunk := os.read(stream.fileno(), 1 << 16):
            self._send_message(id=request_id, **{stream_name: chunk.decode(errors="replace")})

    def _send_message(self, **message: object) -> None:
        with self._lock:
            print(json.dumps(message), file=self._responses, flush=True)


if __name__ == "__main__":
    Agent().run()
