import pytest

from edge.errors import HandgateError
from edge.tools.evaluation.datasets import read_dataset


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def list_presentations(source):
    return [
        (
            presentation.hand_name,
            presentation.sample_number,
            {light: path.name for light, path in presentation.frame_paths.items()},
        )
        for presentation in read_dataset(source)
    ]


def test_casia_files_are_found_recursively_ignoring_other_wavelengths(tmp_path):
    create_files(
        tmp_path, "a/001_l_460_04.jpg", "b/c/001_l_WHT_04.JPG", "001_r_460_01.jpg", "001_r_850_01.jpg"
    )
    create_files(tmp_path, "a/._001_l_460_04.jpg", "a/notes.txt")
    assert list_presentations(tmp_path) == [
        ("001_l", 4, {"blue": "001_l_460_04.jpg", "white": "001_l_WHT_04.JPG"}),
        ("001_r", 1, {"blue": "001_r_460_01.jpg"}),
    ]
    assert [presentation.is_in_paper_protocol for presentation in read_dataset(tmp_path)] == [False, True]


def test_directory_dataset_pairs_lights_in_natural_sort_order(tmp_path):
    create_files(
        tmp_path, "A/10_blue.png", "A/10_white.webp", "A/9_Blue.png", "A/9_dark.png", "White/left/x.bmp"
    )
    assert list_presentations(tmp_path) == [
        ("A", 1, {"blue": "9_Blue.png", "dark": "9_dark.png"}),
        ("A", 2, {"blue": "10_blue.png", "white": "10_white.webp"}),
        ("White/left", 1, {"white": "x.bmp"}),
    ]


def test_csv_dataset_preserves_order_and_normalises_names(tmp_path):
    create_files(tmp_path, "1.png", "2.png", "3.png", "4.png")
    (tmp_path / "hands.csv").write_text("name,blue,white\nHand A,,2.png\nB,3.png,4.png\nhand  a,,1.png\n")
    assert list_presentations(tmp_path / "hands.csv") == [
        ("b", 1, {"blue": "3.png", "white": "4.png"}),
        ("hand a", 1, {"white": "2.png"}),
        ("hand a", 2, {"white": "1.png"}),
    ]


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["a/001_l_460_01.jpg", "b/001_l_460_01.jpg"], "are the same frame"),
        (["A/1.png", "loose.png"], "two hands or more"),
        (["A/blue/1.png", "A/white/1.png"], "a directory for each light"),
        (["A/1_dark.png", "B/1.png"], "no blue or white frame"),
        ([], "does not exist"),
    ],
)
def test_ambiguous_or_incomplete_dataset_is_rejected(tmp_path, names, expected_message):
    with pytest.raises(HandgateError, match=expected_message):
        read_dataset(create_files(tmp_path / "set", *names))
