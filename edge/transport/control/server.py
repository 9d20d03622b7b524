"""The control socket's server.

Only the daemon's user may connect. The daemon's group has no access, because the audit server runs in that
group.
"""

import logging
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError, validate_call

from edge.errors import HandgateError, InputError
from edge.store import files
from edge.transport.control.protocol import Message, receive_message, resolve_socket_address, send_message

_IDLE_TIMEOUT_SECONDS = 300  # Stops a suspended client process from holding the capture box indefinitely.

CommandsFactory = Callable[[ExitStack], object]
"""Creates the command handler for one connection. The ExitStack is closed when the connection ends."""

MethodT = TypeVar("MethodT", bound=Callable[..., Message | None])

_registered_commands: dict[str, Callable[..., Message | None]] = {}
_logger = logging.getLogger(__name__)


def register_command(name: str) -> Callable[[MethodT], MethodT]:
    """Return a decorator that registers a method as the handler of the command `name`.

    A request's fields and `frames` are validated against the method's signature.
    """

    def decorator(method: MethodT) -> MethodT:
        _registered_commands[name] = validate_call(method)
        return method

    return decorator


def dispatch_request(commands: object, request: Message) -> Message:
    """Call the method of `commands` that `request` names. Raise InputError if the request is invalid."""
    fields = dict(request.fields) | ({"frames": request.frames} if request.frames else {})
    name = str(fields.pop("command", ""))
    if not (method := _registered_commands.get(name)):
        raise InputError(f"unknown control command {name!r}: restart the daemon after an upgrade")
    try:
        return method(commands, **fields) or Message()
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"the daemon rejected {first_error['loc'][0]}: {first_error['msg']}") from None


class _ControlServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64
    commands_factory: CommandsFactory


class _ControlHandler(socketserver.StreamRequestHandler):
    server: _ControlServer
    timeout = _IDLE_TIMEOUT_SECONDS

    def handle(self) -> None:
        with ExitStack() as exit_stack, suppress(EOFError, OSError, ValueError):
            commands = self.server.commands_factory(exit_stack)
            while True:
                send_message(self.wfile, self._build_reply(commands, receive_message(self.rfile)))

    def _build_reply(self, commands: object, request: Message) -> Message:
        try:
            return dispatch_request(commands, request)
        except (HandgateError, OSError) as error:
            return Message({"error": str(error)})
        except Exception as error:
            _logger.exception("control command %r failed", request.fields.get("command"))
            return Message({"error": f"the command failed in the daemon: {error!r}"})


@contextmanager
def serve_control_socket(path: Path, commands_factory: CommandsFactory) -> Iterator[None]:
    """Serve the socket at `path` in a background thread for the duration of the block.

    `commands_factory` creates each connection's command handler. The caller must hold the daemon's lock,
    because an existing socket file is assumed stale and deleted.
    """
    path.unlink(missing_ok=True)
    with (
        resolve_socket_address(path) as socket_address,
        _ControlServer(socket_address, _ControlHandler, bind_and_activate=False) as server,
    ):
        server.commands_factory = commands_factory
        server.server_bind()
        path.chmod(files.PRIVATE_MODE)
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.05,), name="socket", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink(missing_ok=True)
