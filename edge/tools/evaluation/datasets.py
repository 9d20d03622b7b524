"""Data set readers for three layouts: CASIA-MS, one directory per hand, and a CSV image list."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from edge.domain.names import to_name_key
from edge.errors import InputError
from edge.formats.image_list import read_image_list
from edge.formats.images import SUFFIXES

MAX_PRESENTATIONS = 10_000
_CASIA_PATTERN = re.compile(r"(\d{3}_[lr])_(460|630|700|850|940|wht)_(\d\d)")
_LIGHT_PATTERN = re.compile(r"(?<![a-z])(blue|white|dark|infrared|side$)(?![a-z])")
_CASIA_LIGHTS = {"460": "blue", "wht": "white"}


@dataclass(frozen=True)
class Presentation:
    """The image files of one hand placement.

    `sample_number` is 1-based for each hand. `frame_paths` is keyed by the field names of `Capture`.
    """

    hand_name: str
    sample_number: int
    frame_paths: dict[str, Path]
    is_in_paper_protocol: bool = True  # False for CASIA's left hands, which the published protocol excludes.


def read_dataset(source: Path) -> list[Presentation]:
    """List the presentations in `source`, a directory or CSV, sorted by hand and sample number."""
    if not source.exists():
        raise InputError(f"{source} does not exist: give a directory of hand images, or a CSV")
    presentations = _read_directory(source) if source.is_dir() else _read_csv(source)
    if len(presentations) > MAX_PRESENTATIONS:
        raise InputError(f"{source} has {len(presentations)} presentations; the limit is {MAX_PRESENTATIONS}")
    if len({presentation.hand_name for presentation in presentations}) < 2:
        raise InputError(
            f"{source} needs two hands or more: CASIA-MS files, a directory of images per hand, "
            "or give a CSV of name, blue and white"
        )
    return sorted(
        presentations, key=lambda presentation: (presentation.hand_name, presentation.sample_number)
    )


def _read_csv(source: Path) -> list[Presentation]:
    entries = []
    for row in read_image_list(source):
        frame_paths = {light: path for light, path in row._asdict().items() if isinstance(path, Path)}
        if missing_paths := [path for path in frame_paths.values() if not path.is_file()]:
            raise InputError(f"{source} line {row.line_number}: {missing_paths[0]} does not exist")
        entries.append((to_name_key(row.name), frame_paths))
    return _assign_sample_numbers(entries)


def _assign_sample_numbers(entries: list[tuple[str, dict[str, Path]]]) -> list[Presentation]:
    sample_counts: Counter[str] = Counter()
    presentations = []
    for hand_name, frame_paths in entries:
        sample_counts[hand_name] += 1
        presentations.append(Presentation(hand_name, sample_counts[hand_name], frame_paths))
    return presentations


def _read_directory(root: Path) -> list[Presentation]:
    image_paths = [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    return _parse_casia_paths(image_paths) or _parse_person_paths(root, image_paths)


def _parse_casia_paths(image_paths: list[Path]) -> list[Presentation]:
    frame_paths: defaultdict[tuple[str, int], dict[str, Path]] = defaultdict(dict)
    for path in image_paths:
        if (match := _CASIA_PATTERN.fullmatch(path.stem.lower())) and match[2] in _CASIA_LIGHTS:
            _add_frame_path(frame_paths[match[1], int(match[3])], _CASIA_LIGHTS[match[2]], path)
    return [
        Presentation(hand_name, sample, paths, hand_name.endswith("r"))
        for (hand_name, sample), paths in frame_paths.items()
    ]


def _parse_person_paths(root: Path, image_paths: list[Path]) -> list[Presentation]:
    """Group `image_paths` into presentations. Each directory below `root` is one hand.

    Files belong to the same presentation if their names differ only in the light's name. A file name without
    a light is a white frame.
    """
    frame_paths: defaultdict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for path in image_paths:
        if path.parent == root:
            continue
        stem = path.stem.lower()
        light_match = _LIGHT_PATTERN.search(stem)
        sort_key = re.sub(r"\d+", lambda digits: digits[0].zfill(20), _LIGHT_PATTERN.sub("", stem))
        _add_frame_path(
            frame_paths[path.parent.relative_to(root).as_posix(), sort_key],
            light_match[0] if light_match else "white",
            path,
        )
    if {Path(hand_name).name.lower() for hand_name, _ in frame_paths} >= {"blue", "white"}:
        raise InputError(
            f"{root} has a directory for each light: put the light in each file name, or give a CSV"
        )
    for paths in frame_paths.values():
        if not paths.keys() & {"blue", "white"}:
            raise InputError(f"{min(paths.values())} has no blue or white frame with a matching name")
    return _assign_sample_numbers(
        [(hand_name, paths) for (hand_name, _), paths in sorted(frame_paths.items())]
    )


def _add_frame_path(frame_paths: dict[str, Path], light: str, path: Path) -> None:
    if frame_paths.setdefault(light, path) != path:
        raise InputError(f"{frame_paths[light]} and {path} are the same frame: remove one")
