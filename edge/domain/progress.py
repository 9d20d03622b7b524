"""The callback through which long-running operations report progress to any front end."""

from collections.abc import Callable, Iterable
from typing import Any

ProgressCallback = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Called with (items, description, total). Returns the items, and reports progress as they are consumed."""


def ignore_progress(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    return items
