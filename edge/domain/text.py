"""Text for display: escaping for terminals and exports, and lists of bounded length."""

import re
from collections.abc import Iterable, Sequence

_MAX_LISTED_DOORS = 3
_MAX_PREVIEWED_DOORS = 8

# Control characters, line separators, direction overrides and undecodable bytes of a file name.
_CONTROL_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with each character that a terminal could interpret replaced by a Unicode escape."""
    return _CONTROL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text))


def join_door_names(names: Iterable[str]) -> str:
    """Return the distinct `names` as "a, b", or as "a, b, c and 5 more" if there are many."""
    distinct_names = list(dict.fromkeys(names))
    return format_sample(distinct_names[:_MAX_LISTED_DOORS], len(distinct_names))


def format_doors(names: Sequence[str]) -> str:
    """Format the doors `names` for a preview, such as "door a" or "doors a, b"."""
    return f"door{'s' * (len(names) > 1)} {format_sample(names[:_MAX_PREVIEWED_DOORS], len(names))}"


def format_person_count(count: int) -> str:
    return f"{count:,} {'person' if count == 1 else 'people'}"


def format_sample(names: Sequence[str], total_count: int) -> str:
    """Format `names`, which are the first of `total_count`, such as "a, b and 5 more"."""
    return ", ".join(names) + (f" and {total_count - len(names):,} more" if total_count > len(names) else "")
