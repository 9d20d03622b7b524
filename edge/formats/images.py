"""Decoding image files to 8-bit greyscale frames, the format that the camera produces."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image as Pillow
from PIL import ImageFile, ImageOps, UnidentifiedImageError

from edge import privileges
from edge.errors import InputError
from edge.formats.pixels import PixelArray, infer_white_level, scale_to_uint8
from models.capture import LIGHTS, Capture, Image

MAX_PIXELS = 50_000_000
MIN_SIDE_PX = 160
MAX_ASPECT_RATIO = 10
TARGET_SIDE_PX = 1200  # For speed, a JPEG with sides at least twice this long is decoded downscaled.
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "PPM", "WEBP")
SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".webp"}
_MAX_FRAME_BYTES = 2**20
# APP1 segments hold the EXIF orientation. The marker cannot occur in entropy-coded pixel data.
_APP1_MARKER_PATTERN = re.compile(b"\xff\xe1")

# Pillow's warnings about oversized or corrupt files would duplicate the `ImageError`.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("PIL").setLevel(logging.CRITICAL)


class ImageError(InputError):
    """An image file is missing, unreadable or of an unusable size."""


def read_image(path: Path, light: str) -> Image:
    """Return the image at `path` as a greyscale frame.

    A colour image is reduced to its blue channel if `light` is "blue", and otherwise to its luma.
    """
    return read_frames({light: path})[light]


def read_frames(paths: Mapping[str, Path]) -> dict[str, Image]:
    """Read the frames of one capture. `paths` and the result are keyed by light, such as "blue".

    All frames with more than 8 bits per pixel are scaled to 8 bits by the same factor. Raise `ImageError` if
    an infrared frame differs in size from the blue or white frame.
    """
    frames = {light: _read_pixels(path, light) for light, path in paths.items()}
    if _find_infrared_size_mismatch(frames):
        # The files may still have the same size, because only a JPEG is decoded downscaled.
        frames = {light: _read_pixels(path, light, downscale=False) for light, path in paths.items()}
    if light := _find_infrared_size_mismatch(frames):
        infrared_size, visible_size = ("{1}x{0}".format(*frames[name].shape) for name in ("infrared", light))
        raise ImageError(
            f"{paths['infrared']}: the infrared frame is {infrared_size}, but the {light} frame is "
            f"{visible_size}: give frames of one placement, from the same camera"
        )
    high_depth_frames = {light: frame for light, frame in frames.items() if frame.dtype != np.uint8}
    if (white_level := infer_white_level(high_depth_frames.values())) is None:
        path = paths[max(high_depth_frames, key=lambda light: high_depth_frames[light].max())]
        raise ImageError(f"{path}: its values need more than 16 bits: save it with 8 or 16")
    return frames | {light: scale_to_uint8(frame, white_level) for light, frame in high_depth_frames.items()}


def _find_infrared_size_mismatch(frames: Mapping[str, PixelArray]) -> str | None:
    """Return a visible light whose frame differs in size from the infrared frame, or None."""
    lights = [light for light in LIGHTS if light in frames and "infrared" in frames]
    return next((light for light in lights if frames[light].shape != frames["infrared"].shape), None)


def _read_pixels(path: Path, light: str, downscale: bool = True) -> PixelArray:
    """Decode `path` as `_decode_pixels` does. If `downscale` is true, a large JPEG is decoded downscaled."""
    with privileges.read_privileges(path), _convert_decoder_errors(path):
        if not path.is_file():
            raise ImageError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if (frame := _read_grey_jpeg(path)) is not None:
            return frame
        with Pillow.open(path, formats=FORMATS) as image:
            _check_size(path, *image.size)
            image.draft("RGB" if light == "blue" else "L", (TARGET_SIDE_PX,) * 2 if downscale else None)
            with _suppress_stderr() if image.format in ("TIFF", "PNG") else nullcontext():
                return _decode_pixels(path, image, light)


@contextmanager
def _convert_decoder_errors(path: Path) -> Iterator[None]:
    """Convert any exception from reading `path` to an `ImageError`."""
    try:
        yield
    except UnidentifiedImageError:
        cause = f"corrupt, or not an image in a known format ({', '.join(FORMATS)})"
        raise ImageError(f"{path}: {cause if path.stat().st_size else 'the file is empty'}") from None
    except Pillow.DecompressionBombError:
        raise ImageError(f"{path}: the image has more than {MAX_PIXELS:,} pixels") from None
    except ImageError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types for a corrupt file.
        raise ImageError(f"{path}: cannot be read: {error or type(error).__name__}") from None


def _read_grey_jpeg(path: Path) -> Image | None:
    """Decode `path` if it is a valid greyscale JPEG that needs no rotation or downscaling, else return None.

    simplejpeg gives the same pixels as Pillow in 25% less time.
    """
    with path.open("rb", buffering=0) as file:
        data = file.read(_MAX_FRAME_BYTES)
    with suppress(ValueError, KeyError):  # simplejpeg raises KeyError for an unknown subsampling mode.
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if (
            colour_space == "Gray"
            and max(height, width) < 2 * TARGET_SIDE_PX
            and not _APP1_MARKER_PATTERN.search(data)
        ):
            _check_size(path, width, height)
            return np.asarray(simplejpeg.decode_jpeg(data, "GRAY")[..., 0])
    return None


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect standard error (descriptor 2) to the null device, to hide libtiff and libpng warnings."""
    saved_stderr_fd = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr_fd, 2)
        os.close(saved_stderr_fd)


def read_capture(
    blue: Path | None,
    white: Path | None,
    dark: Path | None = None,
    side: Path | None = None,
    infrared: Path | None = None,
) -> Capture:
    if side and not white:
        raise ImageError(f"{side}: a side frame needs the white frame that goes with it")
    paths = {"blue": blue, "white": white, "dark": dark, "side": side, "infrared": infrared}
    return Capture(**read_frames({light: path for light, path in paths.items() if path}))


def write_png(path: Path, image: Image) -> None:
    """Write the BGR array `image` to `path` as a PNG.

    A new file gets mode 0600, as a hand image is biometric data.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    Pillow.fromarray(image[..., ::-1]).save(path, "PNG")


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(f"{path}: {width}x{height} is more than {MAX_PIXELS:,} pixels")
    if min(width, height) < MIN_SIDE_PX:
        raise ImageError(f"{path}: {width}x{height} is too small to show a hand; use 640x480 or more")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ImageError(f"{path}: {width}x{height} is too narrow to show a hand")


def _decode_pixels(path: Path, image: ImageFile.ImageFile, light: str) -> PixelArray:
    """Return `image`, opened from `path`, as a 2-D array: the blue channel if `light` is "blue", else grey.

    The dtype is uint8 unless the file has more than 8 bits per sample.
    """
    is_16_bit = image.format in ("TIFF", "PNG") and any(";16" in str(tile[3]) for tile in image.tile)
    if is_16_bit and image.mode.startswith("RGB"):
        return _read_16_bit_colour(path, light)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        return np.asarray(np.nan_to_num(np.asarray(image), posinf=0, neginf=0))
    converted_image: Pillow.Image = image
    # Transparent pixels become black, like the background of the capture box.
    if "A" in image.getbands() or "transparency" in image.info:
        converted_image = Pillow.alpha_composite(
            Pillow.new("RGBA", image.size, "black"), image.convert("RGBA")
        )
    if converted_image.mode != "L":
        converted_image = (
            converted_image.convert("RGB").getchannel("B")
            if light == "blue"
            else converted_image.convert("L")
        )
    return np.asarray(converted_image)


def _read_16_bit_colour(path: Path, light: str) -> PixelArray:
    """Decode the 16-bit colour image at `path` to its blue channel if `light` is "blue", else to grey.

    OpenCV is used because Pillow keeps only the high byte, which discards most of the range of 10- or 12-bit
    data.
    """
    import cv2

    bgr_image = cv2.imread(str(path), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr_image is None:
        raise ImageError(f"{path}: cannot be read: it is corrupt or truncated")
    return np.asarray(bgr_image[..., 0] if light == "blue" else cv2.cvtColor(bgr_image, cv2.COLOR_BGR2GRAY))
