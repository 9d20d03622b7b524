"""Exposure and focus calibration for `handgate setup`."""

from collections.abc import Callable

from edge.domain.settings.box import CameraSettings
from edge.errors import CaptureError, ConflictError
from edge.site import Site
from edge.site.box import open_box
from edge.tools.commissioning.box_access import DirectBoxAccess, connect_to_daemon, insert_simulated_hand
from edge.tools.commissioning.exposure import find_exposure
from edge.tools.commissioning.focus import find_focus
from edge.tools.commissioning.image_quality import check_image_quality
from edge.tools.commissioning.liveness_check import check_liveness
from edge.tools.commissioning.vein_check import check_veins
from hw.optics import CheckResult
from models.reasons import CaptureRejectedError


def calibrate_camera(
    site: Site, actor: str, timeout: float, prompt: Callable[[str], None]
) -> tuple[CameraSettings, list[CheckResult]]:
    """Find the camera's exposure and focus, each within `timeout` seconds, and save them in the settings.

    `prompt` displays instructions to the installer. Return the saved settings, and the results of the image
    quality, liveness and vein checks. Raise ConflictError if the daemon is running, and CaptureError if no
    hand can be measured.
    """
    if connect_to_daemon(site, actor):
        raise ConflictError(
            "the daemon is using the camera: stop it first with `sudo systemctl stop handgate`"
        )
    with open_box(site.config.box) as box:
        prompt("Hold an open hand still in the box, palm to the camera, until the light stays off.")
        insert_simulated_hand(box)
        exposure = find_exposure(box.camera, site.config.box.camera.exposure, timeout)
        settings = {"exposure_microseconds": exposure.microseconds, "gain": exposure.gain}
        if box.camera.has_focus_motor:
            settings["focus_mm"] = find_focus(box.camera, timeout)
        capture = DirectBoxAccess(box).capture_frames()
    try:
        check_results = [*check_image_quality(capture), check_liveness(capture), *check_veins(capture)]
    except CaptureRejectedError as error:
        raise CaptureError(
            f"the settings were not changed, because no hand could be measured. {error.reason.advice}"
        ) from None
    site.change_settings({f"box.camera.{name}": value for name, value in settings.items()}, actor)
    return site.config.box.camera.model_copy(update=settings), check_results
