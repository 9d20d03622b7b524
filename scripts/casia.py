"""The CASIA-MS-PalmprintV1 dataset for the benchmarks: samples 01-03 are enrolled, and 04-06 are probes."""

from collections.abc import Callable, Iterator
from pathlib import Path

from edge.formats.images import read_capture
from models.capture import Capture
from models.enrolment import build_enrolment_probe, group_probes_into_hands
from models.matching.gallery import Gallery
from models.reasons import CaptureRejectedError

ImagePair = tuple[Path, Path]


def find_hand_images(directory: Path) -> dict[str, list[ImagePair]]:
    """Return the six (blue, white) file pairs of each hand, keyed by a hand name such as 001_l.

    Exit if `directory` contains no CASIA-MS images.
    """
    paths_by_stem = {path.stem: path for path in sorted(directory.rglob("*_0[1-6].*"))}
    hands: dict[str, list[ImagePair]] = {}
    for stem, path in paths_by_stem.items():
        if "_460_" in stem:
            hands.setdefault(stem[:5], []).append((path, paths_by_stem[stem.replace("_460_", "_WHT_")]))
    if not hands:
        raise SystemExit(f"{directory} holds no files named like 001_l_460_01.jpg")
    return hands


def find_band_image(pair: ImagePair, wavelength_nm: int) -> Path:
    """Return the file of the presentation `pair` at `wavelength_nm`, or exit if there is none.

    The file is in the same directory as `pair` or, for a pair in casia-ms/tune, in infrared/tune.
    """
    directory, name = pair[0].parent, pair[0].name.replace("_460_", f"_{wavelength_nm}_")
    for path in (directory / name, directory.parent.with_name("infrared") / directory.name / name):
        if path.exists():
            return path
    raise SystemExit(f"neither {directory} nor {path.parent} has the file {name}")


def read_pair(pair: ImagePair, wavelength_nm: int | None = None) -> Capture:
    """Read `pair`, with the frame at `wavelength_nm` as the infrared frame if that is given."""
    return read_capture(*pair, infrared=find_band_image(pair, wavelength_nm) if wavelength_nm else None)


def iter_probe_pairs(hands: dict[str, list[ImagePair]]) -> Iterator[tuple[str, ImagePair]]:
    """Yield (hand name, file pair) for samples 04-06 of each of `hands`."""
    return ((name, pair) for name, pairs in hands.items() for pair in pairs[3:])


def build_gallery(
    hands: dict[str, list[ImagePair]],
    degrade: Callable[[str, Capture], Capture] | None = None,
    wavelength_nm: int | None = None,
) -> Gallery:
    """Enrol samples 01-03 of each of `hands`, after `degrade(name, capture)` if given.

    Rejected captures are skipped. `wavelength_nm` is as in `read_pair`.
    """
    gallery = Gallery()
    for name, pairs in hands.items():
        probes = []
        for capture in (read_pair(pair, wavelength_nm) for pair in pairs[:3]):
            try:
                probes.append(build_enrolment_probe(degrade(name, capture) if degrade else capture))
            except CaptureRejectedError:
                continue
        for hand in group_probes_into_hands(probes):
            gallery.add(name, hand.template)
    return gallery
