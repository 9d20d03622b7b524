"""Evaluate spoilt captures and spoofs: `python scripts/bench_robustness.py DIR [ROW...] [--infrared NM]`.

DIR holds CASIA-MS files. Each ROW is the name of a scenario; by default all scenarios run. Every decision
uses the default threshold. A capture that has a white frame but no side frame gets a rendered side frame with
round fingers, so that the shape check runs as it does at the door. With `--infrared`, hands are enrolled and
presented with the frame of that wavelength, and each spoof is tried with each kind of infrared frame.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, cast

import numpy as np
import typer

from edge.formats.images import read_capture
from models.capture import Capture
from models.matching.gallery import Gallery
from models.matching.score import score_templates
from models.probe import build_probe
from models.reasons import CaptureRejectedError, Reason
from models.recognition import match_probe, recognise_hand
from models.segmentation.hand import FINGER_NAMES
from models.threshold import ThresholdPolicy
from scripts.casia import ImagePair, build_gallery, find_hand_images, iter_probe_pairs, read_pair
from tests.support import degradations, infrared_spoofs, partial_spoofs, print_spoofs, spoofs, surfaces
from tests.support.surfaces import simulate_live_hand

# A scenario NAME is implemented by the function `simulate_NAME` of a module in tests/support.
PROBE_DEGRADATIONS = [
    *("turned", "dark", "cluttered", "moved_between_lights"),
    *("blue_blurred", "blue_smeared", "blue_only", "white_only"),
    *("finger_covered", "finger_missing", "finger_bent", "thumb_tucked", "ringed", "fingers_close"),
]
CAMERA_DEGRADATIONS = ["soft_camera", "noisy_camera"]
SPOOFS_BY_MODULE = {
    print_spoofs: [
        *("flat_print", "tilted_print", "bent_print", "crumpled_print", "outline_print"),
        *("moving_print", "shaded_print", "backlit_print", "bank_out_print"),
    ],
    partial_spoofs: [
        *("cut_out", "two_live_fingers", "patch", "patch_with_tabs", "strips", "patch_and_one_strip"),
        *("patch_and_two_strips", "patch_and_four_strips", "grey_patch_and_four_strips"),
    ],
    spoofs: [
        *("screen", "frozen_feed", "feed_ignores_lights", "feed_out_of_step"),
        *("grey_print", "blurred_print", "smooth_hand", "other_hand_mirrored"),
    ],
}
SPOOF_MODULES = {scenario: module for module, scenarios in SPOOFS_BY_MODULE.items() for scenario in scenarios}

HandImages = dict[str, list[ImagePair]]  # By hand name, such as 001_l.
Degradation = Callable[[str, Capture], Capture]  # Takes the hand's name and its capture.
SpoofAttempt = tuple[str, ImagePair, Capture]  # The target hand, the photographs of it and the spoof.
RED_NM = 630


def ensure_side_frame(capture: Capture, rng: np.random.Generator) -> Capture:
    """Return `capture`, with a rendered side frame if it has a white frame and no side frame."""
    return capture if capture.white is None or capture.side is not None else simulate_live_hand(capture, rng)


def measure_genuine(
    scenario: str, hands: HandImages, gallery: Gallery, degrade: Degradation, wavelength_nm: int | None
) -> None:
    """Print `scenario`, then the rejection counts and impostor score statistics of the probes of `hands`.

    `degrade` is applied to each probe. The impostor scores compare each probe with every hand in `gallery`
    except its own. They show whether the degradation helps an impostor.
    """
    rejection_counts: Counter[str] = Counter()
    misidentified_count, impostor_scores, probe_count, visible_match_count = 0, [], 0, 0
    rng = np.random.default_rng(1)
    for name, pair in iter_probe_pairs(hands):
        probe_count += 1
        try:
            probe = build_probe(ensure_side_frame(degrade(name, read_pair(pair, wavelength_nm)), rng))
        except CaptureRejectedError as error:
            rejection_counts[str(error.reason)] += 1
            continue
        decision = match_probe(probe, gallery, ThresholdPolicy())
        visible_decision = match_probe(replace(probe, infrared_frame=None), gallery, ThresholdPolicy())
        visible_match_count += visible_decision.hand_id is not None
        misidentified_count += not {decision.hand_id, visible_decision.hand_id} <= {None, name}
        if decision.hand_id is None:
            rejection_counts[str(decision.reason) if name in gallery else "not_enrolled"] += 1
        impostor_scores.append(score_templates(probe, [gallery[hand] for hand in gallery if hand != name]))
    scores = np.concatenate(impostor_scores)
    scores = scores[np.isfinite(scores)]
    print(
        f"{scenario:28}rejected {rejection_counts.total():3} of {probe_count} "
        f"({probe_count - visible_match_count} without infrared), "
        f"misnamed {misidentified_count}; strangers' mean {scores.mean():5.2f}, "
        f"deviation {scores.std():.2f}, highest {scores.max():.2f}  {dict(rejection_counts)}",
        flush=True,
    )


def measure_spoofs(
    scenario: str,
    attempts: Iterable[SpoofAttempt],
    hands: HandImages,
    gallery: Gallery,
    wavelength_nm: int | None,
) -> None:
    """Print `scenario`, and how many of `attempts` are admitted with each kind of infrared frame, or none.

    Each spoof is compared only with its target hand in `gallery`, because the threshold is lowest in 1:1
    matching.
    """
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    rng = np.random.default_rng(2)
    for name, pair, spoof in attempts:
        decide = partial(
            recognise_hand, gallery=gallery, threshold_policy=ThresholdPolicy(), claimed_hand_ids=[name]
        )
        reasons[scenario][str(decide(spoof).reason)] += 1
        if not wavelength_nm:
            continue
        # Rendering is slow, and is needless for a spoof that is refused before the vein check.
        reason = decide(replace(spoof, infrared=spoof.white)).reason
        frames = {}
        if reason in (Reason.MATCH, Reason.NO_VEINS, Reason.VEINS_DIFFER):
            impostor = read_pair(hands[list_impostors(name, hands)[0]][3], wavelength_nm)
            frames = infrared_spoofs.render_infrared_frames(spoof, impostor, rng, read_pair(pair, RED_NM))
        for kind in infrared_spoofs.KINDS:
            kind_reason = decide(replace(spoof, infrared=frames[kind])).reason if frames else reason
            reasons[f"{scenario} + {kind}"][str(kind_reason)] += 1
    for label, counts in reasons.items():
        print(f"{label:37}admitted {counts['match']:3} of {counts.total()}  {dict(counts)}", flush=True)


def list_impostors(name: str, hands: HandImages) -> list[str]:
    """Return the other `hands` of the same side (left or right), in cyclic order starting after `name`."""
    impostors = [candidate for candidate in hands if candidate != name and candidate[-1] == name[-1]]
    return sorted(impostors, key=lambda candidate: (candidate < name, candidate))


def get_opposite_hand(name: str) -> str:
    return name[:-1] + {"l": "r", "r": "l"}[name[-1]]


def generate_spoofs(scenario: str, hands: HandImages) -> Iterator[SpoofAttempt]:
    """Yield a spoof of the kind `scenario` for each probe image of `hands`.

    A partial spoof also uses an impostor's hand.
    """
    rng, module = np.random.default_rng(0), SPOOF_MODULES[scenario]
    for index, (name, pair) in enumerate(iter_probe_pairs(hands)):
        captures = [read_capture(*pair)]
        if module is partial_spoofs:
            captures.append(read_capture(*hands[list_impostors(name, hands)[index % 3]][3]))
        owner = get_opposite_hand(name) if scenario == "other_hand_mirrored" else name
        yield owner, pair, ensure_side_frame(getattr(module, f"simulate_{scenario}")(*captures, rng), rng)


def generate_average_hands(hands: HandImages) -> Iterator[SpoofAttempt]:
    """Yield spoofs for each of `hands` that have the mean texture of that hand's impostors.

    The impostors are the hands from `list_impostors`. The texture is pasted onto the first impostor.
    """
    rng = np.random.default_rng(0)
    for sample in range(3, 6):
        captures = {name: read_capture(*pairs[sample]) for name, pairs in hands.items()}
        regions = {name: spoofs.extract_regions(capture) for name, capture in captures.items()}
        for name in hands:
            impostors = list_impostors(name, hands)
            impostor_regions = [regions[impostor] for impostor in impostors]
            average_hand = spoofs.build_average_hand(captures[impostors[0]], impostor_regions)
            yield name, hands[name][sample], simulate_live_hand(average_hand, rng)


def main(
    directory: Path,
    requested_scenarios: Annotated[list[str] | None, typer.Argument(metavar="ROW...")] = None,
    wavelength_nm: Annotated[int | None, typer.Option("--infrared", metavar="NM")] = None,
) -> None:
    hands = find_hand_images(directory)
    gallery = build_gallery(hands, wavelength_nm=wavelength_nm)

    def build_degradation(module: ModuleType, scenario: str) -> Degradation:
        rng = np.random.default_rng(0)
        return lambda _, capture: getattr(module, f"simulate_{scenario}")(capture, rng)

    def remove_finger(name: str, capture: Capture) -> Capture:
        """Remove a finger from `capture`, chosen by `name` so that all captures of a hand lack it."""
        finger_name = FINGER_NAMES[1 + int(name[:3]) % 4]
        return cast(
            Capture, degradations.simulate_finger_missing(capture, np.random.default_rng(0), finger_name)
        )

    for scenario in requested_scenarios or [
        "unaltered",
        *PROBE_DEGRADATIONS,
        *["infrared_moved"] * bool(wavelength_nm),
        "four_fingered",
        "bank_out",
        *CAMERA_DEGRADATIONS,
        *SPOOF_MODULES,
        "average_hand",
    ]:
        if scenario == "unaltered":
            measure_genuine(scenario, hands, gallery, lambda _, capture: capture, wavelength_nm)
        elif scenario in (*PROBE_DEGRADATIONS, "infrared_moved"):
            measure_genuine(
                scenario, hands, gallery, build_degradation(degradations, scenario), wavelength_nm
            )
        elif scenario == "bank_out":
            measure_genuine(scenario, hands, gallery, build_degradation(surfaces, scenario), wavelength_nm)
        elif scenario in SPOOF_MODULES:
            measure_spoofs(scenario, generate_spoofs(scenario, hands), hands, gallery, wavelength_nm)
        elif scenario == "average_hand":
            measure_spoofs(scenario, generate_average_hands(hands), hands, gallery, wavelength_nm)
        else:
            degrade = (
                remove_finger if scenario == "four_fingered" else build_degradation(degradations, scenario)
            )
            measure_genuine(
                scenario, hands, build_gallery(hands, degrade, wavelength_nm), degrade, wavelength_nm
            )


if __name__ == "__main__":
    typer.run(main)
