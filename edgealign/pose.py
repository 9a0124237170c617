"""Where a head is turned, from its points and the scheme's 3-D shape."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgealign.errors import InputError
from edgealign.models.scheme import Scheme

DISTORTION_LENGTHS = (0, 4, 5, 8, 12, 14)


@dataclass(frozen=True, init=False)
class Camera:
    """Intrinsics as `cv2.calibrateCamera` returns them, for pictures of the size that is aligned."""

    matrix: tuple[tuple[float, ...], ...]
    distortion: tuple[float, ...]

    def __init__(self, matrix: Any, distortion: Any = None) -> None:
        try:
            rows = np.array(matrix, np.float64)
            coefficients = np.array(() if distortion is None else distortion, np.float64).ravel()
        except (TypeError, ValueError) as error:
            raise InputError(f"a camera's matrix and distortion must hold numbers: {error}") from error
        if rows.shape != (3, 3):
            raise InputError(f"expected a camera matrix of shape (3, 3), got {rows.shape}")
        if not (np.isfinite(rows).all() and np.isfinite(coefficients).all()):
            raise InputError("the camera's matrix or distortion has NaN or infinite values")
        if min(rows[0, 0], rows[1, 1]) <= 0 or rows[2].tolist() != [0, 0, 1]:
            raise InputError(
                "expected a camera matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy, "
                f"got {rows.tolist()}"
            )
        if len(coefficients) not in DISTORTION_LENGTHS:
            raise InputError(f"expected 4, 5, 8, 12 or 14 distortion coefficients, got {len(coefficients)}")
        object.__setattr__(self, "matrix", tuple(map(tuple, rows.tolist())))
        object.__setattr__(self, "distortion", tuple(coefficients.tolist()))


class Pose(NamedTuple):
    yaw: float
    pitch: float
    roll: float
    position_m: tuple[float, float, float] | None = None


def estimate_pose(points: np.ndarray, scheme: Scheme, camera: Camera | None = None) -> Pose:
    scheme.require("head pose", "shape_3d")
    chosen = list(scheme.pose_points or range(scheme.count))
    shape = np.array(scheme.shape_3d)[chosen]
    affine = np.linalg.lstsq(shape - shape.mean(axis=0), points[chosen], rcond=None)[0].T
    u, _, vt = np.linalg.svd(affine, full_matrices=False)
    r = np.vstack([u @ vt, np.cross(*(u @ vt))])
    angles = math.asin(-r[2, 0]), -math.atan2(r[2, 1], r[2, 2]), math.atan2(r[1, 0], r[0, 0])
    return Pose(*map(math.degrees, angles))
