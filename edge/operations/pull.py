"""Pulling doors' events into an auditor's archive. A pull needs no site, and runs on any operating system."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edge.domain.progress import ProgressCallback
from edge.errors import HandgateError, InputError, SiteDataError
from edge.store.audit_archive.archive import open_audit_archive
from edge.transport.audit.client import AuditServerError
from edge.transport.audit.pull import PullResult, PullTarget, pull_door


def pull_doors(
    archive_path: Path, targets: Sequence[PullTarget], tokens: str, quick: bool, track: ProgressCallback
) -> Iterator[tuple[PullTarget, PullResult | HandgateError]]:
    """Pull each of `targets` into the archive at `archive_path`, and yield (target, result or error).

    If `targets` is empty, pull every door whose URL is stored in the archive. `tokens`, `quick` and `track`
    are passed to `pull_door`.
    """
    with open_audit_archive(archive_path) as archive:
        if not (targets := targets or [PullTarget(door.url) for door in archive.list_doors() if door.url]):
            raise InputError(f"{archive_path} has no door address yet: give an address and --fingerprint")
        for target in targets:
            try:
                yield target, pull_door(archive, target, tokens, quick=quick, track_progress=track)
            except (AuditServerError, InputError, SiteDataError) as error:
                yield target, error
