"""Hand recognition against a gallery and threshold that are synchronised with a site's roster."""

from collections.abc import Callable
from functools import partial

from edge.domain.people import StoredHand
from edge.errors import UnsupportedFormatError
from edge.site.site import Site
from edge.store.roster.derived_cache import iter_sketches
from models.capture import Capture, Image
from models.decision import Decision
from models.matching.gallery import Gallery, TemplatesById
from models.matching.sketch import SKETCH_VERSION, build_sketch
from models.matching.template import TEMPLATE_FORMAT, VEIN_TEMPLATE_FORMAT
from models.recognition import recognise_hand
from models.threshold import ThresholdPolicy

# The (kind, name) of the roster rule that stores the calibrated margin of the match threshold.
CALIBRATION_RULE = ("calibration", "threshold")
_SKETCH_CACHE_PREFIX = f"sketch {SKETCH_VERSION} from format {TEMPLATE_FORMAT} of "


def _compute_hand_sketch(hand: StoredHand) -> bytes:
    if hand.format not in (TEMPLATE_FORMAT, VEIN_TEMPLATE_FORMAT):
        raise UnsupportedFormatError(
            f"hand {hand.id} has template format {hand.format}, which is unknown: upgrade handgate"
        )
    return build_sketch(hand.template)


def _load_templates(site: Site, hand_ids: list[str]) -> TemplatesById:
    return {hand.id: hand.template for hand in site.roster.iter_templates(hand_ids)}


class Recogniser:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._revision = 0
        self.gallery = Gallery(partial(_load_templates, site), site.roster.count_hands())
        self.threshold_policy = ThresholdPolicy(site.config.recognition.false_admission_rate)
        self.refresh_gallery()

    def refresh_gallery(self) -> list[str]:
        """Apply roster changes since the last call to the gallery and threshold. Return added hand ids."""
        roster = self._site.roster
        added_ids: list[str] = []
        with roster.open_snapshot():
            if (revision := roster.get_revision()) == self._revision:
                return added_ids
            for removed_id in roster.list_removed_hand_ids(self._revision):
                self.gallery.remove(removed_id)
            for hand_id, sketch in iter_sketches(
                roster, self._revision, _SKETCH_CACHE_PREFIX, _compute_hand_sketch
            ):
                self.gallery.add_sketch(hand_id, sketch)
                added_ids.append(hand_id)
            margin = (roster.find_rule(*CALIBRATION_RULE) or {}).get("margin", 0.0)
        self.threshold_policy = ThresholdPolicy(self.threshold_policy.false_admission_rate, margin)
        self._revision = revision
        return added_ids

    def get_owner_name(self, hand_id: str) -> str | None:
        """Return the name of the owner of `hand_id`, or None if the hand is no longer in the roster."""
        hand = self._site.roster.find_hand(hand_id)
        person = hand and self._site.roster.find_person(hand.person)
        return person.name if person else None

    def recognise_capture(
        self,
        capture: Capture,
        claimed_person_id: str | None = None,
        attempt: int = 0,
        wait_for_infrared: Callable[[], Image] | None = None,
    ) -> Decision:
        """Run `recognise_hand` on `capture`, against only the hands of `claimed_person_id` if given.

        `attempt` and `wait_for_infrared` are as in `recognise_hand`.
        """
        hand_ids = None
        if claimed_person_id is not None:
            person = self._site.roster.find_person(claimed_person_id)
            hand_ids = [hand.id for hand in person.hands] if person else []
        return recognise_hand(
            capture, self.gallery, self.threshold_policy, hand_ids, attempt, wait_for_infrared
        )
