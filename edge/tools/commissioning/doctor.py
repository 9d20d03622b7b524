"""The checks of `handgate doctor`. A failure in one component does not prevent the other checks."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from edge.domain.settings.box import BoxSettings
from edge.errors import CaptureError, DaemonError, SiteDataError
from edge.site import Site, integrity_checks
from edge.site.check_results import DoctorRun, read_doctor_run, write_result
from edge.store.roster.rules import SCHEDULE, parse_access
from edge.tools.commissioning import host
from edge.tools.commissioning.box_access import BoxAccess, DaemonBoxAccess, open_box_access
from edge.tools.commissioning.image_quality import check_image_quality
from edge.tools.commissioning.liveness_check import CHECK_NAME, check_liveness
from edge.tools.commissioning.vein_check import check_veins
from hw.errors import DeviceError
from hw.optics import CheckResult, check_empty_box
from models.reasons import CaptureRejectedError

_FAULT_PREFIX = "fault: "
_SKIPPED_IMAGE_CHECKS = "exposure, balance, focus"
_HAND_CHECK_NAMES = ("exposure", "balance", "focus", CHECK_NAME, "infrared exposure", "veins")
_IDLE_STATES = {
    "exit": "released",
    "door": "closed",
    "fire": "quiet",
    "tamper": "closed",
    "proximity": "clear",
}


def run_checks(
    site: Site, actor: str, hand_timeout: float, prompt: Callable[[str], None], root: Path = Path("/")
) -> Iterator[CheckResult]:
    """Yield each check's result as it completes, and then store the outcomes for the site's health.

    If `hand_timeout` (in seconds) is 0, skip the checks that need a hand. `root` is the file system root.
    `prompt` displays instructions to the installer.
    """
    results = []
    for result in _iter_results(site, actor, hand_timeout, prompt, root):
        results.append(result)
        yield result
    _store_outcomes(site, results)


def _store_outcomes(site: Site, results: list[CheckResult]) -> None:
    """Store `results`, except the daemon's faults, which clear without another run.

    If the checks that need a hand were skipped, their earlier failures are kept.
    """
    outcomes: dict[str, bool | None] = {}
    for result in results:
        if not result.component.startswith(_FAULT_PREFIX) and outcomes.get(result.component) is not False:
            outcomes[result.component] = None if result.ok is None else bool(result.ok)
    if _SKIPPED_IMAGE_CHECKS in outcomes and (previous_run := read_doctor_run(site)):
        outcomes |= {name: False for name in previous_run.failed_components if name in _HAND_CHECK_NAMES}
    write_result(site.paths.doctor_results, DoctorRun(finished_at=site.clock.now(), outcomes=outcomes))


def _iter_results(
    site: Site, actor: str, hand_timeout: float, prompt: Callable[[str], None], root: Path
) -> Iterator[CheckResult]:
    box_settings = site.config.box
    yield from _check_site(site, root)
    if not box_settings.simulated:
        yield from (
            host.check_power(),
            host.check_boot_settings(root, box_settings),
            host.check_relay_at_power_on(box_settings),
            host.check_watchdog(root),
            *host.check_governor(root),
        )
        if not site.keys.directory.resolve().is_relative_to(site.path.resolve()):
            yield host.check_swap(root)
    if box_settings.code_factors and not box_settings.simulated:
        yield host.check_autologin(root)
    yield _check_lock(box_settings)
    yield _check_relay_circuit(box_settings, site.config.door.unlock_seconds)
    try:
        with open_box_access(site, actor) as box_access:
            yield from _check_wiring(box_access, box_settings)
            yield from _check_camera(box_access, hand_timeout, prompt)
    except DeviceError as error:
        yield CheckResult(
            "pins", False, str(error), "the camera and lights can be checked once this is fixed"
        )


def _check_site(site: Site, root: Path) -> Iterator[CheckResult]:
    yield CheckResult(
        "disk",
        not site.disk.is_low_on_space(),
        f"{site.disk.get_free_mb():,} MB free",
        "free some space or lower storage.keep_events_days: a door that cannot log denies all entry",
    )
    is_clock_trusted, zone = site.clock.is_trusted(), site.zone
    yield CheckResult(
        "clock",
        is_clock_trusted,
        f"{site.clock.now().astimezone(zone):%Y-%m-%d %H:%M} in {zone}, "
        f"{'trusted' if is_clock_trusted else 'not backed by a time server or battery clock'}",
        "connect the network, or fit a battery clock and set it with `timedatectl set-time`",
    )
    try:
        site.check_integrity()
        yield from _check_integrity(site)
        if _has_time_limits(site):
            yield _check_rtc(site, root)
        if site.config.box.pins.infrared:
            yield _check_enrolled_veins(site)
    except SiteDataError as error:
        yield CheckResult(
            "data", False, str(error), "put the keys back, or stop the door and `handgate restore`"
        )


def _check_integrity(site: Site) -> list[CheckResult]:
    corrupt_hands = site.roster.find_corrupt_hands()
    problems = [
        integrity_checks.check_files(site),
        integrity_checks.check_templates(site, corrupt_hands),
        integrity_checks.check_rows(site),
        integrity_checks.check_log(site),
    ]
    failures = [
        CheckResult("data", False, integrity_checks.insert_person_names(site, cause, person_ids), remedy)
        for cause, remedy, person_ids in filter(None, problems)
    ]
    return failures or [CheckResult("data", True, "both databases and their keys are intact", "")]


def _check_enrolled_veins(site: Site) -> CheckResult:
    """Count the hands that were enrolled without veins. They still open the door, so this never fails."""
    hand_count = sum(len(person.hands_without_veins) for person in site.roster.list_people())
    measurement = f"{hand_count:,} {'hand was' if hand_count == 1 else 'hands were'} enrolled without veins"
    if hand_count:
        measurement += ". `handgate people list --no-veins` shows whom to enrol again, with --replace"
    return CheckResult("enrolled veins", True, measurement, "")


def _has_time_limits(site: Site) -> bool:
    access_rights = (parse_access(person.access) for person in site.roster.list_people())
    return bool(site.roster.get_rules(SCHEDULE)) or any(
        access.starts or access.expires for access in access_rights
    )


def _check_rtc(site: Site, root: Path) -> CheckResult:
    has_rtc = host.has_rtc(root)
    return CheckResult(
        "battery clock",
        None if site.config.box.simulated and not has_rtc else has_rtc,
        f"schedules or dates are in use, and {'one' if has_rtc else 'none'} is fitted",
        "fit one, or people with time limits are refused after a power cut until a time server answers",
    )


def _check_lock(box_settings: BoxSettings) -> CheckResult:
    """Check that a magnetic lock in `box_settings` has exit and fire inputs.

    The exit button and fire panel cut the magnet's supply directly. Without these inputs, the daemon cannot
    detect that the lock was released.
    """
    missing_inputs = [
        name
        for name in ("exit", "fire")
        if box_settings.lock == "magnetic" and name not in box_settings.wired_inputs
    ]
    return CheckResult(
        "lock",
        not missing_inputs,
        f"{box_settings.lock}, relay on when its pin is {'high' if box_settings.relay_active_high else 'low'}"
        + "".join(f", no {name} input" for name in missing_inputs),
        "a magnetic lock needs an exit button and a fire release: wire them, and add them to box.inputs",
    )


def _check_relay_circuit(box_settings: BoxSettings, unlock_seconds: float) -> CheckResult:
    """Check that the relay circuit in `box_settings` has a heartbeat or a time limit >= `unlock_seconds`.

    Only the configuration is checked, because no input pin reads back the actual contact state.
    """
    wiring = box_settings.build_wiring()
    limit_seconds = wiring.relay_limit_seconds
    remedy = "fit the heartbeat circuit, and set box.heartbeat = true"
    if wiring.has_heartbeat and not wiring.relay.active_high:
        return CheckResult(
            "relay circuit",
            False,
            "set to a heartbeat, which a relay that is on when its pin is low cannot follow",
            "with the heartbeat circuit, set box.relay_active_high = true. Without it, box.heartbeat = false",
        )
    if wiring.has_heartbeat:
        return CheckResult("relay circuit", True, "a heartbeat, so the door can be held open", "")
    if math.isinf(limit_seconds):
        return CheckResult(
            "relay circuit", False, "no time limit, so a stuck pin leaves the door open", remedy
        )
    return CheckResult(
        "relay circuit",
        unlock_seconds <= limit_seconds,
        f"a plain time limit, so no release, hold-open or opening hours can outlast {limit_seconds:g} s",
        f"lower door.unlock_seconds to {limit_seconds:g}, or {remedy}",
    )


def _check_wiring(box_access: BoxAccess, box_settings: BoxSettings) -> Iterator[CheckResult]:
    pin_state = (
        "held by the running daemon"
        if isinstance(box_access, DaemonBoxAccess)
        else "free (no daemon is running)"
    )
    yield CheckResult("pins", True, pin_state, "")
    for name, is_active in box_access.inputs.items():
        yield CheckResult(
            f"{name} input",
            not is_active,
            "active" if is_active else _IDLE_STATES[name],
            f"if it is really {_IDLE_STATES[name]}, check its wires and box.active_when_open",
        )
    if (box_settings.keypad or box_settings.reader.device) and "keypad" not in box_access.faults:
        yield CheckResult("keypad", True, "connected and grabbed", "")
    for component, cause in box_access.faults.items():
        if component not in integrity_checks.CHECK_NAMES:  # `_check_site` has just repeated those checks.
            yield CheckResult(_FAULT_PREFIX + component, False, cause, "this clears once the cause is fixed")


def _check_camera(
    box_access: BoxAccess, hand_timeout: float, prompt: Callable[[str], None]
) -> Iterator[CheckResult]:
    try:
        empty_capture = box_access.capture_frames()
    except (DeviceError, DaemonError, CaptureError) as error:
        yield CheckResult(
            "camera", False, str(error), "`rpicam-hello --list-cameras` lists the detected cameras"
        )
        return
    dark, blue, white = empty_capture.dark, empty_capture.blue, empty_capture.white
    assert dark is not None and blue is not None and white is not None
    yield CheckResult("camera", True, "frames of {1}x{0}".format(*white.shape), "")
    yield from check_empty_box(dark, blue, white, empty_capture.side, empty_capture.infrared)
    if hand_timeout:
        prompt("Hold an open hand still in the box, palm to the camera. It will not open the door.")
        yield from _check_hand(box_access, hand_timeout)
    else:
        yield from _build_skipped_results("it needs a hand")


def _check_hand(box_access: BoxAccess, timeout: float) -> list[CheckResult]:
    try:
        capture = box_access.capture_hand(timeout)
        return [*check_image_quality(capture), check_liveness(capture), *check_veins(capture)]
    except CaptureRejectedError as rejection:
        remedy = "if the hand was open and flat, stop the door and run `handgate setup`"
        return [CheckResult("hand", False, str(rejection), remedy)]
    except DeviceError as error:
        return [CheckResult("camera", False, str(error), "run this again")]
    except (CaptureError, DaemonError) as error:
        return _build_skipped_results(str(error))


def _build_skipped_results(cause: str) -> list[CheckResult]:
    remedy = "run `handgate doctor --wait 20` and put a hand in when asked"
    return [
        CheckResult(check_name, None, cause, remedy) for check_name in (_SKIPPED_IMAGE_CHECKS, CHECK_NAME)
    ]
