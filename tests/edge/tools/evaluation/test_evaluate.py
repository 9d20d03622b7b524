import json
import os
import re
import shutil
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from edge.cli.app import build_app
from edge.errors import HandgateError
from edge.tools.evaluation.parallel import map_parallel
from hw.sim.hands import draw_hand

HAND_IDS = (1, 2, 3)
TUNING_DIRECTORY = Path(os.environ.get("HAND_DATA", "~/.cache/hand-data")).expanduser() / "casia-ms" / "tune"


def run_handgate(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_json_rows(*arguments):
    return [json.loads(line) for line in run_handgate(*arguments, "--json").splitlines()]


def save_sample(root, hand_id, sample):
    (root / str(hand_id)).mkdir(exist_ok=True, parents=True)
    hand = draw_hand(hand_id, sample)
    for light, frame in (("blue", hand.blue), ("white", hand.white)):
        cv2.imwrite(str(root / str(hand_id) / f"{sample}_{light}.bmp"), frame)


@pytest.fixture(scope="module")
def synthetic_dataset(tmp_path_factory):
    """Create six presentations of each of three hands. The very last presentation shows an empty box."""
    root = tmp_path_factory.mktemp("drawn") / "<b>set"
    for hand_id in HAND_IDS:
        for sample in range(1, 7):
            save_sample(root, hand_id, sample)
    for light, level in (("blue", 14), ("white", 15)):
        cv2.imwrite(str(root / "3" / f"6_{light}.bmp"), np.full((576, 768), level, np.uint8))
    return root


def write_image_list(root, path, samples):
    lines = [
        f"{hand_id},{root}/{hand_id}/{sample}_blue.bmp,{root}/{hand_id}/{sample}_white.bmp\n"
        for hand_id in HAND_IDS
        for sample in samples
    ]
    path.write_text("name,blue,white\n" + "".join(lines))
    return path


def test_door_protocol_matches_enroll_and_verify(synthetic_dataset, tmp_path):
    site_options = ("--data", tmp_path / "site")
    run_handgate(*site_options, "init", "--sim")
    run_handgate(
        *site_options,
        "enroll",
        "--csv",
        write_image_list(synthetic_dataset, tmp_path / "a.csv", (1, 2, 3)),
        "--consent",
        "test",
    )
    verify_results = get_json_rows(
        *site_options, "verify", "--csv", write_image_list(synthetic_dataset, tmp_path / "b.csv", (4, 5, 6))
    )
    (row,) = get_json_rows(
        "evaluate",
        write_image_list(synthetic_dataset, tmp_path / "all.csv", range(1, 7)),
        "--protocol",
        "door",
    )

    assert [result["reason"] for result in verify_results] == ["match"] * 8 + list(row["reasons"])
    assert (row["method"], row["frr_percent"]) == ("door", pytest.approx(100 / 9))
    assert row["not_acquired"]["count"] == 1
    assert (row["genuine_comparisons"], row["impostor_comparisons"]) == (8, 16)
    assert (row["eer_percent"], row["fingers_eer_percent"], row["fnmr_percent"]["1/1000"]) == (0, 0, None)
    admission_counts = [
        (gallery["size"], gallery["admitted"]["count"], gallery["admitted"]["of"])
        for gallery in row["galleries"]
    ]
    assert admission_counts == [(1, 0, 18), (3, 0, 0)]


def test_enrolled_hand_in_impostor_set_counts_as_admission(synthetic_dataset, tmp_path):
    save_sample(tmp_path, 9, 1)
    (tmp_path / "twin").mkdir()
    for path in synthetic_dataset.glob("1/5_*"):
        shutil.copy(path, tmp_path / "twin")
    (row,) = get_json_rows("evaluate", synthetic_dataset, "--strangers", tmp_path, "--jobs", 1)
    assert row["fpir_percent"] == 50


def test_paper_protocol_reports_published_error_rates(synthetic_dataset):
    rows_by_method = {
        row["method"]: row for row in get_json_rows("evaluate", synthetic_dataset, "--protocol", "paper")
    }
    published_percents = {
        "spc-pnn-blue": 4,
        "spc-pnn-white": 2,
        "spc-rpnn": 0,
        "ellbp-fcfnn-blue": 0,
        "msalbp-fcfnn-blue": 2,
    }
    reported_percents = {method: rows_by_method[method]["published_percent"] for method in published_percents}
    assert reported_percents == published_percents
    assert all(rows_by_method[method]["reasons"]["no_hand"] == 1 for method in published_percents)
    assert rows_by_method["spc-rpnn"]["error_percent"] == pytest.approx(100 / 3)
    assert rows_by_method["spc-rpnn:cross"]["rejected"]["of"] == 18


def test_every_experiment_runs(synthetic_dataset):
    text = run_handgate("evaluate", synthetic_dataset, "--experiment", "all", "--method", "door", "--jobs", 1)
    assert re.search(r"^door +33.33% +1/3", text, re.MULTILINE)
    assert re.search(r"^Whole thumb +[\d.]+% \(69%\) +[\d.]+% \(5%\)$", text, re.MULTILINE)
    assert re.search(r"^gdp +0\.\d{3} \(50\)$", text, re.MULTILINE)


def test_html_report_is_self_contained(synthetic_dataset, tmp_path):
    method_options = ("--method", "door", "--method", "spc-rpnn")
    run_handgate("evaluate", synthetic_dataset, *method_options, "--html", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;set" in page and "<b>" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    charts = dict(re.findall(r'<img alt="([^"]+)" src="data:image/svg\+xml;base64,([^"]+)"', page))
    assert list(charts) == [
        *("DET", "ROC", "Error against gallery size", "Refusals and rejections by reason"),
        *("Scores: door", "Scores: spc-rpnn"),
    ]
    assert all(ElementTree.fromstring(b64decode(svg)).tag.endswith("svg") for svg in charts.values())
    assert b"no hand" in b64decode(charts["Refusals and rejections by reason"])


def test_single_light_dataset_runs_only_supported_methods(synthetic_dataset, tmp_path):
    shutil.copytree(synthetic_dataset, tmp_path / "white", ignore=shutil.ignore_patterns("*blue*"))
    rows = get_json_rows("evaluate", tmp_path / "white", "--protocol", "paper")
    assert [row["method"] for row in rows] == ["spc-pnn-white"]
    with pytest.raises(HandgateError, match="needs blue frames"):
        run_handgate("evaluate", tmp_path / "white", "--method", "spc-rpnn")


def test_corrupt_image_raises_error_with_path(synthetic_dataset, tmp_path):
    shutil.copytree(synthetic_dataset, tmp_path / "set")
    (tmp_path / "set/2/5_blue.bmp").write_bytes(b"BM")
    with pytest.raises(HandgateError, match=r"2/5_blue\.bmp"):
        run_handgate("evaluate", tmp_path / "set", "--protocol", "paper", "--jobs", 2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--experiment", "table-9"], "choose from all, headline"),
        (["--method", "spc"], "unknown method"),
        (["--method", "spc-rpnn:train=6"], "no genuine probes to test"),
        (["--html", "absent/report.html"], "cannot write"),
        (["--html", "hands.csv"], r"must end in \.html"),
    ],
)
def test_invalid_options_raise_error(synthetic_dataset, arguments, expected_message):
    with pytest.raises(HandgateError, match=expected_message):
        run_handgate("evaluate", synthetic_dataset, *arguments)


def test_map_parallel_uses_worker_processes_and_preserves_order():
    results = list(map_parallel(lambda n: (n * n, os.getpid()), range(200), 2, "Squaring"))
    assert [square for square, _ in results] == [n * n for n in range(200)]
    assert os.getpid() not in {pid for _, pid in results[1:]}


@pytest.mark.skipif(not TUNING_DIRECTORY.is_dir(), reason=f"CASIA-MS is not in {TUNING_DIRECTORY}")
def test_casia_error_rates_do_not_exceed_published_rates():
    methods = ("spc-pnn-blue", "spc-pnn-white", "spc-rpnn", "ellbp-fcfnn-blue")
    results = get_json_rows(
        "evaluate", TUNING_DIRECTORY, "--protocol", "paper", *(f"--method={method}" for method in methods)
    )
    assert [row["rejected"]["of"] for row in results] == [50] * 4
    assert all(
        row["error_percent"] <= max_error_percent
        for row, max_error_percent in zip(results, (4, 2, 0, 2), strict=True)
    )
