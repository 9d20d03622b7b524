"""Exceptions for hardware failures."""


class DeviceError(OSError):
    """A device is missing or faulty. The message is one line: the cause, and what to install or connect."""


class CameraError(DeviceError):
    """The camera delivered no usable frame. Reopening the camera may clear the error."""
