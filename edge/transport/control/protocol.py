"""The control socket's wire format: one line of JSON, then the pixels of each greyscale frame in the JSON."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from models.capture import Image

MAX_SIDE_PX = 2048  # The largest frame width or height that the camera settings allow.
_MAX_LINE_BYTES = 1 << 16
_MAX_FRAMES = 5
_MAX_ADDRESS_BYTES = 100  # The kernel limits a Unix socket path to 104 or 108 bytes.


@dataclass(frozen=True)
class Message:
    """A request or reply: JSON-serialisable `fields`, and greyscale `frames` by name."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    frames: Mapping[str, "Image"] = field(default_factory=dict)


def shrink_to_frame_limit(image: "Image") -> "Image":
    """Return `image`, downscaled if a side exceeds `MAX_SIDE_PX`."""
    import cv2

    if (scale := MAX_SIDE_PX / max(image.shape)) >= 1:
        return image
    size = [max(1, round(side * scale)) for side in reversed(image.shape)]
    return cast("Image", cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def send_message(stream: BufferedIOBase, message: Message) -> None:
    shapes = {name: frame.shape for name, frame in message.frames.items()}
    stream.write(json.dumps([message.fields, shapes]).encode() + b"\n")
    for frame in message.frames.values():
        stream.write(frame.tobytes())
    stream.flush()


def receive_message(stream: BufferedIOBase) -> Message:
    """Read one message from `stream`.

    Raise `EOFError` if the peer has disconnected, and `ValueError` if the message is malformed.
    """
    if not (line := stream.readline(_MAX_LINE_BYTES)):
        raise EOFError
    match json.loads(line):
        case [dict(fields), dict(shapes)] if len(shapes) <= _MAX_FRAMES:
            return Message(fields, {name: _read_frame(stream, shape) for name, shape in shapes.items()})
    raise ValueError(f"a control message must be [fields, shapes], with at most {_MAX_FRAMES} frames")


def _read_frame(stream: BufferedIOBase, shape: object) -> "Image":
    import numpy as np

    match shape:
        case [int(height), int(width)] if min(height, width) > 0 and max(height, width) <= MAX_SIDE_PX:
            frame = np.empty((height, width), np.uint8)
            if stream.readinto(frame.data.cast("B")) < frame.size:
                raise EOFError
            return frame
    raise ValueError(f"frame shape {shape!r} must be [height, width], each 1 to {MAX_SIDE_PX} pixels")


@contextmanager
def resolve_socket_address(path: Path) -> Iterator[str]:
    """Yield a Unix socket address for `path`. A path over the length limit is aliased via /proc/self/fd."""
    if len(bytes(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    directory_fd = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory_fd}/{path.name}"
    finally:
        os.close(directory_fd)
