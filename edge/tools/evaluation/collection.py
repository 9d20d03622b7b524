"""Collection of hand images into a data set, as ROOT/NAME/SIDE/01_blue.png with a consent file."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2

from edge import privileges
from edge.clock import format_timestamp
from edge.domain.names import clean_consent, clean_name, to_name_key
from edge.errors import InputError
from edge.site import Site
from edge.store import files
from edge.transport.control.client import acquire_box
from models.capture import Capture

MAX_NAME_BYTES = 255
PLACEMENT_TIMEOUT_SECONDS = 60
_INVALID_DIRECTORY_NAME = re.compile(r'^\.|\.$|[\x00-\x1f\x7f/\\:*?"<>|]')  # For Linux and FAT file systems.


def collect_placements(
    site: Site,
    actor: str,
    root: Path,
    name: str,
    side: str,
    placement_count: int,
    consent: str,
    prompt: Callable[[str], None],
) -> tuple[Path, int]:
    """Capture `placement_count` placements through the running daemon, and save them under `root`.

    `name` is the person's name, `side` is "left" or "right", and `consent` is the consent statement to
    record. `prompt` displays the instructions. Return the person's directory and the sample number of the
    last placement.
    """
    consent_record, captures = {"consent": clean_consent(consent), "recorded_by": actor}, []
    with acquire_box(site, actor) as box:
        with privileges.write_privileges(root):
            person_directory = resolve_person_directory(root, name, site.path)
        for number in range(1, placement_count + 1):
            prompt(
                f"Placement {number} of {placement_count}: "
                f"put the open {side} hand in the box, and take it out again."
            )
            # Poor placements are saved too: omitting them would understate the failure-to-acquire rate.
            captures.append(box.wait_for_placement(PLACEMENT_TIMEOUT_SECONDS))
            box.send_feedback(True)
    site.audit.append("images_kept", actor=actor, detail={"placements": placement_count})
    consent_record["time"] = format_timestamp(site.clock.now())
    with privileges.write_privileges(root):
        return person_directory, save_captures(person_directory, side, captures, consent_record)


def resolve_person_directory(root: Path, name: str, site_directory: Path) -> Path:
    """Return the path of the directory for the person `name` under `root`.

    An existing directory with an equivalent name is reused. `root` is created if necessary, but the person's
    directory is not. Raise InputError if `name` is not a valid directory name or `root` is inside
    `site_directory`.
    """
    name = clean_name(name)
    if _INVALID_DIRECTORY_NAME.search(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"{name!r} is not a valid directory name: use letters and digits, or a number")
    if root.resolve().is_relative_to(site_directory.resolve()):
        raise InputError(f"{root} is inside the site's data directory, which must not contain images")
    files.ensure_directory(root, 0o700)
    return next((path for path in root.iterdir() if to_name_key(path.name) == to_name_key(name)), root / name)


def save_captures(
    person_directory: Path, side: str, captures: Sequence[Capture], consent: Mapping[str, str]
) -> int:
    """Save `captures` after the samples in `person_directory / side`, and return the last sample number.

    `consent` is saved with them as JSON. If a write fails, delete the files that this call has written.
    """
    for directory in (person_directory, person_directory / side):
        files.ensure_directory(directory, 0o700)
    prefixes = (path.name.partition("_")[0] for path in (person_directory / side).iterdir())
    first_number = 1 + max((int(prefix) for prefix in prefixes if prefix.isdecimal()), default=0)
    contents = {f"{first_number:02}_consent.json": json.dumps(consent, ensure_ascii=False).encode()}
    for number, capture in enumerate(captures, first_number):
        for light, frame in capture.frames.items():
            contents[f"{number:02}_{light}.png"] = cv2.imencode(".png", frame)[1].tobytes()
    try:
        for name, content in contents.items():
            files.write(person_directory / side / name, content)
    except BaseException:
        for name in contents:
            (person_directory / side / name).unlink(missing_ok=True)
        raise
    return first_number + len(captures) - 1
