import io
import os
import random

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from edge.errors import HandgateError
from edge.formats.images import read_capture, read_frames, read_image

GREY_IMAGE = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)


def encode_with_opencv(extension, image=GREY_IMAGE):
    return cv2.imencode(extension, image)[1].tobytes()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "empty"),
        (b"name,blue,white", "not an image"),
        (encode_with_opencv(".jpg")[:9000], "truncated"),
        (encode_with_opencv(".png")[:9000], "truncated"),
        (encode_with_opencv(".tif")[:9000], "corrupt"),
        (encode_with_opencv(".png", GREY_IMAGE[:90, :90]), "too small"),
        (encode_with_opencv(".jpg", GREY_IMAGE[:90, :90]), "too small"),
        (b"P5 9000 9000 255 ", "more than 50,000,000 pixels"),
        (b"P5 90000 90000 255 ", "more than 50,000,000 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_invalid_file_error_includes_path_and_cause(tmp_path, content, expected_message):
    (tmp_path / "hand.jpg").write_bytes(content)
    with pytest.raises(HandgateError, match=f"hand.jpg: .*{expected_message}"):
        read_image(tmp_path / "hand.jpg", "blue")


def test_fifo_and_missing_path_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, expected_message in (("pipe", "not a file"), ("absent", "no such file")):
        with pytest.raises(HandgateError, match=expected_message):
            read_image(tmp_path / name, "white")


def test_colour_image_uses_blue_channel_for_blue_light(tmp_path):
    Image.fromarray(np.dstack([0 * GREY_IMAGE, 0 * GREY_IMAGE, GREY_IMAGE])).save(tmp_path / "hand.png")
    assert np.array_equal(read_image(tmp_path / "hand.png", "blue"), GREY_IMAGE)
    assert read_image(tmp_path / "hand.png", "white").max() == 29


@pytest.mark.parametrize("name", ["hand.png", "hand.jpg"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 2
    Image.fromarray(GREY_IMAGE).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as pillow_image:
        assert np.array_equal(read_image(tmp_path / name, "white"), np.fliplr(pillow_image))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("tile_count", [1, 3])  # With 3 tiles, the file exceeds the fast path's 1 MiB read.
def test_grey_jpeg_decodes_identically_to_pillow(tmp_path, progressive, tile_count):
    _, content = cv2.imencode(
        ".jpg",
        np.tile(GREY_IMAGE, (tile_count, tile_count)),
        [cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)],
    )
    (tmp_path / "hand.jpg").write_bytes(content.tobytes())
    with Image.open(tmp_path / "hand.jpg") as pillow_image:
        assert np.array_equal(read_image(tmp_path / "hand.jpg", "blue"), pillow_image)


def test_jpeg_with_441_subsampling_is_decoded(tmp_path):
    """Check 4:4:1 subsampling, which results from a lossless rotation of a 4:1:1 JPEG."""
    sampling_options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    content = cv2.imencode(".jpg", np.full((640, 640, 3), 90, np.uint8), sampling_options)[1].tobytes()
    assert b"\x03\x01\x41" in content
    (tmp_path / "hand.jpg").write_bytes(content.replace(b"\x03\x01\x41", b"\x03\x01\x14"))
    assert (read_image(tmp_path / "hand.jpg", "white") == 90).all()


def test_16_bit_image_is_scaled_not_clipped(tmp_path):
    (tmp_path / "hand.png").write_bytes(encode_with_opencv(".png", GREY_IMAGE * np.uint16(257)))
    assert np.array_equal(read_image(tmp_path / "hand.png", "white"), GREY_IMAGE)


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("is_colour", [False, True])
def test_bit_depth_is_inferred_in_16_bit_file(tmp_path, bit_depth, extension, is_colour):
    frames = {"white": GREY_IMAGE, "blue": GREY_IMAGE // 3, "dark": GREY_IMAGE // 32}
    for light, frame in frames.items():
        frame_16_bit = frame.astype(np.uint16) << (bit_depth - 8)
        (tmp_path / light).write_bytes(
            encode_with_opencv(extension, np.dstack([frame_16_bit] * 3) if is_colour else frame_16_bit)
        )
    capture = read_capture(tmp_path / "blue", tmp_path / "white", tmp_path / "dark")
    assert all(np.array_equal(getattr(capture, light), frame) for light, frame in frames.items())


def encode_with_pillow(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


ENCODED_IMAGES = {
    "normalised floats": encode_with_pillow(Image.fromarray(GREY_IMAGE / np.float32(255)), "TIFF"),
    "floats": encode_with_pillow(Image.fromarray(GREY_IMAGE.astype(np.float32)), "TIFF"),
    "32 bits": encode_with_pillow(Image.fromarray(GREY_IMAGE.astype(np.int32) * 16), "TIFF"),
    "big-endian": encode_with_pillow(
        Image.frombytes("I;16B", (640, 480), (GREY_IMAGE * np.uint16(16)).byteswap()), "TIFF"
    ),
    "12-bit pgm": b"P5 640 480 4095 " + np.rint(GREY_IMAGE * (4095 / 255)).astype(">u2").tobytes(),
    "palette": encode_with_pillow(Image.fromarray(GREY_IMAGE).convert("P"), "PNG"),
    "alpha": encode_with_pillow(Image.fromarray(GREY_IMAGE).convert("LA"), "PNG"),
    "alpha mask": encode_with_pillow(
        Image.fromarray(np.dstack([GREY_IMAGE * 0 + 255] * 3 + [GREY_IMAGE])), "PNG"
    ),
    "cmyk": encode_with_pillow(Image.fromarray(GREY_IMAGE).convert("CMYK"), "TIFF", compression="tiff_lzw"),
    "bmp": encode_with_pillow(Image.fromarray(GREY_IMAGE).convert("RGB"), "BMP"),
    "webp": encode_with_pillow(Image.fromarray(GREY_IMAGE), "WEBP", lossless=True),
    "16-bit colour": encode_with_opencv(".png", np.dstack([GREY_IMAGE * np.uint16(257)] * 3)),
}


@pytest.mark.parametrize("case_name", ENCODED_IMAGES)
@pytest.mark.parametrize("light", ["blue", "white"])
def test_all_formats_decode_to_same_image(tmp_path, case_name, light):
    (tmp_path / "hand").write_bytes(ENCODED_IMAGES[case_name])
    assert np.array_equal(read_image(tmp_path / "hand", light), GREY_IMAGE)


@pytest.mark.parametrize("case_name", ENCODED_IMAGES)
@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_decodes_or_raises_single_line_error(tmp_path, capfd, case_name):
    rng = random.Random(case_name)
    for _ in range(25):
        content = bytearray(ENCODED_IMAGES[case_name])
        content[rng.randrange(-150, 150)] ^= 1 << rng.randrange(8)
        (tmp_path / "hand").write_bytes(content[: rng.choice([None, rng.randrange(len(content))])])
        try:
            frame = read_image(tmp_path / "hand", "blue")
            assert frame.dtype == np.uint8 and frame.ndim == 2
        except HandgateError as error:
            assert "hand: " in str(error) and "\n" not in str(error)
    assert capfd.readouterr().err == ""


def test_large_jpeg_pairs_with_infrared_png_of_same_size(tmp_path):
    paths = {"white": tmp_path / "white.jpg", "infrared": tmp_path / "infrared.png"}
    for path in paths.values():
        cv2.imwrite(str(path), np.full((2400, 2600), 90, np.uint8))
    assert read_image(paths["white"], "white").shape == (1200, 1300)
    assert {frame.shape for frame in read_frames(paths).values()} == {(2400, 2600)}
