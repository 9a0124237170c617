"""Drawing faces on pictures, for people to look at."""

from collections.abc import Iterable

import cv2
import numpy as np

from edgealign.face import Face
from edgealign.picture import Color, check_color, check_image
from edgealign.pose import rotation_matrix

SURE_BGR = (80, 255, 80)
UNSURE_BGR = (60, 60, 255)
TRACK_BGRS = ((255, 200, 0), (0, 200, 255), (255, 100, 255), (255, 255, 255), (0, 140, 255), (200, 255, 150))
AXIS_BGRS = ((0, 0, 255), (0, 255, 0), (255, 100, 0))
_FRACTION_BITS = 4
_FARTHEST = 2**20  # OpenCV draws in 32-bit fixed point


def draw_faces(
    image: np.ndarray, faces: Iterable[Face], *, color: Color = "bgr", axes: bool = False
) -> np.ndarray:
    """An 8-bit colour copy of `image` with each face's points, box, track and confidence.

    Points of confidence under a half are red. `axes` adds the head's axes, with blue out of the face.
    """
    order = 1 if check_color(color) == "bgr" else -1
    canvas = _colour_copy(check_image(image))
    for face in faces:
        x0, y0, x1, y1 = np.clip(face.box, -_FARTHEST, _FARTHEST).round().astype(int).tolist()
        size = min(max(x1 - x0, y1 - y0), 2 * max(canvas.shape))
        thickness = max(1, size // 200)
        ink = TRACK_BGRS[(face.track_id or 0) % len(TRACK_BGRS)][::order]
        cv2.rectangle(canvas, (x0, y0), (x1, y1), ink, thickness)
        label = (
            f"{face.confidence:.2f}" if face.track_id is None else f"#{face.track_id} {face.confidence:.2f}"
        )
        scale = max(0.4, size / 400)
        corner = max(x0, 0), max(y0 - 4 * thickness, round(28 * scale))
        cv2.putText(canvas, label, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, thickness, cv2.LINE_AA)
        radius = round(max(1.0, size / 110) * 2**_FRACTION_BITS)
        for centre, sure in zip(_fixed(face.points), (face.point_confidence >= 0.5).tolist(), strict=True):
            ink = (SURE_BGR if sure else UNSURE_BGR)[::order]
            cv2.circle(canvas, centre, radius, ink, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
        if axes:
            origin = face.points.mean(axis=0)
            tips = origin + size / 2 * (rotation_matrix(*face.pose[:3])[:2] * (1, -1, -1)).T
            for tip, ink in zip(_fixed(tips), AXIS_BGRS, strict=True):
                cv2.line(
                    canvas, _fixed(origin), tip, ink[::order], 2 * thickness, cv2.LINE_AA, _FRACTION_BITS
                )
    return canvas


def _colour_copy(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels[:, :, :3]
    if pixels.dtype != np.uint8:
        finite = np.nan_to_num(pixels.astype(np.float32, order="C"), posinf=0, neginf=0)
        pixels = (
            cv2.normalize(finite, finite, 0, 255, cv2.NORM_MINMAX)
            .round()
            .astype(np.uint8)
            .reshape(pixels.shape)
        )
    return pixels.copy() if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)


def _fixed(points: np.ndarray) -> list:
    return (points.clip(-_FARTHEST, _FARTHEST) * 2**_FRACTION_BITS).round().astype(int).tolist()
