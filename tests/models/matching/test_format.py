from pathlib import Path

import cv2

from models.capture import Capture
from models.matching.gallery import Gallery
from models.matching.template import TEMPLATE_FORMAT
from models.recognition import recognise_hand
from models.threshold import ThresholdPolicy


def test_stored_template_of_current_format_matches_its_image():
    """Detect a change to the regions or codes, which would alter the scores of every stored template."""
    directory = Path(__file__).with_name(f"format_{TEMPLATE_FORMAT}")
    gallery = Gallery()
    gallery.add("stored", (directory / "drawn-hand.template").read_bytes())
    frame = cv2.imread(str(directory / "drawn-hand.jpg"), cv2.IMREAD_GRAYSCALE)
    assert recognise_hand(Capture(blue=frame), gallery, ThresholdPolicy()).score > 40
