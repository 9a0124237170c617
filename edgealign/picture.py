"""What counts as a picture, and how any picture becomes 8-bit grey."""

import os
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from edgealign.errors import InputError

Color = Literal["bgr", "rgb"]
MAX_SIDE = 32_000
MAX_FILE_BYTES = 2**30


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
    """A packed `(H, W)` uint8 copy or view of a checked picture. Alpha is ignored.

    Other depths are stretched from their own darkest to their own brightest value, because a dtype
    does not tell 10 bits from 16, or 0..1 from 0..255.
    """
    eight_bit = image.dtype == np.uint8
    pixels = np.ascontiguousarray(image, None if eight_bit else np.float32)
    if pixels.shape[2] == 1:
        grey = pixels[:, :, 0]
    else:
        grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if color == "bgr" else cv2.COLOR_RGB2GRAY)
    if eight_bit:
        return grey
    darkest, brightest = float(grey.min()), float(grey.max())
    if not np.isfinite(brightest - darkest):
        raise InputError("the picture has NaN or infinite pixels; replace them, as numpy.nan_to_num does")
    gain = 255 / (brightest - darkest) if brightest > darkest else 0.0
    return cv2.convertScaleAbs(grey, alpha=gain, beta=-darkest * gain)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture file as grey or BGR, at its own depth, turned upright by its EXIF orientation."""
    try:
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit for a picture, {MAX_FILE_BYTES >> 20} MB")
        encoded = np.frombuffer(Path(path).read_bytes(), np.uint8)
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH) if encoded.size else None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except cv2.error as error:
        raise InputError(f"cannot decode {path}: {error.err}") from error
    if image is None:
        raise InputError(f"cannot decode {path}: it is damaged or is not a picture")
    return image
