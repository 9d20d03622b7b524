"""Recognition of image files with the daemon's pipeline, without unlocking the door."""

import time
from typing import Any

from edge.formats.image_list import ImageListRow
from edge.formats.images import read_capture
from edge.site import Site
from edge.site.recogniser import Recogniser
from models.recognition import warm_up_kernels


class ImageVerifier:
    def __init__(self, site: Site, claimed_id: str | None) -> None:
        """Compare with the person `claimed_id` only, or with the whole gallery if that is None."""
        self._recogniser, self._claimed_id = Recogniser(site), claimed_id
        warm_up_kernels()

    def verify_row(self, row: ImageListRow) -> dict[str, Any]:
        start_time = time.perf_counter()
        decision = self._recogniser.recognise_capture(
            read_capture(row.blue, row.white, row.dark, row.side, row.infrared), self._claimed_id
        )
        return {
            "match": decision.hand_id and self._recogniser.get_owner_name(decision.hand_id),
            "reason": decision.reason,
            "spectrum": decision.spectrum,
            "score": decision.score,
            "ms": round(1000 * (time.perf_counter() - start_time), 2),
            "two_light_check": decision.two_light_check,
            "shape_check": decision.shape_check,
            "vein_check": decision.vein_check,
            "detail": decision.detail or None,
            "advice": None if decision.hand_id else decision.reason.advice,
        }
