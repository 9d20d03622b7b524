"""Output files for exports."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from edge import privileges
from edge.store import files


@contextmanager
def open_private_file(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text file that only its owner can read. On success, atomically replace `path`."""
    with privileges.enter_with_write_privileges(path.parent, files.atomic_write(path)) as file:
        text_file = io.TextIOWrapper(file, encoding="utf-8", newline="")
        try:
            yield text_file
        finally:
            text_file.detach()
