"""Selection of the settings for a restored site."""

from base64 import b64decode
from pathlib import Path

from edge.domain.settings.parser import parse_settings
from edge.domain.settings.serializer import append_end_marker, update_settings_text
from edge.errors import ConflictError
from edge.operations.backup.archive import BackupPart
from edge.operations.backup.existing_site import ExistingSite
from edge.store import files
from edge.store.settings import read_text
from edge.store.site_paths import SitePaths


def _is_outside_site(directory: str) -> bool:
    return Path(directory).is_absolute() or ".." in Path(directory).parts


def choose_settings(
    paths: SitePaths,
    existing_site: ExistingSite,
    backup_text: str,
    same_site: bool,
    new_key_directory: Path | None,
) -> str:
    """Return the text of config.toml for the restored site.

    If `same_site` is true, a valid local config.toml takes precedence over `backup_text`, because the local
    file matches the door's current wiring.
    """
    local_config, backup_config = existing_site.config, parse_settings(backup_text, "the backup's settings")
    text = backup_text
    if same_site:
        text = read_text(paths.config) if local_config else append_end_marker(backup_text)
    if local_config and not same_site and local_config.box.simulated != backup_config.box.simulated:
        raise ConflictError("box.simulated differs between the backup and this site")
    if new_key_directory:
        return update_settings_text(text, {"storage.keys": str(new_key_directory.absolute())})
    if same_site:
        return text
    key_directory = local_config.storage.keys if local_config else "keys"
    if _is_outside_site(backup_config.storage.keys) and not _is_outside_site(key_directory):
        raise ConflictError(
            f"the backup's keys were stored outside the site, in {backup_config.storage.keys}: "
            "name a directory with --keys"
        )
    return update_settings_text(text, {"storage.keys": key_directory})


def restore_broker_certificate(
    paths: SitePaths, staging_paths: SitePaths, settings_text: str, metadata: BackupPart
) -> str:
    """Stage the backup's MQTT broker certificate, unless the file that `mqtt.ca_file` names exists.

    Return `settings_text`, with `mqtt.ca_file` updated if the certificate is staged under a different path.
    """
    name = parse_settings(settings_text, "the settings").mqtt.ca_file
    content = metadata.get("broker_certificate")
    if not name or not content or (paths.root / name).is_file():
        return settings_text
    if Path(name).name != name:  # A restore writes nothing outside the site and its key directory.
        settings_text = update_settings_text(settings_text, {"mqtt.ca_file": (name := "broker.crt")})
    files.write(staging_paths.root / name, b64decode(content), files.GROUP_READABLE_MODE)
    return settings_text
