"""Detection of a corrupt settings file, from its end marker and a snapshot of the last active settings."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

# Stored config.toml files contain these three lines, so their text must not change.
TITLE_LINE = "# handgate settings. Restart the daemon after a change."
END_MARKER_NOTICE = "# Keep the last line, which shows that the file is whole."
END_MARKER = "# End of the settings."

_TRUNCATED_MESSAGE = (
    "is truncated. Put back the missing lines or run `handgate restore`; "
    f"if it is complete, add the last line `{END_MARKER}`"
)


class SettingsSnapshot(NamedTuple):
    """The text, modification time and parsed values of one version of the settings file."""

    text: str
    modified_ns: int
    values: Mapping[str, Any]  # Every setting by dotted key, in the order in which `init` writes them.


def detect_corruption(
    snapshot: SettingsSnapshot, explicit_keys: set[str], previous_snapshot: SettingsSnapshot | None
) -> str | None:
    """Return a description of the truncation or bit flip in `snapshot`, or None if it appears intact.

    `explicit_keys` are the dotted keys that the file sets. `previous_snapshot` is the last active version.
    The description starts with a verb ("is truncated"), and the caller prepends the file's path.
    """
    if END_MARKER_NOTICE in snapshot.text and END_MARKER not in snapshot.text:
        return _TRUNCATED_MESSAGE
    if not previous_snapshot:
        return None
    changed_keys = [
        key for key, value in previous_snapshot.values.items() if snapshot.values.get(key, value) != value
    ]
    if not changed_keys:
        return None
    if not snapshot.text.rstrip().endswith(END_MARKER) and previous_snapshot.text.startswith(snapshot.text):
        return _TRUNCATED_MESSAGE
    if (
        snapshot.text.startswith(TITLE_LINE)
        and END_MARKER not in snapshot.text
        and _is_tail_truncated(snapshot, explicit_keys, previous_snapshot, changed_keys[-1])
    ):
        return _TRUNCATED_MESSAGE
    if line_number := _find_bit_flip_line(snapshot, previous_snapshot):
        return (
            f"is corrupt in line {line_number}. Correct it or run `handgate restore`; "
            "if you meant the change, add an empty line to the file"
        )
    return None


def _is_tail_truncated(
    snapshot: SettingsSnapshot,
    explicit_keys: set[str],
    previous_snapshot: SettingsSnapshot,
    last_changed_key: str,
) -> bool:
    """Return whether `snapshot` ends before `last_changed_key`, or partway through that key's old value.

    `explicit_keys` are the dotted keys that `snapshot` sets. `previous_snapshot` supplies the key order and
    the old value.
    """
    key_order = list(previous_snapshot.values)
    if explicit_keys.intersection(key_order[key_order.index(last_changed_key) + 1 :]):
        return False
    last_value_text = snapshot.text.rpartition(f"\n{last_changed_key.rpartition('.')[2]} = ")[2]
    if last_changed_key not in explicit_keys:
        return True
    return json.dumps(previous_snapshot.values[last_changed_key]).startswith(last_value_text)


def _find_bit_flip_line(snapshot: SettingsSnapshot, previous_snapshot: SettingsSnapshot) -> int | None:
    """Return the 1-based line in which `snapshot` differs from `previous_snapshot` by a bit flip, or None.

    Typing 4 over 5 also changes one bit, so an alphanumeric change with a new mtime counts as a manual edit.
    """
    new_bytes, old_bytes = snapshot.text.encode(), previous_snapshot.text.encode()
    if (
        len(new_bytes) != len(old_bytes)
        or (int.from_bytes(new_bytes) ^ int.from_bytes(old_bytes)).bit_count() != 1
    ):
        return None
    offset = next(i for i in range(len(new_bytes)) if new_bytes[i] != old_bytes[i])
    is_manual_edit = (
        bytes([new_bytes[offset], old_bytes[offset]]).isalnum()
        and snapshot.modified_ns != previous_snapshot.modified_ns
    )
    return None if is_manual_edit else new_bytes.count(b"\n", 0, offset) + 1
