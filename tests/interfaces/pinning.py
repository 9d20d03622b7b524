"""Compares externally visible names with the lists in pins/.

Each line of a list is `context: name name ...`, and a context may have several lines. A test fails if a
listed name is gone. New names pass, and are protected once they are added to the list. Stored data and
other programs depend on the listed names, so never change a line to follow a rename.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

PINS_DIRECTORY = Path(__file__).with_name("pins")


def read_pins(file_name):
    pins = defaultdict(set)
    for line in (PINS_DIRECTORY / file_name).read_text("utf-8").splitlines():
        if line and not line.startswith("#"):
            context, _, names = f"{line} ".partition(": ")
            pins[context].update(names.split())
    assert pins, f"{file_name} is empty"
    return pins


def assert_pinned(file_name, actual):
    """Assert that `actual`, which maps each context to its names, has every name pinned in `file_name`."""
    problems = [
        f"{context}: {' '.join(sorted(names.difference(actual.get(context, ()))))}"
        for context, names in read_pins(file_name).items()
        if context not in actual or not names.issubset(actual[context])
    ]
    assert not problems, "\n".join([f"these names in pins/{file_name} were removed or renamed:", *problems])


def mask_ids(text):
    """Replace each random hexadecimal id in `text` with `*`."""
    return re.sub(r"[0-9a-f]{8,}", "*", text)


def list_key_paths(value, prefix=""):
    """Return `prefix` plus the dotted path of every key in the JSON `value`. Array indexes are omitted."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    paths = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        path = prefix + mask_ids(key).replace(" ", "_")
        paths |= {path, *list_key_paths(item, f"{path}.")}
    return paths


def list_json_key_paths(texts):
    return list_key_paths([json.loads(text) for text in texts if text])


def decrypt(key, sealed, label):
    """Decrypt `sealed` with `key`, without using edge.store.cipher.

    Raise InvalidTag unless `sealed` was encrypted with `label`.
    """
    return ChaCha20Poly1305(key).decrypt(sealed[:12], sealed[12:], label.encode())
