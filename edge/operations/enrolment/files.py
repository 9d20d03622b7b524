"""Enrolment from image files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from edge.domain.names import to_name_key
from edge.errors import InputError
from edge.formats.image_list import ImageListRow, read_image_list
from edge.formats.images import ImageError, read_capture
from edge.operations.enrolment.batch import EnrolmentBatch
from edge.operations.enrolment.target import EnrolmentTarget
from models.enrolment import build_enrolment_probe
from models.reasons import CaptureRejectedError

MAX_PLACEMENTS = 50  # Per person. Placements are compared pairwise, so the cost is quadratic.


@dataclass(frozen=True)
class PlacementGroup:
    """One person's image rows. `message_prefix` precedes the row number in error messages."""

    message_prefix: str
    rows: list[ImageListRow]


def read_placement_groups(csv_path: Path) -> list[PlacementGroup]:
    groups: dict[str, PlacementGroup] = {}
    for row in read_image_list(csv_path, for_enrolment=True):
        groups.setdefault(
            f"id {to_name_key(row.member_id)}" if row.member_id else to_name_key(row.name),
            PlacementGroup(f"{csv_path} line", []),
        ).rows.append(row)
    return list(groups.values())


def build_placement_groups(
    name: str,
    blue_paths: list[Path],
    white_paths: list[Path],
    side_paths: list[Path],
    infrared_paths: list[Path],
) -> list[PlacementGroup]:
    numbered_paths = enumerate(zip_longest(blue_paths, white_paths, side_paths, infrared_paths), 1)
    rows = [
        ImageListRow(number, name, blue, white, side=side, infrared=infrared)
        for number, (blue, white, side, infrared) in numbered_paths
    ]
    return [PlacementGroup("placement", rows)]


def add_people(
    enrolment: EnrolmentBatch, groups: Iterable[PlacementGroup], skip_rejected: bool
) -> Iterator[str]:
    """Stage `groups` in `enrolment`, and yield a message for each rejected placement.

    Unless `skip_rejected`, raise `InputError` at the first rejection instead.
    """
    for group in groups:
        for number, cause in _add_person(enrolment, group.rows).items():
            if not skip_rejected:
                raise InputError(
                    f"{group.message_prefix} {number}: {cause.rstrip('.')}. Nobody was enrolled."
                )
            yield f"{group.message_prefix} {number}: {cause}"


def _resolve_target(enrolment: EnrolmentBatch, rows: list[ImageListRow]) -> EnrolmentTarget:
    first_row = rows[0]
    if not first_row.member_id:
        return enrolment.target_resolver.resolve_name(first_row.name)
    if len({to_name_key(row.name) for row in rows}) > 1:
        raise InputError(f"the id {first_row.member_id} is listed with several names")
    return enrolment.target_resolver.resolve_member_id(first_row.member_id, first_row.name)


def _add_person(enrolment: EnrolmentBatch, rows: list[ImageListRow]) -> dict[int, str]:
    """Stage one person's `rows` in `enrolment`, and return the rejection causes by line number.

    Unreadable or rejected images are listed first, because the other rejections may result from them.
    """
    if len(rows) > MAX_PLACEMENTS:
        name = rows[0].name or rows[0].member_id
        return {rows[0].line_number: f"{name} has {len(rows)} placements, and the limit is {MAX_PLACEMENTS}"}
    try:
        target = _resolve_target(enrolment, rows)
    except InputError as error:
        return {row.line_number: str(error) for row in rows}
    probes, rejections = {}, {}
    # Deduplicate the rows: files that are listed twice would match themselves.
    for row in {(row.blue, row.white): row for row in rows}.values():
        try:
            probes[row.line_number] = build_enrolment_probe(
                read_capture(row.blue, row.white, row.dark, row.side, row.infrared)
            )
        except (ImageError, CaptureRejectedError) as error:
            rejections[row.line_number] = str(error)
    try:
        batch_rejections = enrolment.add_placements(target, probes).rejections
    except InputError as error:
        batch_rejections = dict.fromkeys(probes, str(error))
    return rejections | batch_rejections
