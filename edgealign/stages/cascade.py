"""The Deep Regression cascade as a stage: from a box, or from an earlier shape, to a fit."""

import threading
from types import ModuleType

import numpy as np

from edgealign.backends.plan import make_plan
from edgealign.fit import Fit
from edgealign.kernels.cascade import Scratch, make_scratch
from edgealign.models.weights import CascadeWeights

Square = tuple[float, float, float, float]  # the centre's x and y, the side, and the roll in radians
_NO_BOX = (0.0, 0.0, 0.0, 0.0)


class _ThreadScratch(threading.local):
    scratch: Scratch

    def __init__(self, plan: np.ndarray, point_count: int) -> None:
        self.scratch = make_scratch(plan, point_count)


class Cascade:
    """Pictures are checked `(H, W, channels)` uint8. Threads may share a stage."""

    def __init__(self, weights: CascadeWeights, backend: ModuleType) -> None:
        self._count = len(weights.mean_shape)
        self._plan = make_plan(weights.layout, self._count)
        self._mean_shape = weights.mean_shape.flatten()
        self._first_tracking_layer = weights.layout.first_tracking_layer()
        self._run = backend.cascade(weights)
        self._thread = _ThreadScratch(self._plan, self._count)

    def from_box(self, picture: np.ndarray, rgb: bool, square: Square) -> Fit:
        return self._fit(picture, rgb, 0, square, np.empty((self._count, 2), np.float32))

    def from_shape(self, picture: np.ndarray, rgb: bool, points: np.ndarray) -> Fit:
        """Overwrites `points`, which are packed float32, and returns them in the fit."""
        return self._fit(picture, rgb, self._first_tracking_layer, _NO_BOX, points)

    def layer_shapes(
        self, picture: np.ndarray, rgb: bool, square: Square, starts: np.ndarray | None
    ) -> np.ndarray:
        """Each layer's shape. With `starts`, a view that follows the shape follows the one given there."""
        history = self._thread.scratch.shapes[1:].reshape(-1, self._count, 2)
        self.from_box(picture, rgb, square)
        shapes = history.copy()
        if starts is not None:
            for t in np.flatnonzero(self._plan["opens_view"] & self._plan["follows_shape"]).tolist():
                self._fit(picture, rgb, t, _NO_BOX, np.array(starts[t - 1], np.float32))
                shapes[t:] = history[t:]
        return shapes

    def _fit(self, picture: np.ndarray, rgb: bool, first: int, square: Square, points: np.ndarray) -> Fit:
        trust = np.empty(self._count, np.float32)
        scratch = self._thread.scratch
        confidence = self._run(
            self._plan, self._mean_shape, scratch, picture, rgb, first, *square, points, trust
        )
        return Fit(points, trust, confidence)
