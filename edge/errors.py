"""The exception hierarchy for failures that are reported to a user.

Raise the most specific class, and catch the classes that the caller can handle. Only the boundary of a
process or a request catches `HandgateError`, to report it. A class that one module raises is
defined in that module.
"""


class HandgateError(Exception):
    """The base class of user-facing errors. A command prints the message and exits with status 1.

    The message is one line: `problem`, followed by `remedy` if given. If `remedy` is passed separately, a
    caller that has different advice can build its own message from `problem`.
    """

    def __init__(self, problem: str, remedy: str | None = None) -> None:
        super().__init__(f"{problem}: {remedy}" if remedy else problem)
        self.problem = problem


class InputError(HandgateError):
    """An argument, a form field or an input file is invalid, or asks for something that cannot be done."""


class NotFoundError(InputError):
    """The person, credential, rule, door, operator or token does not exist."""


class ConflictError(InputError):
    """The request conflicts with the current state, such as a name in use or a concurrent change."""


class NotPermittedError(InputError):
    """The operator's role, or this door's role in the site, does not allow the request."""


class SiteDataError(HandgateError):
    """The site's databases, keys, settings or other files cannot be read or written."""


class CorruptDataError(SiteDataError):
    """Stored data is missing, or fails an integrity check."""


class UnsupportedFormatError(SiteDataError):
    """The data has a format version that this release cannot read."""


class SettingsError(SiteDataError):
    """`config.toml` cannot be parsed, or a setting is invalid."""


class DaemonError(HandgateError):
    """The daemon cannot be reached, or it rejected a control command."""


class CaptureError(HandgateError):
    """The box produced no usable capture: the box is busy or faulty, or the wait for a hand timed out."""


class HostError(HandgateError):
    """The host lacks a package, permission, port, drive or process that the command needs."""
