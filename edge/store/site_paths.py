"""The paths of the files in a site's data directory."""

from dataclasses import dataclass
from pathlib import Path

from edge import privileges
from edge.errors import InputError, SiteDataError


@dataclass(frozen=True)
class SitePaths:
    root: Path

    @property
    def config(self) -> Path:
        """The settings file. It is written last when a site is created, so its presence marks a site."""
        return self.root / "config.toml"

    @property
    def roster(self) -> Path:
        return self.root / "roster.db"

    @property
    def audit(self) -> Path:
        return self.root / "audit.db"

    @property
    def forwarded_events(self) -> Path:
        """The database in which a station stores its followers' events."""
        return self.root / "doors.db"

    @property
    def cache(self) -> Path:
        """The database of values derived from the roster. It is rebuilt if it is missing."""
        return self.root / "cache.db"

    @property
    def pending(self) -> Path:
        return self.root / "pending"

    @property
    def certificate(self) -> Path:
        """The audit server's certificate and its private key."""
        return self.root / "server.pem"

    @property
    def socket(self) -> Path:
        return self.root / "daemon.sock"

    @property
    def console(self) -> Path:
        """The directory of operator accounts and the console's certificate and socket, with mode 0700."""
        return self.root / "console"

    @property
    def console_certificate(self) -> Path:
        return self.console / "certificate.pem"

    @property
    def console_socket(self) -> Path:
        """The socket of the console's back end.

        The socket's directory is the only part of the site that the console's systemd unit mounts.
        """
        return self.console / "socket" / "backend.sock"

    @property
    def restore_staging(self) -> Path:
        """The staging directory of a restore that is not yet committed."""
        return self.root / "restore.draft"

    @property
    def restore_committed(self) -> Path:
        """The staging directory of a committed restore whose files are not yet installed."""
        return self.root / "restore.ready"

    @property
    def upgrade_snapshot(self) -> Path:
        """The snapshot of the site that scripts/switch restores to roll back an upgrade.

        While the snapshot exists, the new release is on probation: the upgrade is not yet confirmed.
        """
        return self.root / "upgrade.saved"

    @property
    def partial_upgrade_snapshot(self) -> Path:
        """The upgrade snapshot's path while it is being created or deleted."""
        return self.root / "upgrade.scrap"

    @property
    def nightly_state(self) -> Path:
        """The JSON file with the nightly backup's destination and the result of the last run."""
        return self.root / "nightly.json"

    @property
    def journal_status(self) -> Path:
        """The JSON file with the result of the last update of the backup directory's change journal."""
        return self.root / "journal.json"

    @property
    def guess_limits(self) -> Path:
        """The JSON file with the recent failures at this door, so that a restart does not reset them."""
        return self.root / "guesses.json"

    @property
    def journal_lock(self) -> Path:
        return self.root / "journal.lock"

    @property
    def sync_marker(self) -> Path:
        """The file that exists from the start of a member list sync until a sync succeeds."""
        return self.root / "sync.pending"

    @property
    def backup_marker(self) -> Path:
        """The file that exists from the start of a backup until a backup succeeds."""
        return self.root / "backup.pending"

    @property
    def latest_backup(self) -> Path:
        """The JSON file with the time and path of the latest complete backup."""
        return self.root / "backup.json"

    @property
    def verification(self) -> Path:
        """The JSON file with the result of the latest verification of the log."""
        return self.root / "verification.json"

    @property
    def verification_lock(self) -> Path:
        return self.root / "verification.lock"

    @property
    def doctor_results(self) -> Path:
        """The JSON file with the outcome of each check in the latest run of `doctor`."""
        return self.root / "checks.json"

    @property
    def simulated_doors(self) -> Path:
        """In the demo, a directory with a symlink to each other door's site, named after the door."""
        return self.root / "simulated_doors"

    def require_outside(self, path: Path) -> None:
        """Raise `InputError` if `path` is inside the site directory.

        A backup or export in that directory could overwrite the site's files, and would retain erased
        people's data.
        """
        with privileges.read_privileges(path):
            resolved_path = path.resolve()
        if resolved_path.is_relative_to(self.root.resolve()):
            raise InputError(f"{path} is inside the site directory {self.root}: choose a path outside it")

    def require_site(self) -> None:
        try:
            self.config.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise SiteDataError(
                f"there is no site in {self.root}: make one with `handgate init`, or name it with --data"
            ) from None
