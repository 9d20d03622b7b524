"""Interactive enrolment at the capture box, through the running daemon."""

from collections.abc import Callable

from edge.errors import CaptureError, InputError
from edge.operations.enrolment.batch import EnrolmentBatch
from edge.operations.enrolment.preview import EnrolmentPreview, build_preview
from edge.site import Site
from edge.transport.control.client import acquire_box
from models.capture import Image
from models.enrolment import build_enrolment_probe, group_probes_into_hands
from models.matching.template import MAX_SAMPLES
from models.probe import Probe
from models.reasons import CaptureRejectedError, Reason

MAX_ATTEMPTS = 10
PLACEMENT_TIMEOUT_SECONDS = 60


def run_guided_enrolment(
    enrolment: EnrolmentBatch,
    site: Site,
    name: str,
    on_message: Callable[[str], None],
    on_preview: Callable[[EnrolmentPreview], None] | None = None,
) -> None:
    """Prompt for placements until `MAX_SAMPLES` of them show the same hand, then stage it in `enrolment`.

    `name` is the person's name, member id or id. `on_message` receives the prompts and `on_preview` the live
    preview. Raise `CaptureError` after `MAX_ATTEMPTS` placements.
    """
    target = enrolment.target_resolver.resolve_name(name)
    probes: list[Probe] = []
    matching_indices: list[int] = []
    no_veins_count = 0

    def send_preview(frame: Image | None) -> None:
        if on_preview:
            on_preview(build_preview(frame, len(matching_indices)))

    def report_other_person(person_id: str) -> None:
        owner = site.roster.find_person(person_id)
        on_message(
            f"That hand is already enrolled as {owner.name if owner else 'someone else'}, so the door "
            f"handled it as usual. Put a hand of {target.name} in the box."
        )

    with acquire_box(site, enrolment.actor, True, target.person.id if target.person else None) as box:
        on_message(f"Put one open hand of {target.name} in the box, palm to the camera, and hold it still.")
        for _ in range(MAX_ATTEMPTS):
            try:
                capture = box.wait_for_placement(
                    PLACEMENT_TIMEOUT_SECONDS, send_preview if on_preview else None, report_other_person
                )
                probes.append(build_enrolment_probe(capture))
            except CaptureRejectedError as error:
                box.send_feedback(False)
                _check_bank_fault(error, box.get_faults())
                no_veins_count += error.reason is Reason.NO_VEINS
                on_message(f"Refused: {error} Take the hand out and try again.")
                continue
            last_index = len(probes) - 1
            matching_indices = max(
                (hand.placement_indices for hand in group_probes_into_hands(probes)),
                key=len,
                default=[last_index],
            )
            is_accepted = last_index == 0 or (last_index in matching_indices and len(matching_indices) > 1)
            if len(matching_indices) >= MAX_SAMPLES:
                rejections = enrolment.add_placements(
                    target, {index: probes[index] for index in matching_indices}
                ).rejections
                box.send_feedback(not rejections)
                if rejections:
                    raise InputError(next(iter(rejections.values())))
                return
            box.send_feedback(is_accepted)
            if is_accepted:
                on_message(
                    f"Placement {len(matching_indices)} of {MAX_SAMPLES} is good. "
                    "Take the hand out and put it back."
                )
            else:
                on_message(
                    "That does not agree with the earlier placements. Use the same hand, flat and open."
                )
    if no_veins_count >= MAX_ATTEMPTS / 2:
        raise CaptureError(
            f"{no_veins_count} of {MAX_ATTEMPTS} tries did not show live skin under infrared light. Try a "
            "bare, clean palm, or the other hand, or give them a card or a PIN. If it happens to other "
            "people too, have the infrared light checked: run `handgate doctor`"
        )
    raise CaptureError(f"{MAX_ATTEMPTS} tries did not give {MAX_SAMPLES} placements that agree")


def _check_bank_fault(error: CaptureRejectedError, faults: dict[str, str]) -> None:
    """Raise `CaptureError` if a failed LED bank in `faults` explains `error`, as every retry would fail."""
    if (cause := faults.get("white_banks")) and error.reason in (Reason.FLAT, Reason.LIGHTS_DISAGREE):
        raise CaptureError(f"the box cannot enrol a hand until it is repaired: {cause}")
