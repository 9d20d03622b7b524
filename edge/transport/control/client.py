"""The client of the daemon's control socket."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import TYPE_CHECKING, Any

from edge.errors import CaptureError, DaemonError
from edge.site import Site
from edge.transport.control.protocol import Message, receive_message, resolve_socket_address, send_message

if TYPE_CHECKING:
    from models.capture import Capture, Image

_REPLY_TIMEOUT_SECONDS = 30.0
_REPLY_MARGIN_SECONDS = 0.25
_PREVIEW_INTERVAL_SECONDS = 0.15
_POLL_SECONDS = 0.5  # Requests are short, so that the daemon soon detects a disconnected client.


class NoDaemonError(DaemonError):
    """No daemon is running for this site, or it has stopped responding."""


class ControlConnection:
    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream = stream

    def send_request(
        self, command: str, frames: Mapping[str, "Image"] | None = None, **fields: object
    ) -> Message:
        """Send `command` with the arguments `fields` and the images `frames`, and return the reply.

        Raise DaemonError if the daemon returns an error.
        """
        try:
            send_message(self._stream, Message({"command": command, **fields}, frames or {}))
            reply = receive_message(self._stream)
        except (OSError, EOFError, ValueError):
            raise NoDaemonError("the daemon stopped responding: see `journalctl -u handgate`") from None
        if "error" in reply.fields:
            raise DaemonError(reply.fields["error"])
        return reply


@contextmanager
def connect(site: Site, timeout: float = _REPLY_TIMEOUT_SECONDS) -> Iterator[ControlConnection]:
    with socket.socket(socket.AF_UNIX) as sock, resolve_socket_address(site.paths.socket) as socket_address:
        sock.settimeout(timeout)
        try:
            sock.connect(socket_address)
        except PermissionError:
            raise DaemonError(f"cannot open {site.paths.socket}: run this with sudo") from None
        except OSError:
            raise NoDaemonError(
                f"no daemon answers for {site.path}: start it with `handgate run` or "
                "`sudo systemctl start handgate`"
            ) from None
        stream = sock.makefile("rwb")
        try:
            yield ControlConnection(stream)
        finally:
            with suppress(OSError):  # close() flushes the buffer, which fails on a broken connection.
                stream.close()


def send_request(
    site: Site, command: str, frames: Mapping[str, "Image"] | None = None, **fields: object
) -> dict[str, Any]:
    with connect(site) as connection:
        return dict(connection.send_request(command, frames, **fields).fields)


def send_with_deadline(site: Site, command: str, timeout: float, /, **fields: object) -> dict[str, Any]:
    """Send `command` with the arguments `fields`, and return the reply's fields.

    The daemon discards the command if the command cannot start within `timeout` seconds.
    """
    deadline = time.monotonic() + timeout  # All processes share the monotonic clock.
    with connect(site, timeout + _REPLY_MARGIN_SECONDS) as connection:
        return dict(connection.send_request(command, None, not_after=deadline, **fields).fields)


def get_status(site: Site) -> dict[str, Any]:
    return send_request(site, "status")


def capture_frames(site: Site) -> "Capture":
    """Capture frames immediately, whether or not a hand is in the capture box."""
    with connect(site) as connection:
        return _to_capture(connection.send_request("frames"))


def iter_output_changes(site: Site, duration_seconds: float) -> Iterator[dict[str, Any]]:
    """Yield the state of each output of a simulated box, and then each change for `duration_seconds`."""
    with connect(site) as connection:
        changes = connection.send_request("sim_watch", seconds=0).fields["changes"]
        deadline, has_expired = time.monotonic() + duration_seconds, False
        while changes or not has_expired:
            for change in changes:
                if change["seconds"] > duration_seconds:
                    return
                yield change
            poll_seconds = min(max(deadline - time.monotonic(), 0), _POLL_SECONDS)
            changes = connection.send_request("sim_watch", seconds=poll_seconds).fields["changes"]
            has_expired = not poll_seconds


class CaptureSession:
    """Exclusive use of the capture box, obtained from `acquire_box`."""

    def __init__(self, connection: ControlConnection) -> None:
        self._connection = connection

    def wait_for_placement(
        self,
        timeout: float,
        on_preview: Callable[["Image | None"], None] | None = None,
        on_other_person: Callable[[str], None] | None = None,
    ) -> "Capture":
        """Wait for a hand to be held still in the capture box, and return the `Capture`.

        While waiting, call `on_preview` several times a second with the latest frame, or with None if there
        is no frame. During an enrolment, call `on_other_person` with the id of another person whose hand the
        door has recognised. Raise `CaptureError` after `timeout` seconds.
        """
        poll_seconds = _PREVIEW_INTERVAL_SECONDS if on_preview else _POLL_SECONDS
        deadline = time.monotonic() + timeout
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            reply = self._connection.send_request("placement", seconds=min(remaining_seconds, poll_seconds))
            if reply.frames:
                return _to_capture(reply)
            if on_other_person and "other_person" in reply.fields:
                on_other_person(reply.fields["other_person"])
            if on_preview:
                on_preview(self._connection.send_request("view").frames.get("white"))
        causes = "".join(f"; {component}: {cause}" for component, cause in self.get_faults().items())
        raise CaptureError(f"no hand was put in the box within {timeout:g} seconds{causes}")

    def get_faults(self) -> dict[str, str]:
        """Return the daemon's fault messages, by component."""
        return dict(self._connection.send_request("status").fields["faults"])

    def send_feedback(self, is_accepted: bool) -> None:
        self._connection.send_request("signal", good=is_accepted)


@contextmanager
def acquire_box(
    site: Site, actor: str, is_enrolment: bool = False, person_id: str | None = None
) -> Iterator[CaptureSession]:
    """Yield a `CaptureSession` with exclusive use of the capture box.

    The daemon does not unlock the door for a hand until the block exits or this process ends. If
    `is_enrolment` is true, it still admits everyone except `person_id`, the person being enrolled.
    """
    with connect(site) as connection:
        connection.send_request("borrow", actor=actor, enrolment=is_enrolment, person=person_id)
        try:
            yield CaptureSession(connection)
        finally:
            with suppress(NoDaemonError):
                connection.send_request("give_back")


def _to_capture(reply: Message) -> "Capture":
    from models.capture import Capture

    return Capture(**reply.frames)
