"""Conversion of a capture to a probe: segmentation, then the quality and liveness checks."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from models.capture import LIGHTS, Capture, FailedBankCapture, Image, Light
from models.liveness import (
    SkinMeasurement,
    check_dark_frame,
    check_frozen_feed,
    check_same_palm,
    check_skin,
    has_same_finger_positions,
    measure_skin,
)
from models.matching.codes import FeatureCode, encode_hand
from models.palm_roi import MIN_FINE_CONTRAST, MIN_SHARPNESS, PalmRoi, extract_palm_roi
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import GOOD_FIT_COST, SegmentedHand
from models.shape.roundness import (
    BLUE_FALLBACK_LIMITS,
    ShapeMeasurement,
    check_shape,
    measure_shape,
)
from models.veins.check import VeinSamples

MIN_BLOCKS = 16  # valid blocks required, of the 32 in a feature code
# One light's outline replaces the other's if its fit cost is lower by this margin. In CASIA-MS, 1 in 75 pairs
# of correct outlines differs by this much.
OUTLINE_COST_MARGIN = 6.0
MAX_ROI_OFFSET = 0.06  # distance between the blue and white ROI corners, as a fraction of the ROI's side


@dataclass(frozen=True)
class Probe:
    """A capture that has passed the quality and liveness checks, ready for matching.

    `palm_rois` has only the lights that show texture, blue first. `skin_measurement` is None if the capture
    had one light, and `shape_measurement` is None if the capture had no side frame.
    """

    palm_rois: dict[Light, PalmRoi]
    skin_measurement: SkinMeasurement | None
    shape_measurement: ShapeMeasurement | None = None
    close_up_capture: Capture | None = None  # the source of `strict_probe`; set if the hand fills the frame
    infrared_frame: Image | None = None  # examined only for a hand that matches or is enrolled
    vein_sample: VeinSamples | None = None  # set by `build_enrolment_probe`
    _code_cache: dict[Light, FeatureCode] = field(default_factory=dict)

    @property
    def lights(self) -> list[Light]:
        return list(self.palm_rois)

    @property
    def hand(self) -> SegmentedHand:
        return self.palm_rois[self.lights[0]].hand

    @property
    def is_blue_best(self) -> bool:
        """Return whether the blue frame is at least as good as the white frame for matching.

        The blue frame must be unoccluded and at least as sharp, and must have the same fingers and nearly the
        same palm region as the white frame.
        """
        if not (blue_roi := self.palm_rois.get("blue")):
            return False
        return self.get_feature_code("blue").is_unoccluded and all(
            palm_roi.sharpness <= blue_roi.sharpness
            and palm_roi.hand.fingers.keys() - {"thumb"} == blue_roi.hand.fingers.keys() - {"thumb"}
            and palm_roi.region.compute_corner_distance(blue_roi.region)
            < MAX_ROI_OFFSET * blue_roi.region.height
            for palm_roi in self.palm_rois.values()
        )

    def get_feature_code(self, light: Light) -> FeatureCode:
        """Return the feature code for `light`, computed on first use because white is seldom needed."""
        if light not in self._code_cache:
            self._code_cache[light] = encode_hand(self.palm_rois[light])
        return self._code_cache[light]

    @cached_property
    def strict_probe(self) -> "Probe | None":
        """Return the probe rebuilt from `close_up_capture` with strict segmentation.

        Returns None if the capture is not a close-up, or if the rebuild rejects the capture.
        """
        with suppress(CaptureRejectedError):
            return build_probe(self.close_up_capture, strict=True) if self.close_up_capture else None
        return None


def build_probe(capture: Capture, strict: bool = False) -> Probe:
    """Segment `capture`, and run every check that needs no gallery. `strict` is passed to `segment_hand`.

    Raises `CaptureRejectedError` if a quality or liveness check fails.
    """
    check_frozen_feed(capture)
    frames = {light: frame for light in LIGHTS if (frame := getattr(capture, light)) is not None}
    palm_rois = _extract_palm_rois(frames, strict)
    if capture.dark is not None:
        check_dark_frame(capture.dark, max(palm_rois.values(), key=lambda palm_roi: palm_roi.mean_level))
    skin_measurement = _measure_skin_with_fallback(palm_rois, frames) if len(frames) == len(LIGHTS) else None
    shape_measurement, verified_light = None, None
    if capture.side is not None:
        shape_measurement, verified_light = _measure_shape_with_fallback(palm_rois, capture, capture.side)
    if skin_measurement:
        check_skin(skin_measurement)
    if verified_light and not has_same_finger_positions(palm_rois.values()):
        # Only fingers that passed the shape check may be matched.
        palm_rois = {verified_light: palm_rois[verified_light]}
    probe = build_textured_probe(palm_rois, skin_measurement, shape_measurement)
    return replace(
        probe, close_up_capture=capture if probe.hand.fills_frame else None, infrared_frame=capture.infrared
    )


def build_textured_probe(
    palm_rois: dict[Light, PalmRoi],
    skin_measurement: SkinMeasurement | None,
    shape_measurement: ShapeMeasurement | None = None,
) -> Probe:
    """Build a probe from the `palm_rois` that have texture, `skin_measurement` and `shape_measurement`.

    Raises `CaptureRejectedError` if no ROI has texture, or if no textured ROI has `MIN_BLOCKS` valid blocks.
    """
    textured_rois = {
        light: palm_rois[light] for light in LIGHTS if light in palm_rois and palm_rois[light].has_texture
    }
    probe = Probe(textured_rois, skin_measurement, shape_measurement)
    if not probe.palm_rois:
        raise _build_texture_error(palm_rois)
    if not any(probe.get_feature_code(light).block_count >= MIN_BLOCKS for light in probe.palm_rois):
        raise CaptureRejectedError(
            Reason.TOO_MUCH_HIDDEN, "less than half of the palm and fingers shows skin"
        )
    return probe


def _extract_palm_rois(frames: dict[Light, Image], strict: bool) -> dict[Light, PalmRoi]:
    """Return the palm ROI of each of `frames` that can be segmented and passes the quality checks.

    `strict` is passed to `segment_hand`. Raises `CaptureRejectedError` unless at least one ROI has texture.
    """
    palm_rois, reason, detail = {}, Reason.NO_HAND, ""
    for light, frame in frames.items():
        try:
            palm_rois[light] = extract_palm_roi(frame, segment_hand(frame, strict))
        except CaptureRejectedError as error:
            # Storing the exception would create a reference cycle that keeps the frames in memory.
            if reason is Reason.NO_HAND:
                reason, detail = error.reason, error.detail
    if not palm_rois:
        raise CaptureRejectedError(reason, detail)
    best_roi = min(palm_rois.values(), key=lambda palm_roi: palm_roi.hand.fit_cost)
    # With a colour camera, the fingers may be too dim to segment under blue light.
    for light, palm_roi in palm_rois.items():
        is_poor_fit = palm_roi.hand.fit_cost > max(
            GOOD_FIT_COST, best_roi.hand.fit_cost + OUTLINE_COST_MARGIN
        )
        if is_poor_fit and palm_roi.image.shape == best_roi.image.shape:
            palm_rois[light] = extract_palm_roi(palm_roi.image, best_roi.hand)
    if not any(palm_roi.has_texture for palm_roi in palm_rois.values()):
        raise _build_texture_error(palm_rois)
    return palm_rois


def _measure_skin_with_fallback(
    palm_rois: dict[Light, PalmRoi], frames: dict[Light, Image]
) -> SkinMeasurement:
    """Run `measure_skin`, and retry with one shared outline if a light has no ROI or the ROIs disagree.

    The retry extracts the worse light's ROI from `frames` again, and replaces its entry in `palm_rois`.
    Raises `CaptureRejectedError` if the retry fails.
    """
    if len(palm_rois) == len(frames):
        try:
            return measure_skin(palm_rois["blue"], palm_rois["white"])
        except CaptureRejectedError:
            pass
    best_light = max(
        palm_rois, key=lambda light: (palm_rois[light].has_texture, len(palm_rois[light].hand.fingers))
    )
    for light in frames.keys() - {best_light}:
        if frames[light].shape != frames[best_light].shape:
            raise CaptureRejectedError(Reason.LIGHTS_DISAGREE, "the frames differ in size")
        palm_rois[light] = extract_palm_roi(frames[light], palm_rois[best_light].hand)
    return measure_skin(palm_rois["blue"], palm_rois["white"])


def _measure_shape_with_fallback(
    palm_rois: dict[Light, PalmRoi], capture: Capture, side_frame: Image
) -> tuple[ShapeMeasurement, Light]:
    """Check the shape in `side_frame`; return the measurement and the light of the `palm_rois` entry used.

    If one white LED bank has failed, the white frame of `capture` is lit from one side and the blue frame is
    evenly lit. The check then falls back to those two frames, so covering a bank does not disable the check.
    The fallback is weaker, because coloured ink reflects blue and white light differently, so the door also
    requires a PIN or card.

    Raises `CaptureRejectedError` if the check fails.
    """
    if not (white_roi := palm_rois.get("white")):
        raise CaptureRejectedError(
            Reason.LIGHTS_DISAGREE, "a side frame needs the white frame that goes with it"
        )
    try:
        shape_measurement = check_shape(
            measure_shape(white_roi.image, side_frame, white_roi.hand, capture.dark)
        )
        check_same_palm(white_roi, side_frame)
        return shape_measurement, "white"
    except CaptureRejectedError:
        if not (isinstance(capture, FailedBankCapture) and (blue_roi := palm_rois.get("blue"))):
            raise
    return check_shape(
        measure_shape(blue_roi.image, white_roi.image, blue_roi.hand, capture.dark, BLUE_FALLBACK_LIMITS)
    ), "blue"


def _build_texture_error(palm_rois: dict[Light, PalmRoi]) -> CaptureRejectedError:
    best_roi = max(palm_rois.values(), key=lambda palm_roi: palm_roi.fine_contrast)
    if best_roi.fine_contrast < MIN_FINE_CONTRAST:
        return CaptureRejectedError(
            Reason.TOO_LITTLE_TEXTURE,
            f"fine contrast {best_roi.fine_contrast:.4f}, {MIN_FINE_CONTRAST} needed",
        )
    return CaptureRejectedError(
        Reason.TOO_LITTLE_TEXTURE, f"sharpness {best_roi.sharpness:.2f}, {MIN_SHARPNESS} needed"
    )
