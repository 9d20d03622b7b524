"""The outcome codes of a presentation, and the advice that the person at the door reads for each."""

from enum import StrEnum


class Reason(StrEnum):
    MATCH = "match"
    NO_MATCH = "no_match"
    NO_HAND = "no_hand"
    TOO_DARK = "too_dark"
    TOO_BRIGHT = "too_bright"
    TOO_FAR = "too_far"
    OUT_OF_FRAME = "out_of_frame"
    FINGERS_NOT_FOUND = "fingers_not_found"
    TOO_LITTLE_TEXTURE = "too_little_texture"
    TOO_MUCH_HIDDEN = "too_much_hidden"
    LIGHTS_DISAGREE = "lights_disagree"
    GLOWS_IN_THE_DARK = "glows_in_the_dark"
    FROZEN_FEED = "frozen_feed"
    NOT_SKIN = "not_skin"
    FLAT = "flat"
    NO_VEINS = "no_veins"
    VEINS_DIFFER = "veins_differ"

    @property
    def advice(self) -> str:
        return _ADVICE[self]

    @property
    def is_suspicious(self) -> bool:
        """Return whether the reason is a failed liveness check, as opposed to a poor placement."""
        return self in (
            Reason.GLOWS_IN_THE_DARK,
            Reason.FROZEN_FEED,
            Reason.NOT_SKIN,
            Reason.FLAT,
            Reason.NO_VEINS,
            Reason.VEINS_DIFFER,
        )


_ADVICE = {
    Reason.MATCH: "Come in.",
    Reason.NO_MATCH: "Use an enrolled hand, flat and open, with the palm to the camera.",
    Reason.NO_HAND: "Put an open hand in the middle of the box.",
    Reason.TOO_DARK: "Take off any glove and come closer; if that fails, have the lights checked.",
    Reason.TOO_BRIGHT: "Hold the hand further from the lights; if that fails, have the exposure lowered.",
    Reason.TOO_FAR: "Bring the hand closer to the camera.",
    Reason.OUT_OF_FRAME: "Move the hand to the middle of the box.",
    Reason.FINGERS_NOT_FOUND: "Open the hand and spread the fingers.",
    Reason.TOO_LITTLE_TEXTURE: "Take off any glove and hold still; if that fails, have the window cleaned.",
    Reason.TOO_MUCH_HIDDEN: "Uncover the palm and straighten the fingers.",
    Reason.LIGHTS_DISAGREE: "Hold still until both lights have flashed.",
    Reason.GLOWS_IN_THE_DARK: "Present a bare hand, and keep other light out of the box.",
    Reason.FROZEN_FEED: "The picture does not follow the lights: have the camera and lights checked.",
    Reason.NOT_SKIN: "Present a bare hand and hold it still.",
    Reason.FLAT: "Present a bare hand, with the fingers straight and pointing into the box.",
    Reason.NO_VEINS: "Present a bare palm and hold it still; if that fails, have the infrared light checked.",
    Reason.VEINS_DIFFER: "Present a bare palm, flat and still; if that fails, have the hand enrolled again.",
}


class CaptureRejectedError(Exception):
    """A capture failed a quality or liveness check. The message gives `reason`, `detail` and the advice."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        detail_suffix = f" ({self.detail})" if self.detail else ""
        return f"{self.reason}{detail_suffix}. {self.reason.advice}"
