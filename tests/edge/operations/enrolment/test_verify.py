import cv2
import pytest

from edge.site import Site
from edge.site.recogniser import Recogniser
from models.matching.template import TEMPLATE_FORMAT, VEIN_TEMPLATE_FORMAT, unpack_template
from tests.support.hands import (
    CASIA_DIRECTORY,
    get_capture,
    get_template,
    needs_real_hands,
    write_image_list,
    write_images,
)
from tests.support.storage import run_cli


def store_templates(site_path, templates, format=TEMPLATE_FORMAT):
    with Site(site_path) as site, site.roster.change("test") as change:
        for index, template in enumerate(templates):
            change.add_hand(change.add_person(f"Hand {index}", "Form"), template, format)


def run_verify(site_path, person, *options, code):
    blue, white = (site_path.parent / name for name in write_images(site_path.parent, person))
    return run_cli(site_path, "verify", "--blue", blue, "--white", white, *options, code=code)


def test_verify_exits_0_only_on_match(site_path):
    store_templates(site_path, [get_template(0), get_template(1)])
    (row,) = run_verify(site_path, 0, "--json", code=0).rows
    assert (row["match"], row["reason"], row["spectrum"]) == ("Hand 0", "match", "blue")
    assert row["score"] > 10
    assert "no_match" in run_verify(site_path, 7, code=1).out
    assert "no_match" in run_verify(site_path, 0, "--claim", "Hand 1", code=1).out


def test_unreadable_row_is_reported_in_order_and_exits_1(site_path):
    store_templates(site_path, [get_template(0)])
    csv_path = write_image_list(site_path.parent, ("", 7, 3), ("", 0, 3))
    (site_path.parent / write_images(site_path.parent, 7)[1]).unlink()
    result = run_cli(site_path, "verify", "--csv", csv_path, "--json", code=1)
    assert [row["reason"] for row in result.rows] == ["unreadable_image", "match"]
    assert "line 2" in result.err


def test_unknown_template_format_is_rejected(site_path):
    store_templates(site_path, [get_template(0)], VEIN_TEMPLATE_FORMAT + 1)
    assert f"format {VEIN_TEMPLATE_FORMAT + 1}" in run_verify(site_path, 0, code=1).err


def test_inspect_labels_fingers_of_rejected_image(site_path):
    directory = site_path.parent
    cv2.imwrite(str(directory / "soft.png"), cv2.GaussianBlur(get_capture(0).white, (0, 0), 5))
    before = (directory / "soft.png").read_bytes()
    images = (directory / write_images(directory, 0)[1], directory / "soft.png")
    sharp_row, blurred_row = run_cli(site_path, "inspect", *images, "--json", "--out", directory).rows
    assert (sharp_row["reason"], blurred_row["reason"]) == (None, "too_little_texture")
    assert sharp_row["fingers"] == blurred_row["fingers"] == ["thumb", "index", "middle", "ring", "little"]
    assert cv2.imread(sharp_row["picture"]).std() > 0
    assert (directory / "soft.png").read_bytes() == before


@pytest.mark.parametrize("is_correlated", [False, True])
def test_calibrate_raises_threshold_for_correlated_templates(site_path, is_correlated):
    templates = [unpack_template(get_template(person)).copy() for person in range(10)]
    for template in templates if is_correlated else ():
        # A pattern that all templates share, as dirt on the window would cause.
        template["fine"][..., :24] = templates[0]["fine"][..., :24]
    store_templates(site_path, [template.tobytes() for template in templates])
    (report,) = run_cli(site_path, "calibrate", "--json").rows
    with Site(site_path) as site:
        assert Recogniser(site).threshold_policy.margin == report["margin"]
    assert (report["comparisons"], report["margin"] > 0) == (90, is_correlated)


@needs_real_hands
def test_casia_second_session_matches_and_impostors_do_not(site_path):
    def write_casia_list(name, people, samples):
        stems = [
            (f"{number:03}", f"{CASIA_DIRECTORY}/tune/{number:03}_r_{{}}_0{sample}.jpg")
            for number in people
            for sample in samples
        ]
        rows = [f"{person},{stem.format(460)},{stem.format('WHT')}" for person, stem in stems]
        (site_path.parent / name).write_text("\n".join(["name,blue,white", *rows]))
        return site_path.parent / name

    enrolment_csv = write_casia_list("first.csv", range(1, 11), "123")
    run_cli(site_path, "enroll", "--csv", enrolment_csv, "--consent", "Research")
    probe_csv = write_casia_list("later.csv", range(1, 21), "456")
    rows = run_cli(site_path, "verify", "--csv", probe_csv, "--json").rows
    genuine_matches = [f"{person:03}" for person in range(1, 11) for _ in "456"]
    assert [row["match"] for row in rows] == genuine_matches + [None] * 30
