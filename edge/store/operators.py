"""Console operator accounts, stored one per file so that deleting one needs no lock or free disk space.

Backups and restores exclude these files, so a restore cannot reinstate a deleted operator or an old password.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from edge.domain.names import to_name_key
from edge.domain.operators import Operator
from edge.store import files
from edge.store.site_paths import SitePaths


class OperatorStore:
    def __init__(self, paths: SitePaths) -> None:
        self._directory = paths.console

    def find_by_name(self, name: str) -> Operator | None:
        return _read_operator(self._get_path(name))

    def list_operators(self) -> list[Operator]:
        operators = filter(None, map(_read_operator, self._directory.glob("*.operator")))
        return sorted(operators, key=lambda operator: to_name_key(operator.name))

    def write(self, operator: Operator) -> None:
        files.ensure_directory(self._directory, 0o700)
        files.write(self._get_path(operator.name), json.dumps(vars(operator)).encode())

    def remove_operator(self, name: str) -> None:
        self._get_path(name).unlink(missing_ok=True)
        files.sync_to_disk(self._directory)

    def _get_path(self, name: str) -> Path:
        digest = hashlib.sha256(to_name_key(name).encode(errors="backslashreplace")).hexdigest()
        return self._directory / f"{digest[:32]}.operator"


def _read_operator(path: Path) -> Operator | None:
    """Return the operator stored in `path`, or None if the file is missing or corrupt."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return Operator(**json.loads(path.read_bytes()))
    return None
