"""The Deep Regression cascade as a stage: from a box, or from an earlier shape, to a fit."""

import threading
from types import ModuleType

import numpy as np

from edgealign.backends.plan import make_plan
from edgealign.fit import Fit
from edgealign.kernels.cascade import Scratch, make_scratch
from edgealign.models.weights import CascadeWeights

Square = tuple[float, float, float, float]  # the centre's x and y, the side, and the roll in radians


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
        return self._fit(picture, rgb, self._first_tracking_layer, (0.0, 0.0, 0.0, 0.0), points)

    def layer_shapes(self) -> np.ndarray:
        """What each layer gave in this thread's last call of `from_box`."""
        return self._thread.scratch.shapes[1:].reshape(-1, self._count, 2).copy()

    def _fit(self, picture: np.ndarray, rgb: bool, first: int, square: Square, points: np.ndarray) -> Fit:
        trust = np.empty(self._count, np.float32)
        scratch = self._thread.scratch
        confidence = self._run(
            self._plan, self._mean_shape, scratch, picture, rgb, first, *square, points, trust
        )
        return Fit(points, trust, confidence)
