"""What counts as a picture, how any picture becomes 8-bit grey, and reading and writing picture files."""

import os
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from edgealign.decoding import decode_picture
from edgealign.errors import InputError
from edgealign.files import PathLike, marked, replacing
from edgealign.geometry import Square
from edgealign.kernels.sizes import MAX_SIDE

Color = Literal["bgr", "rgb"]
MAX_FILE_BYTES = 2**30
_DRAWING_MARK = "Drawn by edgealign"
_REGION_SIDES = 2.25  # how far from a box's centre the stages may look
_JFIF_BYTES = 20  # the header that must stay first
DRAWING = marked("a picture that edgealign drew", _DRAWING_MARK.encode())
_STRAY_MARGIN = (
    0.5  # how far a pixel may lie outside the range of the picture's areas, in that range's widths
)


def check_color(color: Any) -> Color:
    if color not in ("bgr", "rgb"):
        raise InputError(f"color must be 'bgr' or 'rgb', got {color!r}")
    return color


def check_image(image: Any) -> np.ndarray:
    """Return an `(H, W, channels)` view of a picture, or say why it is none. Reads no pixels."""
    if not isinstance(image, np.ndarray):
        hint = " (cv2.imread returns None for a file that it cannot read)" if image is None else ""
        raise InputError(f"expected a picture as a NumPy array, got {type(image).__name__}{hint}")
    shape = image.shape
    if len(shape) == 2:
        image = image[:, :, None]
    elif len(shape) != 3 or shape[2] not in (1, 3, 4):
        channels_first = len(shape) == 3 and shape[0] in (1, 3, 4)
        hint = "; it looks channels-first, so pass image.transpose(1, 2, 0)" if channels_first else ""
        raise InputError(f"expected a picture of shape (H, W) or (H, W, 1|3|4), got {shape}{hint}")
    if not (0 < shape[0] <= MAX_SIDE and 0 < shape[1] <= MAX_SIDE):
        problem = "is empty" if image.size == 0 else f"has a side past the limit of {MAX_SIDE} pixels"
        raise InputError(f"the picture {problem}: its shape is {shape}")
    if image.dtype.kind not in "uif":
        raise InputError(f"expected integer or float pixels, got dtype {image.dtype}")
    return image


def to_grey(image: np.ndarray, color: Color) -> np.ndarray:
    """A packed `(H, W)` uint8 copy or view of a checked picture. Alpha is ignored."""
    pixels = np.ascontiguousarray(image, None if image.dtype == np.uint8 else np.float32)
    if pixels.shape[2] == 1:
        return to_eight_bit(pixels[:, :, 0])
    return to_eight_bit(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if color == "bgr" else cv2.COLOR_RGB2GRAY))


def eight_bit_region(picture: np.ndarray, square: Square, color: Color) -> tuple[np.ndarray, np.ndarray]:
    """Kernels read 8 bits. Of a picture with another depth: a face's region, converted, and its corner."""
    x, y, side, _ = square
    # Corners on a coarse grid keep the kernels' shrinking blocks where the whole picture has them.
    left, top = (
        int(min(max(centre - _REGION_SIDES * side, 0), length - 1)) // 32 * 32
        for centre, length in ((x, picture.shape[1]), (y, picture.shape[0]))
    )
    right, bottom = (max(int(centre + _REGION_SIDES * side), 0) + 2 for centre in (x, y))
    return to_grey(picture[top:bottom, left:right], color)[:, :, None], np.array([left, top], np.float32)


def to_eight_bit(image: np.ndarray) -> np.ndarray:
    """A uint8 picture itself, or any other stretched from its own darkest to its own brightest value.

    A dtype does not tell 10 bits from 16, or 0..1 from 0..255. Stray pixels, such as a sensor's hot and
    dead ones, do not set the stretch, and take their neighbours' value.
    """
    if image.dtype == np.uint8:
        return image
    pixels = np.ascontiguousarray(image, np.float32)
    darkest, brightest = float(pixels.min()), float(pixels.max())
    if not np.isfinite(brightest - darkest):
        raise InputError("the picture has NaN or infinite pixels; replace them, as numpy.nan_to_num does")
    lowest, highest = _plausible_range(pixels)
    if lowest < highest and (darkest < lowest or brightest > highest):
        plausible, rows = (pixels >= lowest) & (pixels <= highest), len(pixels)
        darkest, brightest, _, _ = cv2.minMaxLoc(
            pixels.reshape(rows, -1), plausible.view("u1").reshape(rows, -1)
        )
        neighbours = cv2.medianBlur(pixels, 3).reshape(pixels.shape)
        pixels = np.where(plausible, pixels, neighbours.clip(darkest, brightest))
    gain = 255 / (brightest - darkest) if brightest > darkest else 0.0
    return cv2.convertScaleAbs(pixels, alpha=gain, beta=-darkest * gain).reshape(image.shape)


def _plausible_range(pixels: np.ndarray) -> tuple[float, float]:
    """The median of every third pixel keeps a small bright face, and drops specks and thin lines."""
    areas = cv2.medianBlur(np.ascontiguousarray(pixels[::3, ::3]), 5)[2:-2, 2:-2]
    low, high = (float(areas.min()), float(areas.max())) if areas.size else (0.0, 0.0)
    return low - _STRAY_MARGIN * (high - low), high + _STRAY_MARGIN * (high - low)


def read_image(path: PathLike) -> np.ndarray:
    """Read a picture file as grey or BGR, at its own depth, turned upright by its orientation tag."""
    try:
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than the limit for a picture, {MAX_FILE_BYTES >> 20} MB")
        with open(path, "rb") as file:
            return decode_picture(file.read(), os.path.splitext(path)[1])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot decode {path}: {error}") from error


def write_drawing(path: PathLike, bgr: np.ndarray) -> None:
    """Write a PNG, or for any other suffix a JPEG, with the comment by which `DRAWING` knows it."""
    with replacing(path, durable=False) as scratch:
        if Path(path).suffix.lower() == ".png":
            from PIL import Image, PngImagePlugin

            comments = PngImagePlugin.PngInfo()
            comments.add_text("Comment", _DRAWING_MARK)
            Image.fromarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)).save(
                scratch, "PNG", pnginfo=comments, compress_level=1
            )
        else:  # OpenCV writes no comment, but takes a third of Pillow's time
            jpeg = cv2.imencode(".jpg", bgr)[1].tobytes()
            comment = b"\xff\xfe" + (len(_DRAWING_MARK) + 2).to_bytes(2, "big") + _DRAWING_MARK.encode()
            scratch.write_bytes(jpeg[:_JFIF_BYTES] + comment + jpeg[_JFIF_BYTES:])
