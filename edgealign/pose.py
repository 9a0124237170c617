"""Where a head is turned, from its points and the scheme's 3-D shape."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgealign.errors import InputError
from edgealign.models.scheme import Scheme

DISTORTION_LENGTHS = (0, 4, 5, 8, 12, 14)
_PERSPECTIVE_ROUNDS = 5
_TINY = 1e-30
_SMALLEST_SCALE = 1e-6  # keeps the distance of a collapsed shape finite

Vector = tuple[float, float, float]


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
    """Degrees from the line of sight: all are 0 for an upright head that faces the lens, anywhere in view.

    The camera's axes are OpenCV's: x to the picture's right, y down, z ahead. The head's axes are the same
    when it faces the camera from straight ahead, and their origin lies between the eyes.
    """

    yaw: float  # positive moves the nose to the left of an upright picture
    pitch: float  # positive lifts the nose
    roll: float  # positive is clockwise; applied last, so turning the picture changes nothing else
    position_m: Vector | None = None  # the head's origin in the camera's axes; needs a `Camera`
    rotation: tuple[Vector, ...] | None = None  # rows of the head-to-camera rotation; needs a `Camera`


class RigidShape:
    """3-D points, prepared for finding their weak-perspective view in many pictures."""

    def __init__(self, shape: np.ndarray) -> None:
        self.centre = shape.mean(axis=0)
        self.centred = shape - self.centre
        self._inverse = np.linalg.pinv(self.centred).astype(np.complex128)

    def rotation(self, points: np.ndarray) -> Any:
        """The rows of the rotation nearest to the affine map onto `(P,)` points, given as `x + iy`.

        For `(P, N)` points, each entry is an array. This is the polar factor, in a closed form.
        """
        columns = self._inverse.dot(points)
        u, v, w = columns.tolist() if columns.ndim == 1 else columns  # plain numbers are far quicker
        power, skew = abs(u) ** 2 + abs(v) ** 2 + abs(w) ** 2, u * u + v * v + w * w
        area = abs(power**2 - abs(skew) ** 2) ** 0.5
        norm = area * (power + area) ** 0.5 + _TINY
        u, v, w = (((power + area) * z - skew * z.conjugate()) / norm for z in (u, v, w))
        depth = (v.conjugate() * w).imag, (w.conjugate() * u).imag, (u.conjugate() * v).imag
        return (u.real, v.real, w.real), (u.imag, v.imag, w.imag), depth

    def scale(self, points: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Units of `points` for each unit of the shape."""
        seen = self.centred.dot(rotation[0] - 1j * rotation[1])
        return (seen * points).sum(axis=0).real / ((abs(seen) ** 2).sum(axis=0) + _TINY)


def estimate_pose(points: np.ndarray, scheme: Scheme, camera: Camera | None = None) -> Pose:
    """The pose of `(P, 2)` points, in the pixels of `camera` if there is one."""
    chosen, shape = _rigid_part(scheme)
    seen = points.take(chosen, axis=0).astype(np.float64)
    if camera is None:
        return Pose(*angles_deg(shape.rotation(seen.view(np.complex128)[:, 0])))
    rays = np.ones((len(seen), 3))
    distortion = np.array(camera.distortion) if camera.distortion else None
    rays[:, :2] = cv2.undistortPoints(seen[:, None], np.array(camera.matrix), distortion)[:, 0]
    sight = _rotation_towards(rays.sum(axis=0))
    x, y, z = (rays @ sight).T
    projected = flattened = (x + 1j * y) / z
    for _ in range(_PERSPECTIVE_ROUNDS):  # POSIT: undo each point's foreshortening, then fit again
        rotation = np.array(shape.rotation(flattened))
        scale = max(float(shape.scale(flattened, rotation)), _SMALLEST_SCALE)
        flattened = projected * (1 + shape.centred.dot(scale * rotation[2]))
    middle = flattened.mean()
    position_m = sight @ (np.array([middle.real, middle.imag, 1]) / scale - rotation @ shape.centre)
    rows = tuple(map(tuple, (sight @ rotation).tolist()))
    return Pose(*angles_deg(rotation), tuple(position_m.tolist()), rows)


def rotation_matrix(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """`Rz(roll) @ Rx(-pitch) @ Ry(yaw)`, from degrees. This order stays well defined in profile."""
    x, y, z = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians([-pitch, yaw, roll])))
    return z @ x @ y


def angles_deg(rotation: Any) -> Vector:
    """The yaw, pitch and roll from which `rotation_matrix` gives `rotation`."""
    (_, xy, _), (_, yy, _), (zx, zy, zz) = rotation
    yaw, pitch, roll = math.atan2(-zx, zz), math.atan2(-zy, math.hypot(zx, zz)), math.atan2(-xy, yy)
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)


@functools.lru_cache(maxsize=8)
def _rigid_part(scheme: Scheme) -> tuple[np.ndarray, RigidShape]:
    scheme.require("head pose", "shape_3d")
    chosen = np.array(scheme.pose_points or range(scheme.count))
    return chosen, RigidShape(np.array(scheme.shape_3d)[chosen])


def _rotation_towards(ray: np.ndarray) -> np.ndarray:
    """The shortest rotation that takes the optical axis to `ray`."""
    x, y, z = (ray / np.linalg.norm(ray)).tolist()
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, x], [-k * x * y, 1 - k * y * y, y], [-x, -y, z]])
