"""Operations on the audit log: verification, recording an export, and restarting a lost log."""

from pathlib import Path

from edge.domain.hash_chain import Head
from edge.domain.progress import ProgressCallback
from edge.site import Site
from edge.site.check_results import verify_and_store
from edge.store.site_paths import SitePaths


def verify_site_log(site: Site, track: ProgressCallback) -> Head:
    return verify_and_store(site, track)


def record_export(site: Site, actor: str, person_id: str | None) -> None:
    site.audit.append("log_exported", person=person_id, actor=actor)


def start_new_log(path: Path, actor: str) -> None:
    """Create a new audit log for the site at `path`, whose log is lost."""
    from edge.site.create import restart_log

    restart_log(SitePaths(path), actor)
    with Site(path) as site:
        site.log_settings()
        site.roster.flush_changes()  # Logs every right again, so that the new log is a complete source.
