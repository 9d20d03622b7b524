"""Calibration of the match threshold on the impostor scores of the site's own gallery."""

from dataclasses import dataclass

from edge.domain.progress import ProgressCallback
from edge.site import Site
from edge.site.recogniser import CALIBRATION_RULE, Recogniser
from models import calibration
from models.threshold import ThresholdPolicy


@dataclass(frozen=True)
class CalibrationReport:
    """The result of a calibration on `hands` enrolled hands, with `comparisons` impostor scores.

    `threshold` is the base match threshold plus `margin`. Each row of `tail` gives a `score`, and the
    expected (`allowed`) and observed (`seen`) numbers of impostor scores that reach that score.
    """

    hands: int
    comparisons: int
    enough: bool  # If False, there were too few comparisons and the margin is unchanged.
    margin: float
    threshold: float
    tail: list[dict[str, object]]


def calibrate_threshold(site: Site, actor: str, dry_run: bool, track: ProgressCallback) -> CalibrationReport:
    """Compute the threshold margin from impostor scores, and return a report.

    The margin is stored if it has changed, unless `dry_run` is true. `track` reports the progress of the
    comparisons.
    """
    with site.roster.open_snapshot():
        recogniser = Recogniser(site)
        owner_ids = {hand.id: person.id for person in site.roster.list_people() for hand in person.hands}
    gallery, threshold_policy = recogniser.gallery, recogniser.threshold_policy
    probes = calibration.select_probe_ids(gallery)
    scores = calibration.compute_impostor_scores(gallery, owner_ids, track(probes, "Comparing", len(probes)))
    base_threshold = ThresholdPolicy(threshold_policy.false_admission_rate).compute_threshold(len(gallery))
    has_enough_scores = len(scores) >= calibration.MIN_COMPARISONS
    result = (
        calibration.calibrate_threshold(scores, base_threshold)
        if has_enough_scores
        else calibration.Calibration(scores, threshold_policy.margin)
    )
    if result.margin != threshold_policy.margin and not dry_run:
        with site.roster.change(actor) as change:
            change.set_rule(*CALIBRATION_RULE, {"margin": result.margin, "comparisons": len(scores)})
    tail: list[dict[str, object]] = [
        {"score": round(score, 2), "allowed": round(expected_count, 1), "seen": observed_count}
        for score, expected_count, observed_count in result.iter_tail_counts()
    ]
    return CalibrationReport(
        len(gallery),
        len(scores),
        has_enough_scores,
        result.margin,
        round(base_threshold + result.margin, 2),
        tail,
    )
