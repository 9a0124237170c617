"""The Deep Regression cascade as a stage: from a box, or from an earlier shape, to a fit."""

import math
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from edgealign.backends.plan import make_plan
from edgealign.fit import Fit
from edgealign.kernels.cascade import Scratch, make_scratch
from edgealign.models.layout import CascadeLayout

Square = tuple[float, float, float, float]  # the centre's x and y, the side, and the roll in radians
NO_BOX = (0.0, 0.0, 0.0, 0.0)
# A box this far from the face's own earns a second look.
FAR_SHIFT, FAR_SCALE, FAR_ROLL_COSINE = 0.09, 1.2, math.cos(math.radians(25))
POOR_QUALITY, OTHER_SIZES = 0.55, (0.75, 1.33)
NO_FACE_QUALITY = 0.2  # from twice this down to it, the face's confidence fades to 0
_QUALITY = attrgetter("quality")


class _Look(NamedTuple):
    fit: Fit
    own_square: Square
    quality: float  # the mean confidence of its points


class _ThreadScratch(threading.local):
    scratch: Scratch

    def __init__(self, plan: np.ndarray, point_count: int) -> None:
        self.scratch = make_scratch(plan, point_count)


class Cascade:
    """Pictures are checked `(H, W, channels)` uint8. Threads may share a stage."""

    def __init__(
        self,
        layout: CascadeLayout,
        mean_shape: np.ndarray,
        shape_in_box: np.ndarray,
        run: Callable[..., float],
        mirror: tuple[int, ...] = (),
    ) -> None:
        """`run` is what a backend's `cascade` gives."""
        self._count, self._run = len(mean_shape), run
        self._plan = make_plan(layout, self._count)
        self._mean_shape = mean_shape.flatten()
        self._first_tracking_layer, self._second_look = layout.first_tracking_layer(), layout.second_look
        self._mirror = np.array(mirror)
        self._mirror_average = layout.mirror_average
        low, high = shape_in_box.min(0), shape_in_box.max(0)
        self._usual_side = max(float((high - low).max()), 1e-3)
        self._usual_centre = complex(*((low + high) / 2).tolist())
        self._thread = _ThreadScratch(self._plan, self._count)

    def from_box(self, picture: np.ndarray, rgb: bool, square: Square) -> Fit:
        look = self._look(picture, rgb, square)
        if self._second_look and (look.quality < POOR_QUALITY or _is_far(square, look.own_square)):
            look = self._look_again(picture, rgb, square, look)
        return (
            self._with_mirror_image(picture, rgb, look.fit, look.own_square)
            if self._mirror_average
            else look.fit
        )

    def from_shape(self, picture: np.ndarray, rgb: bool, points: np.ndarray) -> Fit:
        """Overwrites `points`, which are packed float32."""
        fit = self._fit(picture, rgb, self._first_tracking_layer, NO_BOX, points)
        return (
            self._with_mirror_image(picture, rgb, fit, self._last_result()[0])
            if self._mirror_average
            else fit
        )

    def layer_shapes(
        self, picture: np.ndarray, rgb: bool, square: Square, starts: np.ndarray | None
    ) -> np.ndarray:
        """Each layer's shape in one look. With `starts`, a view follows the shape that is given there."""
        history = self._thread.scratch.shapes[1:].reshape(-1, self._count, 2)
        self._fit(picture, rgb, 0, square, np.empty((self._count, 2), np.float32))
        shapes = history.copy()
        if starts is not None:
            for t in np.flatnonzero(self._plan["opens_view"] & self._plan["follows_shape"]).tolist():
                self._fit(picture, rgb, t, NO_BOX, np.array(starts[t - 1], np.float32))
                shapes[t:] = history[t:]
        return shapes

    def _fit(
        self,
        picture: np.ndarray,
        rgb: bool,
        first: int,
        square: Square,
        points: np.ndarray,
        mirrored: bool = False,
    ) -> Fit:
        trust, scratch = np.empty(self._count, np.float32), self._thread.scratch
        confidence = self._run(
            self._plan, self._mean_shape, scratch, picture, rgb, first, mirrored, *square, points, trust
        )
        return Fit(points, trust, confidence)

    def _look(self, picture: np.ndarray, rgb: bool, square: Square) -> _Look:
        fit = self._fit(picture, rgb, 0, square, np.empty((self._count, 2), np.float32))
        return _Look(fit, *self._last_result())

    def _look_again(self, picture: np.ndarray, rgb: bool, square: Square, first: _Look) -> _Look:
        """The best of the looks from the face's own box and, while that is poor, from other sizes of box."""
        best, (x, y, side, roll) = first, square
        if _is_far(square, first.own_square):
            best = max(best, self._look(picture, rgb, first.own_square), key=_QUALITY)
        for zoom in OTHER_SIZES if best.quality < POOR_QUALITY else ():
            other = self._look(picture, rgb, (x, y, side * zoom, roll))
            if other.quality > best.quality:
                best = max(other, self._look(picture, rgb, other.own_square), key=_QUALITY)
        # On what is no face, the best look is the one most like a face, so the first keeps a say.
        confidence = math.sqrt(best.fit.confidence * first.fit.confidence)
        # Noise and clutter can pass for a face, but few of their points are then sure.
        confidence *= min(max(best.quality / NO_FACE_QUALITY - 1, 0.0), 1.0)
        return best._replace(fit=best.fit._replace(confidence=confidence))

    def _last_result(self) -> tuple[Square, float]:
        """Of this thread's last fit: the box in which it lies as the mean face does, and its quality."""
        x, y, a, b, quality = self._thread.scratch.frame.tolist()
        axis = complex(a, b) / self._usual_side
        centre = complex(x, y) - axis * self._usual_centre
        return (centre.real, centre.imag, abs(axis), math.atan2(b, a)), quality

    def _with_mirror_image(self, picture: np.ndarray, rgb: bool, fit: Fit, square: Square) -> Fit:
        (x, y, side, roll), right = square, picture.shape[1] - 1
        other = self._fit(picture, rgb, 0, (right - x, y, side, -roll), np.empty_like(fit.points), True)
        other.points[:, 0] = right - other.points[:, 0]
        return Fit(
            (fit.points + other.points.take(self._mirror, 0)) / 2,
            (fit.point_confidence + other.point_confidence.take(self._mirror)) / 2,
            (fit.confidence + other.confidence) / 2,
        )


def _is_far(given: Square, own: Square) -> bool:
    return (
        math.hypot(given[0] - own[0], given[1] - own[1]) > FAR_SHIFT * own[2]
        or not 1 / FAR_SCALE < given[2] / own[2] < FAR_SCALE
        or math.cos(given[3] - own[3]) < FAR_ROLL_COSINE
    )
