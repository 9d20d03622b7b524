"""Tests of `enroll` and `verify` with side frames from image files."""

import cv2

from hw.sim.side_lighting import render_flat_side_frame, render_rounded_side_frame
from tests.support.hands import get_capture, write_images
from tests.support.storage import run_cli


def write_frames(directory, pose, render):
    """Write the blue, white and side frames of `pose` to `directory`, and return their paths.

    `render` converts the white frame to the side frame.
    """
    side_path = directory / f"{pose}-{render.__name__}.png"
    cv2.imwrite(str(side_path), render(get_capture(0, pose).white))
    return [*(directory / name for name in write_images(directory, 0, pose)), side_path]


def build_image_arguments(*placements):
    return [
        argument
        for paths in placements
        for pair in zip(("--blue", "--white", "--side"), paths, strict=True)
        for argument in pair
    ]


def test_flat_print_is_rejected_and_results_report_shape_check(site_path):
    directory, enroll_command = site_path.parent, ("enroll", "Hand A", "--consent", "Form", "--json")
    hand_paths, print_paths = (
        [write_frames(directory, pose, render) for pose in range(3)]
        for render in (render_rounded_side_frame, render_flat_side_frame)
    )
    assert "flat" in run_cli(site_path, *enroll_command, *build_image_arguments(*print_paths[:2]), code=1).err
    hand_arguments = build_image_arguments(*hand_paths[:2])
    assert "--side files" in run_cli(site_path, *enroll_command, *hand_arguments[:-2], code=2).err
    assert run_cli(site_path, *enroll_command, *hand_arguments).rows[0]["shape_check"] is True
    assert "flat" in run_cli(site_path, "verify", *build_image_arguments(print_paths[2]), code=1).out
    blue, white, side = hand_paths[2]
    rows = [
        ("Blue", "White", "Side"),
        hand_paths[2],
        print_paths[2],
        (blue, white, ""),
        (blue, white, "Left"),
    ]
    (directory / "list.csv").write_text("\n".join(";".join(map(str, row)) for row in rows), "utf-8")
    results = run_cli(site_path, "verify", "--csv", directory / "list.csv", "--json").rows
    outcomes = [(result["reason"], result["shape_check"]) for result in results]
    assert outcomes == [("match", True), ("flat", True), ("match", False), ("match", False)]
    assert "needs the white frame" in run_cli(site_path, "verify", "--blue", blue, "--side", side, code=1).err
