"""The binarized CNN as a stage: it looks at the face again and moves each point towards its own answer."""

import threading
from types import ModuleType

import numpy as np

from edgealign.fit import Fit
from edgealign.kernels.crop import make_canvas
from edgealign.kernels.refiner import conclude, prepare
from edgealign.models.weights import RefinerWeights


class _ThreadScratch(threading.local):
    def __init__(self, size: int, point_count: int) -> None:
        self.canvas = make_canvas(size)
        self.inputs = np.zeros((size + 2, size + 2), np.float32), *np.zeros((2, 2 * point_count), np.float32)


class Refiner:
    """Threads may share a stage."""

    def __init__(self, weights: RefinerWeights, backend: ModuleType) -> None:
        self._placing = weights.mean_shape.flatten(), weights.layout.span
        self._mixing = weights.blend.copy(), weights.trust.copy()
        self._network = backend.refiner(weights)
        self._prepare, self._conclude = prepare.compiled(), conclude.compiled()
        self._thread = _ThreadScratch(weights.layout.size, len(weights.mean_shape))

    def refine(self, picture: np.ndarray, rgb: bool, fit: Fit) -> Fit:
        """Overwrites the fit's arrays."""
        thread = self._thread
        view = self._prepare(picture, rgb, fit.points.ravel(), *self._placing, thread.canvas, *thread.inputs)
        self._conclude(picture, view, self._network(*thread.inputs), *self._mixing, *fit[:2])
        return fit
