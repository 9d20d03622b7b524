"""The stored record of the latest complete backup."""

from pydantic import AwareDatetime, BaseModel

from edge.site.check_results import read_result
from edge.store.site_paths import SitePaths


class CompletedBackup(BaseModel, frozen=True):
    """The contents of `SitePaths.latest_backup`. The field names are stored JSON keys."""

    made_at: AwareDatetime
    file: str | None  # An absolute path, or None if it is not known.


def read_latest_backup(paths: SitePaths) -> CompletedBackup | None:
    return read_result(paths.latest_backup, CompletedBackup)
