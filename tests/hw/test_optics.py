import pytest

from hw.optics import check_empty_box

LIGHTINGS = ("dark", "blue", "white", "side", "infrared")


@pytest.mark.parametrize(
    ("fault", "expected_components"),
    [
        (None, []),
        ("dead_blue", ["blue light"]),
        ("dead_white", ["white light"]),
        ("dead_first_bank", ["white banks"]),
        ("dead_second_bank", ["white banks"]),
        ("dead_infrared", ["infrared light"]),
        ("dirty_window", ["window"]),
    ],
)
def test_each_fault_fails_only_its_own_check(box, fault, expected_components):
    if fault:
        box.sim.set_fault(fault, True)
    results = check_empty_box(*(box.camera.capture_with_flash(lighting) for lighting in LIGHTINGS))
    assert [result.component for result in results if result.ok is False] == expected_components


def test_covered_lens_fails_neither_infrared_check_nor_bank_check(box):
    results = check_empty_box(*(box.camera.capture_with_flash("dark") for _ in LIGHTINGS))
    assert [result.component for result in results if result.ok is False] == ["blue light", "white light"]


@pytest.mark.parametrize(
    ("level_offsets", "expected_component"),
    [((60, 60, 60, 60, 60), "stray light"), ((0, 90, 90, 55, 90), "background")],
)
def test_stray_light_is_distinguished_from_bright_background(box, level_offsets, expected_component):
    frames = [box.camera.capture_with_flash(lighting) for lighting in LIGHTINGS]
    results = check_empty_box(*(frame + level for frame, level in zip(frames, level_offsets, strict=True)))
    assert [result.component for result in results if result.ok is False] == [expected_component]


def test_light_check_uses_grey_patch_when_lid_is_non_reflective(box, monkeypatch):
    monkeypatch.setattr("hw.sim.scene._WALL_LEVEL", 4)
    results = check_empty_box(*(box.camera.capture_with_flash(lighting) for lighting in LIGHTINGS))
    assert all(result.ok for result in results)
