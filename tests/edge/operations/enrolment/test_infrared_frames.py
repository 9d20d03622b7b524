"""Tests of `enroll`, `verify` and `evaluate` with infrared frames from image files."""

import cv2
import numpy as np
import openpyxl
import pytest

from tests.support.hands import get_infrared_capture, list_frame_options, write_infrared_images
from tests.support.storage import run_cli

ENROLL_COMMAND = ("enroll", "Hand A", "--consent", "Form")


@pytest.fixture
def placements(tmp_path):
    return [write_infrared_images(tmp_path, 0, pose) for pose in range(4)]


def omit_light(paths, light):
    return {name: path for name, path in paths.items() if name != light}


def list_vein_flags(site_path):
    return [
        hand["has_veins"]
        for hand in run_cli(site_path, "people", "show", "Hand A", "--json").rows[0]["hands"]
    ]


def verify_placement(site_path, paths, code=0):
    (result,) = run_cli(site_path, "verify", "--json", *list_frame_options(paths), code=code).rows
    return result["reason"], result["vein_check"]


@pytest.mark.parametrize("omitted_light", [None, "blue", "white"])
def test_infrared_option_enrols_and_checks_veins(site_path, placements, omitted_light):
    *enrolled_paths, probe_paths = (omit_light(paths, omitted_light) for paths in placements)
    assert run_cli(site_path, *ENROLL_COMMAND, "--json", *list_frame_options(*enrolled_paths)).rows[0][
        "vein_check"
    ]
    assert list_vein_flags(site_path) == [True]
    assert verify_placement(site_path, probe_paths) == ("match", True)
    assert verify_placement(site_path, omit_light(probe_paths, "infrared")) == ("match", False)
    print_paths = probe_paths | {"infrared": probe_paths.get("white") or probe_paths["blue"]}
    assert verify_placement(site_path, print_paths, code=1) == ("no_veins", True)


def test_hand_without_veins_is_reported_until_enrolled_again(site_path, placements):
    visible_paths = [omit_light(paths, "infrared") for paths in placements]
    assert (
        "vein check was not made"
        in run_cli(site_path, *ENROLL_COMMAND, *list_frame_options(*visible_paths[:3])).out
    )
    assert list_vein_flags(site_path) == [False]
    assert (
        "vein check was not made" in run_cli(site_path, "verify", *list_frame_options(visible_paths[3])).out
    )
    assert verify_placement(site_path, placements[3]) == ("match", True)
    assert (
        "vein"
        not in run_cli(site_path, *ENROLL_COMMAND, "--replace", *list_frame_options(*placements[:3])).out
    )
    assert list_vein_flags(site_path) == [True]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_infrared_column_is_read_from_list(site_path, placements, suffix):
    list_path = site_path.with_name(f"list{suffix}")

    def write_list(*row_paths):
        rows = [["Hands of March"], [" INFRARED ", "Name", "White", "Blue"]] + [
            [
                f".\\{paths['infrared'].name}" if "infrared" in paths else "",
                "Hand A",
                paths["white"].name,
                paths["blue"].name,
            ]
            for paths in row_paths
        ]
        if suffix == ".csv":
            list_path.write_text("\r\n".join(map(";".join, rows)), "utf-8-sig")
            return
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(list_path)

    write_list(*placements[:3])
    assert run_cli(site_path, "enroll", "--csv", list_path, "--consent", "Form", "--json").rows[0][
        "vein_check"
    ]
    probe_paths = placements[3]
    write_list(
        probe_paths,
        omit_light(probe_paths, "infrared"),
        probe_paths | {"infrared": probe_paths["white"]},
        probe_paths | {"infrared": site_path.with_name("missing.png")},
    )
    result = run_cli(site_path, "verify", "--csv", list_path, "--json", code=1)
    assert [(row["reason"], row.get("vein_check")) for row in result.rows] == [
        ("match", True),
        ("match", False),
        ("no_veins", True),
        ("unreadable_image", None),
    ]
    assert "line 6" in result.err and "missing.png: no such file" in result.err


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        ("missing.png", "missing.png: no such file"),
        ("small.png", "small.png: the infrared frame is 384x288, but the blue frame is 768x576"),
        ("0-2-white.bmp", "no_veins"),
    ],
)
def test_bad_infrared_file_enrols_nobody(site_path, placements, file_name, expected_message):
    cv2.imwrite(str(site_path.with_name("small.png")), get_infrared_capture(0, 2).infrared[::2, ::2])
    options = list_frame_options(
        *placements[:2], placements[2] | {"infrared": site_path.with_name(file_name)}
    )
    error_text = run_cli(site_path, *ENROLL_COMMAND, *options, code=1).err
    assert "placement 3" in error_text and expected_message in error_text
    assert not run_cli(site_path, "people", "list", "--json").rows


def test_unpaired_infrared_option_is_usage_error(site_path, placements):
    infrared_option = f"--infrared={placements[0]['infrared']}"
    for arguments in (
        [*ENROLL_COMMAND, infrared_option],
        [*ENROLL_COMMAND, *list_frame_options(*placements)[:-1]],
        ["enroll", "--consent", "Form", "--csv", "list.csv", infrared_option],
        ["verify", infrared_option],
        ["verify", "--csv", "list.csv", infrared_option],
    ):
        run_cli(site_path, *arguments, code=2)


def test_tinted_colour_infrared_file_matches(site_path, placements):
    run_cli(site_path, *ENROLL_COMMAND, *list_frame_options(*placements[:3]))
    colour_path = site_path.with_name("purple.jpg")
    cv2.imwrite(str(colour_path), np.uint8(get_infrared_capture(0).infrared[..., None] * [0.9, 0.7, 1]))
    assert verify_placement(site_path, placements[3] | {"infrared": colour_path}) == ("match", True)


def test_evaluate_checks_infrared_frames_of_directory(tmp_path):
    for person in (0, 1):
        for pose in range(4):
            paths = write_infrared_images(tmp_path / str(person), person, pose)
    paths["infrared"].write_bytes(paths["white"].read_bytes())
    (row,) = run_cli(None, "evaluate", tmp_path, "--jobs", "1", "--json").rows
    assert (row["rejected"]["count"], row["rejected"]["of"], row["reasons"]["no_veins"]) == (1, 2, 1)
